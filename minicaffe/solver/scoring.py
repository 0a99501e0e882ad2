"""Running a net over each record of its data once, to score it."""

from math import ceil
from typing import NamedTuple

import numpy as np

from minicaffe.layers.data.source import Source
from minicaffe.net import Net
from minicaffe.net.roles import is_multi_label_loss
from minicaffe.net.step import Step
from minicaffe.progress import Progress, unwatched
from minicaffe.solver.metrics import Precision, precision_of


class DataSize(NamedTuple):
    records: int
    batch_size: int

    @property
    def batches(self) -> int:
        """How many cover the records."""
        return ceil(self.records / self.batch_size)


def data_size(net: Net) -> DataSize | None:
    """That of the first data layer that knows its own."""
    for step in net.steps:
        if isinstance(step.layer, Source) and (count := step.layer.record_count):
            return DataSize(count, step.top[0].shape[0])
    return None


def multi_label_loss(net: Net) -> Step | None:
    """The last such loss, which in a net with side losses is the main one."""
    for step in reversed(net.steps):
        if step.bottom and is_multi_label_loss(step.layer_param, step.bottom[0].shape):
            return step
    return None


def score_multi_label(net: Net, batches: int, progress: Progress = unwatched) -> Precision | None:
    """Score each record once, or `batches` batches of data that has no known length.

    Returns None unless the net has a multi-label loss with whole-number labels.
    """
    step = multi_label_loss(net)
    size = data_size(net)
    batches = size.batches if size else batches
    if step is None or not batches:
        return None
    for layer in net.layers:
        if isinstance(layer, Source):
            layer.rewind()
    scores, labels = [], []
    progress(0, batches)
    for index in range(batches):
        net.run_forward(0, net.steps.index(step) + 1)
        found, wanted = (blob.read().reshape(blob.shape[0], -1) for blob in step.bottom[:2])
        if step.type != "HingeLossMultiLabel" and (wanted % 1).any():
            return None
        scores.append(found.copy())
        labels.append(wanted.copy())
        progress(index + 1, batches)
    # The last batch wraps round to the first records. A record may fill several rows.
    rows = size.records * len(scores[0]) // size.batch_size if size else None
    settings = step.layer_param.loss_param
    ignore = settings.ignore_label if settings.HasField("ignore_label") else None
    return precision_of(np.concatenate(scores)[:rows], np.concatenate(labels)[:rows], ignore)
