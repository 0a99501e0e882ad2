"""How much of the machine this process may use."""

import os
import sys
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from minicaffe.errors import MinicaffeError

CACHE_LINE = 64
MAX_THREADS = 1024
CGROUP = Path("/sys/fs/cgroup")


def _numbers(*names: str) -> list[int]:
    """What these control-group files hold, or nothing if they are absent or set no limit."""
    with suppress(OSError, ValueError):
        found = [int(word) for name in names for word in (CGROUP / name).read_text().split()]
        if min(found) > 0:
            return found
    return []


def allowed_cpus() -> int:
    """The CPUs that the process may run on, or fewer if a container rations their time."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    ration = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(count or 1, ceil(ration[0] / ration[1]) if ration else sys.maxsize)


def _checked(count: object) -> int:
    if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_THREADS:
        raise MinicaffeError(f"the thread count must be from 1 to {MAX_THREADS}, not {count!r}")
    return int(count)


_threads = 0  # not chosen yet


def get_num_threads() -> int:
    """The threads that kernels use: MINICAFFE_THREADS, or the CPUs this process may run on."""
    if not _threads:
        setting = os.environ.get("MINICAFFE_THREADS", "").strip() or str(allowed_cpus())
        return _choose(int(setting) if setting.isdecimal() else setting)
    return _threads


def _choose(count: object) -> int:
    global _threads
    _threads = _checked(count)
    return _threads


def set_num_threads(count: int) -> None:
    """Change the number of threads, for existing nets too. NumPy's BLAS is not involved."""
    _choose(count)


def memory_limit() -> int:
    """The most bytes this process could hold: the least of RAM, its cgroup and its ulimits."""
    limits = [sys.maxsize, *_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits += [resource.getrlimit(r)[0] for r in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    """A flat array that starts on a cache line."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype)
