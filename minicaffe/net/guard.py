"""One thread at a time in a net."""

import os
from threading import RLock
from weakref import WeakSet

from minicaffe.errors import NetError


class Guard:
    """Refuses a second thread instead of making it wait, which would not help: it would still
    overwrite the blobs whose views the first was handed. A callback may enter again."""

    def __init__(self) -> None:
        self.lock = RLock()
        _guards.add(self)

    def __enter__(self) -> None:
        if not self.lock.acquire(False):
            raise busy()

    def __exit__(self, *exception: object) -> None:
        self.lock.release()


def busy() -> NetError:
    return NetError(
        "another thread is running this net. Give each thread a net of its own, or share the one "
        "that net.freeze() returns"
    )


_guards: WeakSet[Guard] = WeakSet()


def _forget_other_threads() -> None:
    for guard in _guards:
        if guard.lock.acquire(False):
            guard.lock.release()
        else:
            guard.lock = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
