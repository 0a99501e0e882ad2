"""The thread count, and allocation within the memory that this process may use."""

import ctypes
import os
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from minicaffe.errors import MinicaffeError
from minicaffe.machine import memory_limit, useful_cpus

CACHE_LINE = 64
MAX_THREADS = 1024
_COUNTED_BYTES = 2**22  # smaller arrays are not worth a look at the limits
_OBJECT_HEADER = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


class _Threads:
    """Holds the thread count. A program is cut up for one count, and so watches it."""

    program_key = 0  # until it is first asked for


threads = _Threads()


def get_num_threads() -> int:
    """The threads that kernels use: MINICAFFE_THREADS, or what suits this machine."""
    if not threads.program_key:
        setting = os.environ.get("MINICAFFE_THREADS", "").strip() or str(useful_cpus())
        threads.program_key = _checked(int(setting) if setting.isdecimal() else setting)
    return threads.program_key


def set_num_threads(count: int) -> None:
    """Change the number of threads, for existing nets too. NumPy's BLAS is not involved."""
    threads.program_key = _checked(count)


def _checked(count: object) -> int:
    if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_THREADS:
        raise MinicaffeError(f"the thread count must be from 1 to {MAX_THREADS}, not {count!r}")
    return int(count)


_large: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()  # live allocations


def aligned_zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    """A flat array that starts on a cache line.

    The system hands out zeroed pages only when they are touched, and kills a process that then
    touches too many. So large arrays are counted here, and refused beyond `memory_limit`.
    """
    size = count * np.dtype(dtype).itemsize
    if size >= _COUNTED_BYTES:
        held = [reference() for reference in _large.valuerefs()]
        left = max(memory_limit() - sum(array.size for array in held if array is not None), 0)
        if size > left:
            raise MemoryError(f"{size / 1e9:.3g} GB are needed, and {left / 1e9:.3g} GB are left")
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    if size >= _COUNTED_BYTES:
        _large[id(raw)] = raw
    start = -address_of(raw) % CACHE_LINE
    return raw[start : start + size].view(dtype)


def address_of(array: np.ndarray) -> int:
    """`array.ctypes.data`, eight times as fast. NumPy's ABI puts it after the object header."""
    return _word_at(id(array) + _OBJECT_HEADER).value
