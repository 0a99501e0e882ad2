"""Running a trained net over samples, a batch at a time, each sample once."""

from collections.abc import Callable, Iterator
from itertools import chain, groupby, islice

import numpy as np

from minicaffe.errors import MinicaffeError, NetError, format_shape
from minicaffe.export import probes
from minicaffe.frozen.engine import OwnEngine, can_stand_in
from minicaffe.inference.samples import Arrays, Sample, Samples
from minicaffe.net import Net
from minicaffe.net.model import Model
from minicaffe.net.rewrite import with_inputs
from minicaffe.ops import Shape
from minicaffe.schema import pb

_LEAST_WORK, _WORK_A_WEIGHT = 1e10, 2000


class Runner:
    """An `inference_part` that leads to `blobs`, built for the shape of the first sample."""

    def __init__(
        self,
        model: Model,
        part: pb.NetParameter,
        blobs: list[str],
        samples: Samples,
        batch_size: int | None = None,
    ) -> None:
        self._blobs, self._declared_batch = blobs, samples.batch_size
        self._batch_size = batch_size or samples.batch_size
        stream = iter(samples)
        first = next(stream)
        self._stream = chain([first], stream)
        shapes = {name: (samples.batch_size, *x.shape) for name, x in first.arrays.items()}
        self.net = model.build_trained(with_inputs(part, shapes, blobs))
        self._frozen: OwnEngine | None = None
        self._sizes = [x.shape for x in first.arrays.values()]
        self._freezes = _repays_freezing(self.net, samples.count / samples.batch_size)

    def restart(self, samples: Samples, batch_size: int | None) -> None:
        """Run these samples in place of those that the net was built for."""
        self._stream, self._batch_size = chain(samples), batch_size or self._batch_size

    def run(
        self, by_row: bool = True, pad: Callable[[Arrays], Arrays] = dict
    ) -> Iterator[tuple[list[Sample], Arrays]]:
        """Each batch of samples and its blobs, whose arrays last until the next batch.

        With `by_row` a blob must have a row for each sample. `pad` changes each batch's inputs.
        """
        for _, alike in groupby(self._stream, _kind):
            while batch := list(islice(alike, self._batch_size)):
                rows = self._forward(batch, pad(stacked([s.arrays for s in batch])), by_row)
                if by_row:
                    yield batch, rows_of(self.net, self._blobs, rows, len(batch))
                else:
                    yield batch, {name: self.net.blobs[name].read() for name in self._blobs}

    def _forward(self, batch: list[Sample], inputs: Arrays, by_row: bool) -> int:
        """Run the net, and return the batch size that it ran with."""
        net, rows = self.net, len(batch)
        fits = probes.accepts(net, {name: x.shape for name, x in inputs.items()})
        if not fits or (by_row and any(net.blobs[b].shape[:1] != (rows,) for b in self._blobs)):
            # The definition spells its batch size out, as a Reshape can, so samples are repeated.
            rows = max(rows, self._declared_batch)
            inputs = {name: np.resize(x, (rows, *x.shape[1:])) for name, x in inputs.items()}
        try:
            # Each new size of picture would need a new plan.
            if self._freezes and self._sizes == [x.shape[1:] for x in inputs.values()]:
                self._run_frozen(inputs)
            else:
                probes.load(net, inputs)
                net.run_forward()
        except MinicaffeError as error:
            error.args = (f'in the batch that starts with "{batch[0].name}": {error}',)
            raise
        return rows

    def _run_frozen(self, inputs: Arrays) -> None:
        engine = self._frozen = self._frozen or OwnEngine(self.net, blobs=self._blobs)
        needed = {name: inputs[name] for name in engine.net.inputs}
        probes.load(self.net, engine.run(needed, len(engine.net.steps), tuple(self._blobs)))


def _repays_freezing(net: Net, batches: float) -> bool:
    """Packing the weights takes as long as a frozen net saves on so many multiply-adds."""
    work = batches * sum(step.multiply_adds()[0] for step in net.steps)
    return can_stand_in(net) and work > _LEAST_WORK + _WORK_A_WEIGHT * sum(
        each.blob.count for each in net.learnables
    )


def _kind(sample: Sample) -> list[dict[str, Shape]]:
    """What the samples of one batch must have in common."""
    return [{name: x.shape for name, x in side.items()} for side in (sample.arrays, sample.labels)]


def stacked(rows: list[Arrays]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def rows_of(net: Net, blobs: list[str], batch: int, count: int) -> Arrays:
    """The first `count` rows of blobs that have one for each sample of the batch."""
    for name in blobs:
        if net.blobs[name].shape[:1] != (batch,):
            raise NetError(
                f'blob "{name}" is {format_shape(net.blobs[name].shape)} for a batch of {batch}, '
                "so it has no row for each sample; choose another blob"
            )
    return {name: net.blobs[name].read()[:count] for name in blobs}


def check_count(name: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise NetError(f"{name} must be at least 1, not {value}")
