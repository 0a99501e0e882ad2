"""How close an export must come to its net."""

import numpy as np

from minicaffe.errors import format_shape

TOLERANCE = 1e-4
"""The largest relative L2 difference between a blob and its value in an export."""
_FLOOR = 1e-6  # for each element: ONNX Runtime's Sigmoid and Tanh are no more exact near 0


def difference(found: np.ndarray, expected: np.ndarray) -> str | None:
    """How an array differs from the net's, if it does."""
    if found.shape != expected.shape:
        return f"its shape is {format_shape(found.shape)}, not {format_shape(expected.shape)}"
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return "it has other infinite or NaN values"
    ours = expected[finite].astype(np.float64)
    error, size = np.linalg.norm(found[finite] - ours), np.linalg.norm(ours)
    if error <= TOLERANCE * size + _FLOOR * ours.size**0.5:
        return None
    return f"it is off by {error / (size or 1):.2g} (relative L2; the limit is {TOLERANCE:g})"
