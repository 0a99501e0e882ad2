"""Rescaling stored weights to unit length, as the face layers do before each pass."""

import numpy as np

from minicaffe.ops import Array, Ops
from minicaffe.ops.formula import Term, multiply, sqrt, where

# A row whose squared length is this close to 1 is left alone. Rescaling twice is then the same as
# once, bit for bit, so a test net's passes cannot set one worker's weights apart from the others'.
SETTLED = 1e-5


def _square(w: Term) -> Term:
    return w * w


def _factor(square: Term, epsilon: Term) -> Term:
    return where(abs(square - 1) < SETTLED, 1, 1 / sqrt(square + epsilon))


def rescale(ops: Ops, rows: Array, spare: Array, epsilon: float) -> None:
    """Divide each of `rows` (M, K) by sqrt(Σw² + epsilon), in place. `spare` is (M, 1)."""
    ops.fill(spare)
    ops.map(_square, rows, sums=spare)
    ops.map(_factor, spare, epsilon, out=spare)
    ops.map(multiply, rows, spare, out=rows)


def rescaled(weights: np.ndarray, axis: int, epsilon: float) -> np.ndarray:
    """What `rescale` would leave, for rows that run along an axis."""
    squares = np.square(weights).sum(axis, keepdims=True)
    return weights / np.where(abs(squares - 1) < SETTLED, 1, np.sqrt(squares + epsilon))
