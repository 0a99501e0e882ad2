"""How much of the machine this process may use."""

import os
import sys
from contextlib import suppress
from math import ceil
from pathlib import Path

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


def memory_limit() -> int:
    """The most bytes this process could hold: the least of RAM, its cgroup and its ulimits."""
    limits = [sys.maxsize, *_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        limits += [resource.getrlimit(r)[0] for r in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)
