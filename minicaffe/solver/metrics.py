"""Average precision, for nets that give each sample several labels."""

from typing import NamedTuple

import numpy as np


class Precision(NamedTuple):
    """Per class: the average precision, and the labels that count towards it.

    A class that lacks positives or negatives has nothing to rank, so its AP is NaN.
    """

    by_class: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray
    samples: int

    @property
    def left_out(self) -> np.ndarray:
        return self.samples - self.positives - self.negatives

    @property
    def mean(self) -> float:
        """Over the classes that have an AP."""
        known = self.by_class[~np.isnan(self.by_class)]
        return float(known.mean()) if known.size else np.nan


def average_precision(scores: np.ndarray, positive: np.ndarray) -> float:
    """Σ precision · (gain in recall), over the distinct scores from the highest down."""
    if positive.all() or not positive.any():
        return np.nan
    order = np.argsort(-scores, kind="stable")
    cuts = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = np.cumsum(positive[order])[cuts]
    return float((np.diff(hits, prepend=0) * hits / (cuts + 1)).sum() / hits[-1])


def precision_of(
    scores: np.ndarray, labels: np.ndarray, ignore: float | None = None, *, signed: bool = False
) -> Precision:
    """Score (N, K) arrays. If labels are `signed`, or some are negative, 0 means "difficult" and
    is left out."""
    counted = np.ones(labels.shape, bool) if ignore is None else labels != ignore
    if signed or (labels[counted] < 0).any():
        counted &= labels != 0
    positive = counted & (labels > 0)
    columns = zip(scores.T, positive.T, counted.T, strict=True)
    by_class = np.array([average_precision(s[keep], p[keep]) for s, p, keep in columns])
    return Precision(by_class, positive.sum(axis=0), (counted & ~positive).sum(axis=0), len(labels))
