"""How far apart two sets of results are."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from minicaffe.compare.runners import Name
from minicaffe.ops import Shape

TOLERANCE = 1e-4
_AIDS = ("forward", "backward", "kink")  # recorded only to explain a difference
_BLOCK = 1 << 16
_NOISE = 1e-4


@dataclass
class Row:
    """One array on both sides. A shape is None on a side that lacks the array."""

    name: Name
    shape: Shape | None
    caffe_shape: Shape | None
    absolute: float = inf
    """The largest difference of two elements."""
    relative: float = inf
    """The L2 norm of the difference over that of Caffe's array."""
    error: float = inf
    norm: float = 0.0
    finite: bool = True


def measure(name: Name, ours: np.ndarray, theirs: np.ndarray) -> Row:
    """A NaN or an infinity matches only its like, and marks the row as not finite."""
    row = Row(name, ours.shape, theirs.shape)
    if ours.shape != theirs.shape:
        return row
    ours, theirs = ours.reshape(-1), theirs.reshape(-1)
    largest = errors = squares = 0.0
    for start in range(0, ours.size, _BLOCK):
        a, b = (side[start : start + _BLOCK].astype(np.float64) for side in (ours, theirs))
        if not (usable := np.isfinite(a) & np.isfinite(b)).all():
            row.finite = False
            if not np.array_equal(a[~usable], b[~usable], equal_nan=True):
                return row
            a, b = a[usable], b[usable]
        a -= b
        errors, squares = errors + float(a @ a), squares + float(b @ b)
        largest = max(largest, float(np.abs(a, out=a).max(initial=0)))
    row.absolute, row.error, row.norm = largest, sqrt(errors), sqrt(squares)
    row.relative = row.error / row.norm if squares else inf if errors else 0.0
    return row


def measure_all(
    ours: Iterable[tuple[Name, np.ndarray]], theirs: Mapping[Name, np.ndarray]
) -> list[Row]:
    """A row for every array of either side, aids aside."""
    rows: dict[Name, Row] = {}
    for name, values in (result for result in ours if result[0].kind not in _AIDS):
        if name not in theirs:
            rows[name] = Row(name, values.shape, None)
            continue
        row = rows[name] = measure(name, values, theirs[name])
        # The gradient of a bias before a BatchNorm is 0, so both sides hold only rounding noise.
        # Such an array is measured against the gradient of its layer's weights.
        weights = rows.get(name._replace(position=0), row)
        if name.kind in ("param_diff", "update") and row.norm < _NOISE * weights.norm:
            row.relative = row.error / weights.norm
    missing = [name for name in theirs if name not in rows and name.kind not in _AIDS]
    return [*rows.values(), *(Row(name, None, theirs[name].shape) for name in missing)]
