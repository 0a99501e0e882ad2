"""Turning signals into requests to a solver. Only the command does this, never the library."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from minicaffe.solver import Solver
    from minicaffe.solver.parallel import Workers

EFFECTS = ("stop", "snapshot", "none")


@contextmanager
def handling(solver: "Solver | Workers", **effects: str) -> Iterator[None]:
    """Give each signal named, such as SIGINT="stop", its effect. To stop also snapshots."""

    def handle(number: int, frame: object) -> None:
        effect = effects[signal.Signals(number).name]
        solver.stop_requested |= effect == "stop"
        solver.snapshot_requested |= effect == "snapshot"

    numbers = [getattr(signal, name) for name in effects if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
