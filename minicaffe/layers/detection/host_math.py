"""Arithmetic on NumPy arrays, for the detectors' layers that run on the host."""

import numpy as np

from minicaffe.ops import numpy_formula
from minicaffe.ops.formula import Formula


def evaluate(formula: Formula, *operands: np.ndarray | float) -> list[np.ndarray]:
    """A formula's results, in the precision of its arrays."""
    return numpy_formula.evaluate(formula, *operands, dtype=np.result_type(*operands))


def logistic(x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def softmax(x: np.ndarray, axis: int = -1) -> np.ndarray:
    values = np.exp(x - x.max(axis, keepdims=True))
    return values / values.sum(axis, keepdims=True)


def survivors(boxes: np.ndarray, threshold: float) -> np.ndarray:
    """Take (K, 4) corners in turn, and drop those whose IoU with an accepted box exceeds the
    threshold. Returns the positions of the others."""
    from minicaffe.layers.detection.box_kernels import CORNER, detect

    # The boxes go in as priors with no offsets, and their ranks as scores.
    corners, count = np.ascontiguousarray(boxes, np.float32), len(boxes)
    ranks = np.arange(count, 0, -1, dtype=np.float32).reshape(count, 1)
    offsets = np.zeros((count, 1, 4), np.float32)
    bounds = np.array([-np.inf, np.inf, np.inf], np.float32)
    decoding = (offsets, corners, np.ones_like(corners), CORNER, np.float32(0), bounds)
    rows = detect(ranks, *decoding, -1, -1, np.array([0, threshold, 1], np.float32))
    return count - rows[:, 2].astype(np.intp)
