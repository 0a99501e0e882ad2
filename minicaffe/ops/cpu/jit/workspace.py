"""What a net's kernels keep between runs: working space, and plans for the shapes they have met."""

from collections.abc import Callable, Hashable
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from minicaffe.system import address_of, aligned_zeros, threads

T = TypeVar("T")

PLAN_BYTES = 2**25  # all of a net's plans, beyond which the longest unused are dropped
_LEAST_PLAN_BYTES = 4096  # the Python objects of a plan without tables


class Workspace:
    """Bytes whose contents do not outlast an operation. One thread at a time may use them."""

    def __init__(self) -> None:
        self.use(np.zeros(0, np.uint8))

    def use(self, space: NDArray[np.uint8]) -> None:
        self.space, self.address = space, address_of(space)

    def reserve(self, size: int) -> None:
        if size > len(self.space):
            self.use(aligned_zeros(size, np.uint8))


class Plans:
    """A cache whose bound is in bytes, since a plan's tables grow with its images."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[object, int]] = {}  # the most recently used come last
        self._bytes = 0

    def get(self, key: Hashable, make: Callable[[], T], table_bytes: int = 0) -> T:
        key = key, threads.program_key
        entry = self._entries.pop(key, None)
        if entry is None:
            entry = make(), _LEAST_PLAN_BYTES + table_bytes
            self._bytes += entry[1]
        self._entries[key] = entry
        while self._bytes > PLAN_BYTES and self._entries:
            self._bytes -= self._entries.pop(next(iter(self._entries)))[1]
        return cast(T, entry[0])
