"""Aligned allocation, and working space that is reused from call to call."""

import threading
from math import prod

import numpy as np

from minicaffe.system import aligned_zeros, memory_limit


class Workspace(threading.local):
    """A buffer that only grows. Each Python thread has its own; contents do not last."""

    def __init__(self) -> None:
        self.bytes = aligned_zeros(0, np.uint8)

    def reserve(self, size: int) -> np.ndarray:
        if size > len(self.bytes):
            if size > 2**30 and size > memory_limit() // 2:
                raise MemoryError(f"its kernel needs {size / 1e9:.3g} GB to work in")
            self.bytes = aligned_zeros(size, np.uint8)
        return self.bytes

    def array(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.ndarray(shape, dtype, self.reserve(prod(shape) * dtype.itemsize).data)
