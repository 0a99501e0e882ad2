"""The loss of the last few iterations."""

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import NumericError
from minicaffe.net import Net
from minicaffe.ops import Slot
from minicaffe.ops.formula import Term, identity, not_finite


def _weighted(value: Term, weight: Term, share: Term) -> Term:
    return value * weight * share


def _not_finite() -> Exception:
    return NumericError("the loss is not finite")


class Losses:
    """A window of `size` losses. On a device they stay there until their mean is asked for."""

    def __init__(self, net: Net, size: int) -> None:
        self.net, self.size, device = net, size, net.context.device
        self._window = Blob((size,), device=device)
        self._sum, self._faults, self._index = (Blob((1,), device=device) for _ in range(3))
        self._position = Slot()
        self.count = 0

    def start(self) -> None:
        self.net.passes.ops.fill(self._sum.value)

    def add_batch(self, share: float) -> None:
        """Count the forward pass just made, with the weights in its loss blobs' diffs."""
        ops, total = self.net.passes.ops, self._sum.value
        for _, blob, _ in self.net.losses:
            ops.map(_weighted, blob.value.reshape(-1), blob.grad.reshape(-1), share, sums=total)
        ops.map(not_finite, total, out=self._faults.value)
        ops.check(self._faults.value, _not_finite)

    def store(self) -> None:
        """Put the sum in the window, at the place that `restart` or `advance` chose."""
        ops, index = self.net.passes.ops, self._index.value.reshape(1, 1)
        ops.map(identity, self._position, out=index)
        total, window = (blob.value.reshape(1, -1, 1) for blob in (self._sum, self._window))
        ops.scatter(total, index, window, accumulate=False)

    def latest(self) -> float:
        """The sum since `start`. A device is waited for."""
        return self._sum.read().item()

    def advance(self) -> None:
        self.count += 1
        self._position.value = self.count % self.size

    def restart(self, losses: np.ndarray | None = None) -> None:
        """Empty the window, or fill it from earlier losses."""
        self.count = 0
        if losses is not None:
            self.count = min(len(losses), self.size)
            self._window.data[: self.count] = losses[-self.size :]
        self._position.value = self.count % self.size

    def recent(self) -> np.ndarray:
        """The window's losses, oldest first."""
        return np.roll(self._window.read()[: self.count], -self.count)

    def mean(self) -> float:
        return float(self.recent().mean(dtype=np.float64)) if self.count else 0.0
