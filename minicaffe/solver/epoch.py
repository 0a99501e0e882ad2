"""Running a net over its data: each record once, or so many full batches as in Caffe.

Records seldom fill the last batch. Those left over run in groups whose sizes divide the batch
size, each group repeated to fill a batch, which then counts for that group's share of one. No
shape changes, and whatever sums or averages over records comes out right without being told.

Repeats would mislead a layer that `mixes_records`. Such a net gets one short batch instead, if
its shapes follow the batch size.
"""

import logging
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from math import ceil
from typing import NamedTuple

import numpy as np

from minicaffe.blob import Blob
from minicaffe.layers.base import Role
from minicaffe.layers.data.source import Portion, Source
from minicaffe.net import Net
from minicaffe.net.roles import reads_data
from minicaffe.net.step import Step
from minicaffe.ops import Shape

logger = logging.getLogger(__name__)


class Batch(NamedTuple):
    """A forward pass. Of a full batch's `size`, it brings `records` new ones, `copies` times."""

    records: int = 1
    size: int = 1
    copies: int = 1
    shortened: frozenset[Blob] = frozenset()
    """In a short batch, the blobs that have fewer rows than usual."""

    @property
    def share(self) -> float:
        """How much of a full batch it counts for."""
        return self.records / self.size

    def rows(self, blob: Blob) -> np.ndarray:
        """A copy of the blob's rows for the new records. A record may fill several rows."""
        values = np.atleast_1d(blob.read())
        return values[: ceil(len(values) / self.copies)].copy()


class Epoch:
    """The passes that take a net over each of its records once.

    Attributes:
        records: how many there are. It is 0 if that is unknown, and then there are no `batches`.
    """

    def __init__(self, net: Net) -> None:
        self._net, self._sources = net, _sized_sources(net)
        self.records, self.batches = 0, list[Batch]()
        if self._sources:
            first = min(self._sources, key=lambda source: source.batch_size)
            self.records, size = first.record_count or 0, first.batch_size
            full, rest = divmod(self.records, size)
            self.batches = [Batch(size, size)] * full + self._last_batches(rest, size)

    def run(self, stop: int | None = None) -> Generator[Batch, None, None]:
        """Run each pass over steps[:stop], and then yield. Once this ends or is closed, the data
        positions, the random stream, and running statistics and counts are as they were."""
        with _undisturbed(self._net):
            for layer in self._net.layers:
                layer.reset_state()
                if isinstance(layer, Source):
                    layer.rewind()
            for batch in self.batches:
                for source in self._sources if batch.records < batch.size else ():
                    rows = batch.records * source.batch_size // batch.size
                    source.portion = Portion(rows, batch.copies)
                self._net.run_forward(0, stop)
                yield batch

    def _last_batches(self, rest: int, size: int) -> list[Batch]:
        if mixing := [step for step in self._net.steps if rest and _mixes_records(step)]:
            if shortened := self._shortened_by(rest, size):
                return [Batch(rest, size, 1, shortened)]
            logger.warning(
                'The net\'s shapes need full batches, so layer "%s" sees the last %d record(s) '
                "several times. A batch_size that divides %d avoids that.",
                *(mixing[0].name, rest, self.records),
            )
        batches = []
        for count in range(rest, 0, -1):
            while size % count == 0 and count <= rest:
                batches.append(Batch(count, size, size // count))
                rest -= count
        return batches

    def _shortened_by(self, rest: int, size: int) -> frozenset[Blob] | None:
        """The blobs whose first axis shrinks with the batch, if nothing else changes."""
        full = self._shapes_for(size, size)
        try:
            short = self._shapes_for(rest, size)
        except Exception:  # A user's layer may refuse the shape in any way.
            return None
        finally:
            self._shapes_for(size, size)
        changed = {blob: was for blob, was in full.items() if short[blob] != was}
        for blob, was in changed.items():
            if not was or short[blob] != (was[0] * rest / size, *was[1:]):
                return None
        return frozenset(changed)

    def _shapes_for(self, records: int, size: int) -> dict[Blob, Shape]:
        for step in self._net.steps:
            if isinstance(step.layer, Source) and step.layer in self._sources:
                for blob in (top for top in step.top if not _lists_boxes(step, top)):
                    blob.reshape(step.layer.batch_size * records // size, *blob.shape[1:])
        self._net.reshape()
        return {blob: blob.shape for blob in self._net.blobs.values()}


def full_batches(net: Net, count: int, stop: int | None = None) -> Generator[Batch, None, None]:
    """As in Caffe: carry on from where the data stands, and wrap round at its end."""
    for _ in range(count):
        net.run_forward(0, stop)
        yield Batch()


def _sized_sources(net: Net) -> list[Source]:
    """The data layers that take longest to reach their end, or none if some layer's is unknown.

    Shorter ones, such as one that holds a constant, wrap round.
    """
    lengths: dict[Source, float] = {}
    for step in net.steps:
        if isinstance(step.layer, Source) and (count := step.layer.record_count):
            lengths[step.layer] = count / step.layer.batch_size
        elif reads_data(step.layer_param):
            return []
    longest = [source for source, length in lengths.items() if length == max(lengths.values())]
    least = min((source.batch_size for source in longest), default=1)
    return [] if any(source.batch_size % least for source in longest) else longest


def _lists_boxes(step: Step, top: Blob) -> bool:
    """Whether a data layer's top holds the whole batch's boxes, as (1, 1, boxes, 8)."""
    has_form = top.shape[:2] + top.shape[3:] == (1, 1, 8)
    return has_form and step.layer.mixes_records and top is not step.top[0]


def _mixes_records(step: Step) -> bool:
    """A layer without tops can only be there to keep what it sees."""
    return step.layer.mixes_records or (not step.top and step.type != "Silence")


@contextmanager
def _undisturbed(net: Net) -> Iterator[None]:
    random = net.context.random
    stream, is_seeded = random.state(), random.is_seeded
    counting = [each for each in net.layers if isinstance(each, Source) or each.role is Role.METRIC]
    states = {layer: layer.saved_state() for layer in counting}
    statistics = {
        each.blob: each.blob.read().copy()
        for each in net.learnables
        if each.step.layer.mixes_records and not each.lr_mult
    }
    try:
        yield
    finally:
        random.load_state(stream)
        random.is_seeded = is_seeded
        for layer, state in states.items():
            if isinstance(layer, Source):
                layer.portion = None
            if state:
                layer.restore_state(state)
        for blob, values in statistics.items():
            blob.data = values
