"""The one thread pool that serves every kernel, and how work is cut up for it.

Work is cut by shape and thread count alone, never by timing, so a run repeats bit for bit.
"""

import atexit
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from math import prod
from queue import SimpleQueue
from typing import Any, TypeVar

import numpy as np

from minicaffe.system import aligned_zeros, get_num_threads

F = TypeVar("F", bound=Callable[..., Any])

# Words of the notice board. Those that different threads write lie on different cache lines.
SIZE, BUSY, LEFT, JOB, FRAME, TASKS, DONE = 0, 1, 16, 17, 18, 19, 32


class Team:
    """Workers spin on the notice board while there is work, and sleep soon after it stops."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.notices = aligned_zeros(48, np.int64)
        self.notices[SIZE] = size
        self.asleep = list(range(1, size))
        self._workers: dict[int, tuple[threading.Thread, SimpleQueue[bool]]] = {}
        self._lock = threading.Lock()

    def wake(self, serve: Callable[[np.ndarray, int], None]) -> None:
        with self._lock:
            while self.asleep:
                worker = self.asleep.pop()
                if worker not in self._workers:
                    alarm: SimpleQueue[bool] = SimpleQueue()
                    arguments = (serve, worker, alarm)
                    thread = threading.Thread(None, self._work, "minicaffe", arguments, daemon=True)
                    thread.start()
                    self._workers[worker] = thread, alarm
                self._workers[worker][1].put(True)

    def _work(self, serve: Any, worker: int, alarm: SimpleQueue[bool]) -> None:
        while alarm.get():
            serve(self.notices, worker)
            while self.notices[LEFT]:  # posted while this thread waited for the GIL
                serve(self.notices, worker)
            self.asleep.append(worker)

    def dismiss(self) -> None:
        with self._lock:
            for thread, alarm in self._workers.values():
                alarm.put(False)
                thread.join(1)


current = Team(get_num_threads())
_plans: list[Any] = []


def follow_count() -> None:
    global current
    old, current = current, Team(get_num_threads())
    old.dismiss()
    for plans in _plans:
        plans.cache_clear()


def _after_fork() -> None:
    global current
    current = Team(current.size)


atexit.register(lambda: current.dismiss())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def planned(function: F) -> F:
    """Remember a plan for its shapes, until the thread count changes."""
    cached: Any = lru_cache(maxsize=2048)(function)
    _plans.append(cached)
    return cached


def threads_for(cycles: float) -> int:
    """How many threads are worth using for work of about this many processor cycles."""
    if current.size != get_num_threads():
        follow_count()
    return int(max(1, min(current.size, cycles // 4000)))


def _cuts(sizes: Sequence[int], threads: int) -> Iterator[tuple[int, ...]]:
    if len(sizes) == 1:
        yield (max(1, min(sizes[0], threads)),)
        return
    for parts in range(max(1, min(sizes[0], threads)), 0, -1):
        if parts == 1 or threads // parts != threads // (parts + 1) or parts == sizes[0]:
            yield from ((parts, *rest) for rest in _cuts(sizes[1:], threads // parts))


def divide(
    sizes: Sequence[int], cycles: Callable[..., float], vectors: float = 0
) -> tuple[int, ...]:
    """Into how many parts to cut each of several ranges, for one task a thread.

    `cycles` estimates the cost of a task from the lengths of its ranges. The last range runs
    through the images. Cutting there leaves each image with one core from layer to layer; any
    other cut moves some of the `vectors` read and written between caches, which can be five times
    slower.
    """

    def cost(parts: tuple[int, ...]) -> tuple[float, int]:
        lengths = (-(-size // count) for size, count in zip(sizes, parts, strict=True))
        tasks = prod(parts)
        return cycles(*lengths) + 20 * vectors * (1 - parts[-1] / tasks) / tasks, tasks

    return min(_cuts(sizes, threads_for(cycles(*sizes))), key=cost)
