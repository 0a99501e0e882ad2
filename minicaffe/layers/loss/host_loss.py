"""Losses whose work depends on the boxes in the batch, and so is done on the host."""

import numpy as np

from minicaffe.blob import Blob
from minicaffe.layers.base import Blobs, Reads
from minicaffe.layers.loss.base import Loss

Entries = tuple[tuple[np.ndarray | int, ...], np.ndarray]
"""An index into a diff, and the values that go there."""


class HostLoss(Loss):
    """Subclasses write `costs`, which also leaves each bottom's gradient in `gradients`.

    That is the shape in which to view the diff, and the entries that are not 0, before they are
    multiplied by the loss weight and divided by the divisor.
    """

    traced = False
    backward_reads = Reads.NOTHING

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.gradients: dict[int, tuple[tuple[int, ...], list[Entries]]] = {}

    def costs(self, bottom: Blobs) -> tuple[float, int]:
        """The sum of the costs, and the count that VALID divides it by."""
        raise NotImplementedError

    def finite(self, bottom: Blobs, index: int) -> np.ndarray:
        """A bottom's data, once it is known to be finite."""
        if not np.isfinite(values := bottom[index].read()).all():
            raise self.explain(bottom)
        return values

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        with np.errstate(all="ignore"):  # Boxes overflow when training diverges.
            total, valid = self.costs(bottom)
        self.ops.fill(self.total, total)
        self.ops.fill(self.valid, float(valid))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        factor = float(top[0].diff.item()) * float(self.on_host(self.share).item())
        for index, blob in enumerate(bottom):
            if propagate_down[index]:
                _write(blob, *self.gradients.get(index, (blob.shape, [])), factor)


def _write(blob: Blob, shape: tuple[int, ...], entries: list[Entries], factor: float) -> None:
    diff = blob.diff.reshape(shape)
    diff[...] = 0
    for where, values in entries:
        diff[where] = values * factor
