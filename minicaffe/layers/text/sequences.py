"""Label sequences. On the host they are rows (N, L), with the labels first and then −1."""

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import DataError
from minicaffe.layers.base import describe, require

NONE = -1


def score_axes(scores: Blob, order: str) -> tuple[int, int, int]:
    """The three axes of scores. Any further ones must be of size 1."""
    shape = scores.shape
    require(
        len(shape) >= 3 and scores.count == shape[0] * shape[1] * shape[2] > 0,
        f"expected scores of {order}, found {describe(scores)}",
    )
    return shape[0], shape[1], shape[2]


def check_blank(blank: int, field: str, scores: Blob) -> None:
    classes = scores.shape[2]
    require(
        0 <= blank < classes,
        f"{field} is {blank}; it must be one of the classes of {describe(scores)}, "
        f"0..{classes - 1}",
    )


def row_length(labels: Blob, samples: int) -> int:
    """The L of labels (N, L)."""
    require(
        labels.shape[:1] == (samples,),
        f"expected a row of labels for each of {samples} sequences, found {describe(labels)}",
    )
    return labels.count // samples


def packed(rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The kept values of each row, moved to its front."""
    order = np.argsort(~kept, axis=1, kind="stable")
    return np.take_along_axis(np.where(kept, rows, NONE), order, axis=1)


def before_first(marks: np.ndarray) -> np.ndarray:
    """True in each row up to its first mark."""
    return np.asarray(marks.cumsum(axis=1) == 0)


def checked(
    rows: np.ndarray, kept: np.ndarray, classes: int, blank: int, shift: int = 0
) -> np.ndarray:
    """The kept labels plus `shift`, packed. Each must be a class, and not the blank."""
    labels = rows + shift
    is_valid = (labels >= 0) & (labels < classes) & (labels == np.floor(labels)) & (labels != blank)
    for sample, position in np.argwhere(kept & ~is_valid)[:1]:
        note = f", to which {shift} is added," if shift else ""
        raise DataError(
            f"label {rows[sample, position]:g} at position {position} of sequence {sample}{note} "
            f"is not valid: the scores have {classes} classes, so labels must be whole numbers in "
            f"0..{classes - 1}, of which the blank, {blank}, only pads rows of N×L"
        )
    return packed(labels, kept)
