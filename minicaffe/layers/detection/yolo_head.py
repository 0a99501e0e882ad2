"""A YOLO head: the boxes that its channels stand for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minicaffe.blob import Blob
from minicaffe.layers.base import describe, require
from minicaffe.layers.detection.host_math import evaluate
from minicaffe.ops.formula import Term, Terms, exp, sigmoid


def centre_and_size(shift: Term, scale: Term, cell: Term, cells: Term, anchor: Term) -> Terms:
    """Each operand holds (x, y) pairs."""
    return (cell + sigmoid(shift)) / cells, exp(scale) * anchor / cells


def corners(centre: Term, size: Term) -> Terms:
    return centre - size * 0.5, centre + size * 0.5


def anchor_pairs(biases: Sequence[float], stride: int = 1) -> np.ndarray:
    """`biases` as (width, height) rows, in cells."""
    require(stride, "anchors_scale is 0; give the head's stride in pixels")
    require(
        biases and len(biases) % 2 == 0 and all(0 < size < np.inf for size in biases),
        f"biases must be pairs of an anchor's width and height, all above 0; found {list(biases)}",
    )
    return np.array(biases, np.float32).reshape(-1, 2) / np.float32(stride)


class Head(NamedTuple):
    """A blob (N, A·(5 + C), H, W). Each of its A slots has the channels tx, ty, tw, th, objectness
    and C class logits, and an anchor (aw, ah) in cells. In row i and column j they give the centre
    ((j + sigmoid(tx))/W, (i + sigmoid(ty))/H) and the size (exp(tw)·aw/W, exp(th)·ah/H)."""

    anchors: np.ndarray
    classes: int

    @classmethod
    def of(
        cls, pairs: np.ndarray, slots: int, classes: int, mask: Sequence[int] | None = None
    ) -> "Head":
        """Slot n has the anchor `mask[n]`, or without a mask, n."""
        require(slots and classes, "it needs at least one box a cell, and one class")
        chosen = range(slots) if mask is None else mask[:slots]
        require(
            len(chosen) == slots,
            f"a head has {slots} boxes a cell and {len(chosen)} mask values; give one for each",
        )
        require(
            (last := chosen[-1] if mask is None else max(chosen)) < len(pairs),
            f"it uses anchor {last}, counted from 0, and biases holds {len(pairs)}; "
            "give a width and a height for each",
        )
        return cls(pairs[list(chosen)], classes)

    def check(self, blob: Blob) -> None:
        slots, each = len(self.anchors), 5 + self.classes
        require(
            len(blob.shape) == 4 and blob.shape[1] == slots * each and all(blob.shape[2:]),
            f"expected a map of {slots * each} channels, for {slots} boxes a cell with 5 + "
            f"{self.classes} classes each, and found {describe(blob)}; check those two numbers",
        )

    def view(self, values: np.ndarray) -> np.ndarray:
        """The head as (N, A, 5 + C, H, W)."""
        return values.reshape(len(values), len(self.anchors), 5 + self.classes, *values.shape[2:])

    def boxes(self, x: np.ndarray) -> np.ndarray:
        """The centres and sizes in a `view`, as (N, A, 4, H, W)."""
        cell = np.indices(x.shape[3:], x.dtype)[::-1]
        cells = np.array(x.shape[:2:-1], x.dtype).reshape(2, 1, 1)
        operands = x[:, :, :2], x[:, :, 2:4], cell, cells, self.anchors[:, :, None, None]
        return np.concatenate(evaluate(centre_and_size, *operands), axis=2)
