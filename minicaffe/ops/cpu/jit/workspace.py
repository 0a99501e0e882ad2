"""What a net's kernels keep between runs: working space, and plans for the shapes they have met."""

from collections.abc import Callable, Hashable

import numpy as np

from minicaffe.system import address_of, aligned_zeros, get_num_threads

PLAN_BYTES = 2**25  # all of a net's plans, beyond which the longest unused are dropped
_LEAST_PLAN_BYTES = 4096  # the Python objects of a plan without tables


class Workspace:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self._bytes = np.zeros(0, np.uint8)
        self.address = 0
        self._plans: dict[Hashable, tuple[object, int]] = {}  # the most recently used come last
        self.plan_bytes = 0

    def reserve(self, size: int) -> None:
        """Grow the working space if need be. Its contents do not last, and its address may move."""
        if size > len(self._bytes):
            self._bytes = aligned_zeros(size, np.uint8)
            self.address = address_of(self._bytes)

    def plan(
        self, make: Callable[..., object], arguments: tuple[Hashable, ...], table_bytes: int
    ) -> object:
        key = make, arguments, get_num_threads()
        entry = self._plans.pop(key, None)
        if entry is None:
            entry = make(*arguments), _LEAST_PLAN_BYTES + table_bytes
            self.plan_bytes += entry[1]
        self._plans[key] = entry
        while self.plan_bytes > PLAN_BYTES and self._plans:
            self.plan_bytes -= self._plans.pop(next(iter(self._plans)))[1]
        return entry[0]
