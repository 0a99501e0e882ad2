"""The means of a net's outputs over many batches."""

import logging
from collections.abc import Collection
from math import isfinite

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import NumericError
from minicaffe.layers.loss.seg_accuracy import SegAccuracy
from minicaffe.net import Net
from minicaffe.net.step import Step
from minicaffe.solver.epoch import Batch
from minicaffe.solver.report import Outputs

logger = logging.getLogger(__name__)


class Means:
    """Call `add` after each pass, and `finish` after the last.

    A plain mean weighs each batch by its new records. If `pooled`, a top that its layer gives as
    a fraction, such as hits over valid labels, is instead the sum of the numerators over the sum
    of the denominators; and what the net computes from such tops alone is computed from those.
    SegAccuracy's figures always come from the sum of its counts. Outputs that change size have no
    mean, and nor have those that are `skipped`.
    """

    def __init__(self, net: Net, pooled: bool, skipped: Collection[Blob] = ()) -> None:
        self._net, self._pooled, self._skipped = net, pooled, set(skipped)
        self._counts: dict[Blob, np.ndarray] = {}
        self._fractions: dict[Blob, np.ndarray] = {}  # the sum, then the count
        self._totals: dict[Blob, np.ndarray] = {}
        self._weights: dict[Blob, np.ndarray] = {}
        self._losses = {blob: 0.0 for _, blob, _ in net.losses}  # weighted by their diffs
        self._batches = 0.0

    def add(self, batch: Batch) -> None:
        net = self._net
        if not isfinite(net.loss()):
            raise NumericError("the test loss is not finite")
        self._batches += batch.share
        for step in net.steps:
            if isinstance(step.layer, SegAccuracy):
                counts = step.layer.counts / batch.copies
                self._counts[step.top[0]] = self._counts.get(step.top[0], 0) + counts
            elif self._pooled:
                self._add_fractions(step, batch)
        for name in net.outputs:
            if net.blobs[name] not in self._skipped:
                self._add_output(net.blobs[name], batch)
        for blob in self._losses:
            self._losses[blob] += _weight(blob, batch) * float(np.vdot(blob.read(), blob.diff))

    def _add_output(self, blob: Blob, batch: Batch) -> None:
        values = _flat(blob)
        total = self._totals.setdefault(blob, np.zeros(values.size))
        if values.size > total.size or (values.size < total.size and blob not in batch.shortened):
            logger.info('Output "%s" changes size between batches, so it has no mean.', blob.name)
            self._skipped.add(blob)
            del self._totals[blob]
            return
        total[: values.size] += _weight(blob, batch) * values
        self._weights.setdefault(blob, np.zeros(total.size))[: values.size] += _weight(blob, batch)

    def _add_fractions(self, step: Step, batch: Batch) -> None:
        for blob, (total, count) in zip(step.top, step.layer.top_fractions(), strict=False):
            weight = max((_weight(each, batch) for each in step.bottom), default=batch.share)
            if count is None:  # A bare sum is given for one full batch.
                count = batch.share / weight
            parts = weight * np.array(np.broadcast_arrays(total, count), np.float64)
            self._fractions[blob] = self._fractions.get(blob, 0) + parts

    def finish(self) -> tuple[Outputs, float]:
        """The mean outputs, and the mean loss."""
        means = {blob: total / self._weights[blob] for blob, total in self._totals.items()}
        losses = {blob: total / (self._batches or 1) for blob, total in self._losses.items()}
        for blob, values in self._from_fractions().items():
            if blob in means:
                means[blob] = values
            if blob in losses:
                losses[blob] = float(np.vdot(values, blob.diff))
        return {blob.name: values for blob, values in means.items()}, sum(losses.values())

    def _from_fractions(self) -> dict[Blob, np.ndarray]:
        """Put each quotient in its blob, and run the steps that read nothing but those."""
        known = {*self._fractions, *self._counts}
        for blob, counts in self._counts.items():
            blob.data = SegAccuracy.figures(counts)
        for blob, (total, count) in self._fractions.items():
            blob.data = np.reshape(total / np.where(count > 0, count, 1), blob.shape)
        for index, step in enumerate(self._net.steps):
            if step.bottom and step.top and known.issuperset(step.bottom):
                self._net.run_forward(index, index + 1)
                known.update(step.top)
            elif step.in_place:
                known.difference_update(step.top)
        return {blob: _flat(blob) for blob in known}


def _weight(blob: Blob, batch: Batch) -> float:
    """A blob that holds nothing but the new records counts in full."""
    return 1.0 if blob in batch.shortened else batch.share


def _flat(blob: Blob) -> np.ndarray:
    return blob.read().reshape(-1).astype(np.float64)
