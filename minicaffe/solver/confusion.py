"""Which class a classifier chose for each label, and the figures that follow from that."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np


class Confusion:
    """Call `add` for each batch, and then read the figures.

    Only pairs that occur are kept, so memory grows with neither the records nor the classes².

    Attributes:
        pairs: how often each (label, choice) occurred.
        left_out: how many labels were ignored, or are no class.
        of_pixels: the labels are those of a segmentation.
    """

    def __init__(
        self, classes: int, ignored: Sequence[float] = (), of_pixels: bool = False
    ) -> None:
        self.classes, self.ignored, self.of_pixels = classes, ignored, of_pixels
        self.pairs, self.left_out = Counter[tuple[int, int]](), 0

    def add(self, scores: np.ndarray, labels: np.ndarray) -> None:
        """Count scores (outer, classes, inner) against labels (outer, inner).

        As in the Accuracy layer, a label that only ties for the best score is a miss.
        """
        valid = (labels >= 0) & (labels < self.classes) & (labels == np.floor(labels))
        valid &= ~np.isin(labels, self.ignored)
        true = np.where(valid, labels, 0).astype(np.int64)
        cells = (true * self.classes + _choices(scores, true))[valid]
        if self.classes**2 <= cells.size:  # A table is then cheaper than sorting.
            table = np.bincount(cells)
            found, counts = np.flatnonzero(table), table[table > 0]
        else:
            found, counts = np.unique(cells, return_counts=True)
        for cell, count in zip(found.tolist(), counts.tolist(), strict=True):
            self.pairs[divmod(cell, self.classes)] += count
        self.left_out += labels.size - cells.size

    def matrix(self, side: int | None = None) -> np.ndarray:
        """A row for each label and a column for each choice. A smaller `side` pools neighbours."""
        side = side or self.classes
        counts = np.zeros((side, side), np.int64)
        for (true, chosen), count in self.pairs.items():
            counts[true * side // self.classes, chosen * side // self.classes] += count
        return counts

    @cached_property
    def _margins(self) -> np.ndarray:
        margins = np.zeros((3, self.classes), np.int64)
        for (true, chosen), count in self.pairs.items():
            margins[0, true] += count
            margins[1, chosen] += count
            margins[2, true] += count * (true == chosen)
        return margins

    @property
    def labelled(self) -> np.ndarray:
        return self._margins[0]

    @property
    def predicted(self) -> np.ndarray:
        return self._margins[1]

    @property
    def correct(self) -> np.ndarray:
        return self._margins[2]

    @property
    def precision(self) -> np.ndarray:
        """NaN for a class that was never chosen."""
        return self.correct / np.where(self.predicted, self.predicted, np.nan)

    @property
    def recall(self) -> np.ndarray:
        """NaN for a class that has no labels."""
        return self.correct / np.where(self.labelled, self.labelled, np.nan)

    @property
    def accuracy(self) -> float:
        return float(self.correct.sum() / (self.labelled.sum() or np.nan))

    @property
    def iou(self) -> np.ndarray:
        """NaN for a class that is ignored, or that has no labels and was never chosen."""
        union = self.labelled + self.predicted - self.correct
        counted = (union > 0) & ~np.isin(np.arange(self.classes), self.ignored)
        return self.correct / np.where(counted, union, np.nan)

    @property
    def mean_iou(self) -> float:
        """Over the classes that have one."""
        known = self.iou[~np.isnan(self.iou)]
        return float(known.mean()) if known.size else np.nan


def _choices(scores: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The first class other than the label that has the best score, or else the label.

    NumPy's argmax would copy the scores to bring the classes together. Maxima need no copy, so each
    rival is marked with its distance from the last class, and the greatest mark is taken.
    """
    classes = scores.shape[1]
    rivals = ~(scores < scores.max(axis=1, keepdims=True))
    np.put_along_axis(rivals, true[:, None], False, axis=1)
    marks = np.arange(classes, 0, -1, dtype=np.min_scalar_type(classes))
    first = (rivals * marks[:, None]).max(axis=1)
    return np.where(first, classes - first, true)
