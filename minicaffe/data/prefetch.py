"""Work done ahead on background threads, which end with their owner and survive a fork."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, Generic, ParamSpec, TypeVar  # noqa: TID251  (see _prefetchers)
from weakref import WeakSet

T = TypeVar("T")
Item = TypeVar("Item")
P = ParamSpec("P")

_prefetchers: WeakSet["Prefetcher[Any]"] = WeakSet()  # whatever each produces


def _finish() -> None:
    ahead = [list(one._ahead) for one in list(_prefetchers) if not one.inherited]
    wait([future for futures in ahead for _, future in futures], timeout=60)


@cache
def _finish_before_forks(h5py_is_loaded: bool) -> None:
    """A thread in mid-step may hold some library's lock, which a child could then never take.

    h5py takes its own lock before a fork. The handler registered last runs first, so this one is
    registered again once h5py has been.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_finish)


class Pool:
    """Threads that start when first needed, and again in a forked child."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._process = 0

    def submit(self, job: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> Future[T]:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._executor = ThreadPoolExecutor(self.size, "minicaffe-data")
        return self._executor.submit(job, *arguments, **options)

    def map(self, job: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        """Results in order. Each thread takes one run of the items, since a hand-over is dear."""
        items = list(items)
        length = -(-len(items) // self.size)
        if length == len(items):
            return list(map(job, items))
        runs = [map(job, items[at : at + length]) for at in range(0, len(items), length)]
        futures: list[Future[list[T]]] = [self.submit(list, run) for run in runs]
        wait(futures)
        return [result for future in futures for result in future.result()]


class Prefetcher(Generic[T]):
    """Computes `produce(key, spare)` for key, key + step, ... before it is asked to.

    The result must depend only on the key, so the caller may jump anywhere and has no state to
    save here. `spare` is None, or a result that the caller has finished with, to be overwritten.
    With a depth of 0 there is no thread.
    """

    def __init__(self, produce: Callable[[int, T | None], T], step: int, depth: int) -> None:
        self._produce, self._step, self._depth = produce, step, depth
        self._pool = Pool(1)
        self._ahead: deque[tuple[int, Future[T]]] = deque()
        self._lent: T | None = None
        self._process = os.getpid()
        _prefetchers.add(self)
        _finish_before_forks("h5py" in sys.modules)

    @property
    def inherited(self) -> bool:
        """In a forked child the threads are gone."""
        return self._process != os.getpid()

    def get(self, key: int) -> T:
        """The result for a key, which stays as it is until the next call."""
        spare, self._lent = self._lent, None
        if not self._depth:
            self._lent = self._produce(key, spare)
            return self._lent
        if self.inherited or (self._ahead and self._ahead[0][0] != key):
            self.clear()
        while len(self._ahead) <= self._depth:
            upcoming = key + len(self._ahead) * self._step
            self._ahead.append((upcoming, self._pool.submit(self._produce, upcoming, spare)))
            spare = None
        self._lent = self._ahead.popleft()[1].result()
        return self._lent

    def clear(self) -> None:
        """Forget what was computed ahead, and wait until the thread is idle."""
        ahead, self._ahead = self._ahead, deque()
        if not self.inherited:
            wait([future for _, future in ahead if not future.cancel()])
        self._process = os.getpid()
