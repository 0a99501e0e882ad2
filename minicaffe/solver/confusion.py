"""Which class a classifier chose for each label, and the figures that follow from that."""

from collections import Counter
from functools import cached_property

import numpy as np


class Confusion:
    """Call `add` for each batch, and then read the figures.

    Only pairs that occur are kept, so memory grows with neither the records nor the classes².

    Attributes:
        pairs: how often each (label, choice) occurred.
        left_out: how many labels were ignored, or are no class.
    """

    def __init__(self, classes: int) -> None:
        self.classes, self.left_out = classes, 0
        self.pairs = Counter[tuple[int, int]]()

    def add(self, scores: np.ndarray, labels: np.ndarray, ignore: float = np.nan) -> None:
        """Count scores (outer, classes, inner) against labels (outer, inner).

        As in the Accuracy layer, a label that only ties for the best score is a miss.
        """
        valid = (labels != ignore) & (labels >= 0) & (labels < self.classes) & (labels % 1 == 0)
        true = labels[valid].astype(np.int64)
        rows, each = scores.transpose(0, 2, 1)[valid], np.arange(len(true))
        own = rows[each, true]
        rows[each, true] = -np.inf
        rival = rows.argmax(axis=1)
        chosen = np.where(own > rows[each, rival], true, rival)
        cells, counts = np.unique(true * self.classes + chosen, return_counts=True)
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
            self.pairs[divmod(cell, self.classes)] += count
        self.left_out += labels.size - len(true)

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
