"""Recording planned kernels with their arguments, to run them again without the Python around."""

import threading
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from minicaffe.ops.cpu.jit.compiler import Launch


class _Recording(threading.local):
    entries: list[tuple[Any, tuple[Any, ...]]] | None = None


_recording = _Recording()


def run(function: Callable[..., object], *arguments: Any) -> None:
    """Call a function, or note the call if this thread is recording."""
    entries = _recording.entries
    if entries is None:
        function(*arguments)
    else:
        entries.append((function, arguments))


def record(
    work: Callable[[], None], loans: Sequence[Callable[[], np.ndarray]] = ()
) -> Callable[[], None] | None:
    spans = [(loan, loan().ctypes.data, loan().nbytes) for loan in loans]
    if any(np.may_share_memory(a(), b()) for a, b in combinations(loans, 2)):
        return None  # there would be no telling which of the two a view is of
    entries: list[tuple[Any, tuple[Any, ...]]] = []
    _recording.entries = entries
    try:
        work()
    finally:
        _recording.entries = None
    calls: list[tuple[Any, tuple[Any, ...]]] = []
    for function, arguments in entries:
        moving = []
        for position, array in enumerate(arguments):
            for loan, start, size in spans if isinstance(array, np.ndarray) else ():
                if 0 <= (offset := array.ctypes.data - start) < size:
                    moving.append((position, loan, array.shape, array.dtype, offset, array.strides))
        if moving:
            calls.append((_following(function, list(arguments), moving), ()))
        elif isinstance(function, Launch):
            calls.append(function.prepared(*arguments))
        else:
            calls.append((function, arguments))

    def replay() -> None:
        for function, arguments in calls:
            function(*arguments)

    return replay


def _following(function: Any, arguments: list[Any], moving: list[Any]) -> Callable[[], None]:
    """A call whose views of lent arrays are made afresh each time."""
    by_address = isinstance(function, Launch)  # it looks at nothing else of an array

    def call() -> None:
        for position, loan, shape, dtype, offset, strides in moving:
            whole = by_address and not offset
            arguments[position] = (
                loan() if whole else np.ndarray(shape, dtype, loan(), offset, strides)
            )
        function(*arguments)

    return call
