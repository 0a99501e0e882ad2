"""The loss of the last few iterations."""

from math import isfinite
from typing import Any

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import NumericError
from minicaffe.net import Net
from minicaffe.ops.formula import multiply, not_finite


def _not_finite() -> Exception:
    return NumericError("the loss is not finite")


class Losses:
    """A window of `size` losses. On a device they stay there until their mean is asked for."""

    def __init__(self, net: Net, size: int) -> None:
        self.net, self.size = net, size
        self.device = device = net.context.device
        self.count = 0
        self._window = Blob((size,), device=device)
        self._sum: Any = 0.0
        self._device_sum, self._faults = Blob((1,), device=device), Blob((1,), device=device)

    def add_pass(self, index: int, passes: int) -> None:
        """Count the forward pass just made, one of an iteration's. Refuse a non-finite loss."""
        ops = self.device.ops
        if ops.on_host:
            terms = [(blob.value, weight / passes) for _, blob, weight in self.net.losses]
            ops.call(self._add_on_host, index, terms)
            return
        self._sum = self._device_sum.value
        if not index:
            ops.fill(self._sum)
        for _, blob, weight in self.net.losses:
            ops.map(multiply, blob.value.reshape(-1), weight / passes, sums=self._sum)
        ops.map(not_finite, self._sum, out=self._faults.value)
        ops.check(self._faults.value, _not_finite)

    def _add_on_host(self, index: int, terms: list[tuple[np.ndarray, float]]) -> None:
        loss = self._sum if index else 0.0
        for value, weight in terms:
            loss += weight * float(value.sum() if value.ndim else value)
        if not isfinite(loss):
            raise _not_finite()
        self._sum = loss

    def end_iteration(self) -> None:
        slot = self.count % self.size
        if self.device.ops.on_host:
            self._window.value[slot] = self._sum
        else:
            self.device.ops.copy(self._sum, self._window.value[slot : slot + 1])
        self.count += 1

    def recent(self) -> np.ndarray:
        """The window's losses, oldest first."""
        return np.roll(self._window.read()[: self.count], -self.count)

    def mean(self) -> float:
        return float(self.recent().mean(dtype=np.float64)) if self.count else 0.0

    def restore(self, losses: np.ndarray) -> None:
        kept = losses[-self.size :]
        self.count = len(kept)
        self._window.data[: self.count] = kept
