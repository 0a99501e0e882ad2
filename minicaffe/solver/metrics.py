"""Average precision, for nets that give each sample several labels."""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import numpy as np

from minicaffe.net import Net
from minicaffe.net.step import Step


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


def batches_per_pass(net: Net) -> tuple[int, int] | None:
    """The batches that cover the net's data and its number of records, if its layers can tell."""
    for step in net.steps:
        if count := getattr(step.layer, "record_count", None):
            return ceil(count / step.top[0].shape[0]), count
    return None


def multi_label_loss(net: Net) -> Step | None:
    """The last such loss, which in a net with side losses is the main one."""
    for step in reversed(net.steps):
        if step.type == "HingeLossMultiLabel":
            return step
        if step.type == "SigmoidCrossEntropyLoss" and set(step.bottom[0].shape[2:]) <= {1}:
            return step
    return None


def score_multi_label(
    net: Net, batches: int, advance: Callable[[], object] = lambda: None
) -> Precision | None:
    """Score each record once, or `batches` batches of data that has no known length.

    Returns None unless the net has a multi-label loss with whole-number labels.
    """
    step = multi_label_loss(net)
    if step is None:
        return None
    batches, count = batches_per_pass(net) or (batches, 0)
    for layer in net.layers:
        if hasattr(layer, "rewind"):
            layer.rewind()
    scores, labels = [], []
    for _ in range(batches):
        net.run_forward(0, net.steps.index(step) + 1)
        found, wanted = (blob.read().reshape(blob.shape[0], -1) for blob in step.bottom[:2])
        if step.type != "HingeLossMultiLabel" and (wanted % 1).any():
            return None
        scores.append(found.copy())
        labels.append(wanted.copy())
        advance()
    if not scores:
        return None
    # The last batch wraps round to the first records. A record may fill several rows.
    feeders = (s for s in net.steps if getattr(s.layer, "record_count", None))
    rows = count * len(scores[0]) // next(feeders).top[0].shape[0] if count else None
    settings = step.layer_param.loss_param
    ignore = settings.ignore_label if settings.HasField("ignore_label") else None
    return precision_of(np.concatenate(scores)[:rows], np.concatenate(labels)[:rows], ignore)
