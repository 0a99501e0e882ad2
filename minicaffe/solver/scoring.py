"""Scoring a net on its data: the passes, and the mean of each output."""

from collections.abc import Callable, Collection, Generator
from contextlib import closing
from typing import NamedTuple

from minicaffe.blob import Blob
from minicaffe.net import Net
from minicaffe.progress import Progress, unwatched
from minicaffe.solver.epoch import Batch, Epoch, full_batches
from minicaffe.solver.means import Means
from minicaffe.solver.report import Outputs

CAFFE_BATCHES = 50


class Score(NamedTuple):
    outputs: Outputs
    """The mean of each output."""
    loss: float


def score(
    net: Net,
    extent: Epoch | int,
    *,
    watch: Callable[[Batch], None] = lambda batch: None,
    progress: Progress = unwatched,
    interrupted: Callable[[], bool] = lambda: False,
    skipped: Collection[Blob] = (),
) -> Score:
    """Run the net over an epoch, in which each record counts once, or over so many full batches,
    each of which counts the same. After each pass, `watch` may read the blobs, and `interrupted`
    is asked whether to end early. Outputs that are `skipped` get no mean."""
    means = Means(net, pooled=isinstance(extent, Epoch), skipped=skipped)
    with closing(passes(net, extent, None, progress)) as batches:
        for batch in batches:
            means.add(batch)
            watch(batch)
            if interrupted():
                break
    return Score(*means.finish())


def passes(
    net: Net, extent: Epoch | int, stop: int | None, progress: Progress
) -> Generator[Batch, None, None]:
    """Run steps[:stop] on each batch of the extent, and then yield."""
    if isinstance(extent, Epoch):
        total, batches = len(extent.batches), extent.run(stop)
    else:
        total, batches = extent, full_batches(net, extent, stop)
    progress(0, total)
    with closing(batches):
        for done, batch in enumerate(batches, 1):
            yield batch
            progress(done, total)


def whole_or(net: Net, batches: int = CAFFE_BATCHES) -> Epoch | int:
    """The `extent` of all the net's records, or `batches` if their number is unknown."""
    epoch = Epoch(net)
    return epoch if epoch.records else batches
