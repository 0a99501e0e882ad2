"""Average precision, for nets that give each sample several labels."""

from typing import NamedTuple

import numpy as np


class Precision(NamedTuple):
    """Per class: the average precision, NaN without a positive sample, and the positives."""

    by_class: np.ndarray
    positives: np.ndarray
    samples: int

    @property
    def mean(self) -> float:
        known = self.by_class[self.positives > 0]
        return float(known.mean()) if known.size else np.nan


def average_precision(scores: np.ndarray, positive: np.ndarray) -> float:
    """Σ precision · (gain in recall), over the distinct scores from the highest down."""
    if not positive.any():
        return np.nan
    order = np.argsort(-scores, kind="stable")
    cuts = np.append(np.flatnonzero(np.diff(scores[order])), len(order) - 1)
    hits = np.cumsum(positive[order])[cuts]
    return float((np.diff(hits, prepend=0) * hits / (cuts + 1)).sum() / hits[-1])


def precision_of(scores: np.ndarray, labels: np.ndarray, ignore: float | None = None) -> Precision:
    """Score (N, K) arrays. Where some labels are negative, 0 means "difficult" and is left out."""
    counted = np.ones(labels.shape, bool) if ignore is None else labels != ignore
    if (labels[counted] < 0).any():
        counted &= labels != 0
    positive = counted & (labels > 0)
    columns = zip(scores.T, positive.T, counted.T, strict=True)
    by_class = [average_precision(s[keep], p[keep]) for s, p, keep in columns]
    return Precision(np.array(by_class), positive.sum(axis=0), len(labels))
