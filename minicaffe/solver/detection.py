"""A detector's mean average precision, from the rows that DetectionEvaluate gives."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minicaffe.blob import Blob
from minicaffe.layers.detection.detection_evaluate import DetectionEvaluate
from minicaffe.net import Net
from minicaffe.solver.epoch import Batch


def _best_from_here(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]


def _eleven_points(precision: np.ndarray, truth: int) -> float:
    # The hits that reach each tenth of recall, in whole numbers so that 7 of 10 reaches 0.7.
    needed = np.maximum(-(-np.arange(11) * truth // 10), 1)
    return _best_from_here(precision)[needed[needed <= len(precision)] - 1].sum() / 11


AP_VERSIONS: dict[str, Callable[[np.ndarray, int], float]] = {
    "Integral": lambda precision, truth: precision.sum() / truth,
    "MaxIntegral": lambda precision, truth: _best_from_here(precision).sum() / truth,
    "11point": _eleven_points,
}
"""Average precision, from the precision at each true detection and the count of truth boxes."""


class Detections(NamedTuple):
    """For each of `classes`: its AP, and its truth boxes, detections and true detections.

    As in SSD, a class without truth or without detections has an AP of 0.
    """

    classes: np.ndarray
    by_class: np.ndarray
    truth: np.ndarray
    detected: np.ndarray
    correct: np.ndarray
    ap_version: str

    @property
    def mean(self) -> float:
        return float(self.by_class.mean()) if self.by_class.size else np.nan


def row_blobs(net: Net, eval_type: str = "") -> list[Blob]:
    """DetectionEvaluate's tops, and for "detection" any other output that has their form."""
    blobs = [step.top[0] for step in net.steps if isinstance(step.layer, DetectionEvaluate)]
    for blob in (net.blobs[name] for name in net.outputs if eval_type == "detection"):
        if blob.shape[:2] + blob.shape[3:] == (1, 1, 5) and blob not in blobs:
            blobs.append(blob)
    return blobs


class DetectionTally:
    """Call `add` after each pass, and `finish` after the last."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self._truth = Counter[int]()
        self._found = [np.empty((0, 3), np.float32)]  # class, score and whether it is true

    def add(self, batch: Batch) -> None:
        rows = self.blob.read().reshape(-1, 5)
        for _, label, count, _, _ in rows[rows[:, 0] == -1].tolist():
            self._truth[int(label)] += round(count / batch.copies)
        kept = (rows[:, 0] != -1) & rows[:, 3:].any(axis=1)
        if batch.copies > 1:
            kept &= rows[:, 0] < batch.records
        self._found.append(rows[kept, 1:4])

    def finish(self, ap_version: str) -> Detections:
        found = np.concatenate(self._found)
        labels, _, true = found[np.argsort(-found[:, 1], kind="stable")].T
        classes = np.array(sorted(self._truth), int)
        by_class, counts = np.zeros(len(classes)), np.zeros((3, len(classes)), int)
        for index, label in enumerate(classes.tolist()):
            own, truth = true[labels == label], self._truth[label]
            ranks = np.flatnonzero(own) + 1
            counts[:, index] = truth, len(own), len(ranks)
            if truth:
                precision = np.arange(1, len(ranks) + 1) / ranks
                by_class[index] = AP_VERSIONS[ap_version](precision, truth)
        return Detections(classes, by_class, counts[0], counts[1], counts[2], ap_version)
