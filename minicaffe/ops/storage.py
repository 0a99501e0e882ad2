"""The memory behind a blob's data or diff: Caffe's SyncedMemory, which can also be bound."""

import sys
from typing import Protocol

import numpy as np

from minicaffe.ops.array import Array, DType, HostArray
from minicaffe.system import aligned_zeros

_SPARE_BYTES = 2**26  # A capacity up to this is allocated whole, however little of it is in use.


class Transfers(Protocol):
    """What a storage needs of a provider whose arrays are not on the host."""

    def zeros(self, shape: tuple[int, ...]) -> Array: ...

    def upload(self, host: HostArray, out: Array) -> None: ...

    def download(self, array: Array, host: HostArray) -> None: ...


class Storage:
    """A flat run of numbers, allocated on first use. Its contents are in one of three places:

    | Where                            | Put there by                               |
    | -------------------------------- | ------------------------------------------ |
    | Its own host array               | `writable`; this is also where they start  |
    | Somebody else's array, read only | `bind`, unless a user holds a view         |
    | A device                         | `on_device`                                |

    Attributes:
        count: the elements in use.
        capacity: the most that have been in use. As in Caffe, going beyond it loses the contents.
        start_value: what new memory holds.
        is_input: it has been bound, so programs must ask for its address on every run.
        program_key: changes whenever a program that uses the storage must be built anew.
    """

    def __init__(self, dtype: DType, count: int = 0) -> None:
        self.dtype: DType = np.dtype(dtype)
        self.count = self.capacity = count
        self.start_value = 0.0
        self.is_input = False
        self.program_key = 0
        self.release()

    def release(self) -> None:
        """Give the memory back. The contents start afresh."""
        self._host: HostArray | None = None
        self._bound: HostArray | None = None
        self._device: Array | None = None
        self._provider: Transfers | None = None
        self._is_on_device = False
        self.program_key += 1

    @property
    def is_allocated(self) -> bool:
        """If not, nobody has touched it, and every element is `start_value`."""
        return not (self._host is None and self._bound is None and self._device is None)

    def resize(self, count: int) -> None:
        self.count = count
        if count > self.capacity:
            self.capacity = count
            self.release()

    def bind(self, array: HostArray) -> None:
        """Take the contents of a contiguous array, which must not change until the next `bind`."""
        if not self.is_input:
            self.is_input = True
            self.program_key += 1
        self._bound, self._is_on_device = array, False
        # Every view of the host array refers to its base. One that a user holds must stay live.
        if self._host is not None and sys.getrefcount(self._host.base) > self._references:
            self.writable()

    def readable(self) -> HostArray:
        """The contents on the host, to be read now and not kept. The array need not be flat."""
        if self._bound is not None and self._bound.size >= self.count:
            return self._bound
        return self._brought_to_host()

    def writable(self, keep: bool = True) -> HostArray:
        """The flat host array, which now holds the contents. Without `keep`, it holds anything."""
        if not keep:
            self._bound, self._is_on_device = None, False
        host = self._brought_to_host()
        self._is_on_device = False
        return host

    def on_device(self, provider: Transfers) -> Array:
        """The flat array on a provider's device, which now holds the contents."""
        device = self._device
        if device is None or provider is not self._provider or len(device) < self.count:
            if self._is_on_device or (self.start_value and self._bound is None):
                self.writable()
            device = provider.zeros((self._size_to_allocate(),))
            self._device, self._provider = device, provider
            self.program_key += 1
        if not self._is_on_device and (self._host is not None or self._bound is not None):
            contents = self.readable().reshape(-1)[: len(device)]
            provider.upload(contents, device[: len(contents)])
        self._bound, self._is_on_device = None, True
        return device

    def _size_to_allocate(self) -> int:
        """A large capacity may be left from a batch that did not fit in memory."""
        is_small = self.capacity * self.dtype.itemsize <= _SPARE_BYTES
        return self.capacity if is_small else self.count

    def _brought_to_host(self) -> HostArray:
        host = self._host
        if host is None or len(host) < self.count:
            host = self._allocate()
        if self._bound is not None:
            host[: self._bound.size], self._bound = self._bound.reshape(-1)[: len(host)], None
        elif self._is_on_device:
            assert self._provider is not None and self._device is not None
            common = min(len(host), len(self._device))
            self._provider.download(self._device[:common], host[:common])
        return host

    def _allocate(self) -> HostArray:
        host = aligned_zeros(self._size_to_allocate(), self.dtype)
        if self.start_value:
            host[:] = self.start_value
        if self._host is not None:
            host[: len(self._host)] = self._host
        if self._host is not None or not self.is_allocated:  # else it only gains a second copy
            self.program_key += 1
        self._host, self._references = host, sys.getrefcount(host.base)
        return host
