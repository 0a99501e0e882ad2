"""How many cores and how much memory this process may use, on each operating system."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path, PurePosixPath

OWN_GROUPS = Path("/proc/self/cgroup")
CONTROL_GROUPS = Path("/sys/fs/cgroup")
CPUS = Path("/sys/devices/system/cpu")
_APPLE_FAST_TO_SLOW = 3  # about how the speeds of the two kinds of core compare


def _numbers(folder: Path, *names: str) -> list[int]:
    """What these files hold, or nothing if they are absent or set no limit."""
    with suppress(OSError, ValueError):
        found = [int(word) for name in names for word in (folder / name).read_text().split()]
        if min(found) > 0:
            return found
    return []


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of the process's control groups, old and new style, and of all above them.

    Slurm and systemd set limits part of the way down. A container sees its own group as the top.
    """
    with suppress(OSError):
        for line in os.fsdecode(OWN_GROUPS.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top = CONTROL_GROUPS / (controller if controllers else "")
                own = PurePosixPath(name.lstrip("/"))
                yield from (top / group for group in (own, *own.parents))


def _sysctl(name: str) -> int:
    """A number that macOS reports, or 0."""
    number, size = ctypes.c_int32(0), ctypes.c_size_t(4)
    libc, none = ctypes.CDLL(None), ctypes.c_size_t(0)
    libc.sysctlbyname(name.encode(), ctypes.byref(number), ctypes.byref(size), None, none)
    return number.value


def _core_speeds() -> list[int]:
    """The relative speed of each CPU that the process may run on, where the system tells it."""
    if hasattr(os, "sched_getaffinity"):
        allowed = os.sched_getaffinity(0)
        return [max(_numbers(CPUS / f"cpu{n}", "cpu_capacity"), default=1) for n in allowed]
    fast = _sysctl("hw.perflevel0.logicalcpu") if sys.platform == "darwin" else 0
    return [_APPLE_FAST_TO_SLOW] * fast + [1] * ((os.cpu_count() or 1) - fast)


def useful_cpus() -> int:
    """How many threads are worth running.

    Work is cut into equal parts, so it goes at the pace of the slowest core in use. Slow cores
    are left out unless there are enough of them to make up for that.
    """
    speeds = sorted(_core_speeds(), reverse=True)
    counts = [max(range(1, len(speeds) + 1), key=lambda count: count * speeds[count - 1])]
    for group in _control_groups("cpu"):
        old = "cpu.cfs_quota_us", "cpu.cfs_period_us"
        if ration := _numbers(group, "cpu.max") or _numbers(group, *old):
            counts.append(ceil(ration[0] / ration[1]))
    return min(counts)


def memory_limit() -> int:
    """The most bytes this process could hold: the least of RAM, its cgroups and its ulimits."""
    if sys.platform == "win32":
        # MEMORYSTATUSEX is eight words. It starts with its size, and the second is the RAM.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1] or sys.maxsize
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(r)[0] for r in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for group in _control_groups("memory"):
        limits += _numbers(group, "memory.max") + _numbers(group, "memory.limit_in_bytes")
    return min((limit for limit in limits if limit > 0), default=sys.maxsize)
