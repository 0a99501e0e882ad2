"""Scoring a net on its data: the mean of each output, and average precision."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from minicaffe.blob import Blob
from minicaffe.net import Net
from minicaffe.net.roles import is_multi_label_loss
from minicaffe.net.step import Step
from minicaffe.progress import Progress, unwatched
from minicaffe.solver.epoch import Batch, Epoch, full_batches
from minicaffe.solver.means import Means
from minicaffe.solver.metrics import Precision, precision_of
from minicaffe.solver.report import Outputs

CAFFE_BATCHES = 50


class Score(NamedTuple):
    outputs: Outputs
    """The mean of each output."""
    loss: float
    rows: list[np.ndarray]
    """For each blob that was to be kept, its rows from all the batches."""


def score(
    net: Net,
    extent: Epoch | int,
    *,
    keep: Sequence[Blob] = (),
    progress: Progress = unwatched,
    interrupted: Callable[[], bool] = lambda: False,
) -> Score:
    """Run the net over an epoch, in which each record counts once, or over so many full batches,
    each of which counts the same. `interrupted` is asked after each pass whether to end early."""
    means, kept = Means(net, pooled=isinstance(extent, Epoch)), list[list[np.ndarray]]()
    with closing(_passes(net, extent, None, progress)) as batches:
        for batch in batches:
            means.add(batch)
            kept.append([batch.rows(blob) for blob in keep])
            if interrupted():
                break
    return Score(*means.finish(), _joined(kept))


def collect(
    net: Net,
    extent: Epoch | int,
    blobs: Sequence[Blob],
    stop: int | None = None,
    progress: Progress = unwatched,
) -> list[np.ndarray]:
    """Only the `rows` of a `score`. It runs steps[:stop]."""
    with closing(_passes(net, extent, stop, progress)) as batches:
        return _joined([[batch.rows(blob) for blob in blobs] for batch in batches])


def _passes(
    net: Net, extent: Epoch | int, stop: int | None, progress: Progress
) -> Generator[Batch, None, None]:
    if isinstance(extent, Epoch):
        total, batches = len(extent.batches), extent.run(stop)
    else:
        total, batches = extent, full_batches(net, extent, stop)
    progress(0, total)
    with closing(batches):
        for done, batch in enumerate(batches, 1):
            yield batch
            progress(done, total)


def _joined(batches: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(rows) for rows in zip(*batches, strict=True)]


def whole_or(net: Net, batches: int = CAFFE_BATCHES) -> Epoch | int:
    """The `extent` of all the net's records, or `batches` if their number is unknown."""
    epoch = Epoch(net)
    return epoch if epoch.records else batches


def multi_label_loss(net: Net) -> Step | None:
    """The last such loss, which in a net with side losses is the main one."""
    for step in reversed(net.steps):
        if step.bottom and is_multi_label_loss(step.layer_param, step.bottom[0].shape):
            return step
    return None


def precision_from(loss: Step, rows: Sequence[np.ndarray]) -> Precision | None:
    """From the kept rows of a multi-label loss's bottoms. Soft targets have none."""
    if not rows:
        return None
    scores, labels = (array.reshape(len(array), -1) for array in rows)
    if loss.type != "HingeLossMultiLabel" and (labels % 1).any():
        return None
    settings = loss.layer_param.loss_param
    ignore = settings.ignore_label if settings.HasField("ignore_label") else None
    return precision_of(scores, labels, ignore, signed=settings.signed_labels)


def score_multi_label(net: Net, batches: int, progress: Progress = unwatched) -> Precision | None:
    """Score each record once, or `batches` batches of data that has no known length.

    Returns None unless the net has a multi-label loss with whole-number labels.
    """
    if (loss := multi_label_loss(net)) is None:
        return None
    last = net.steps.index(loss) + 1  # The loss checks the scores and labels.
    return precision_from(loss, collect(net, whole_or(net, batches), loss.bottom, last, progress))
