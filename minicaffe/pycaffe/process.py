"""pycaffe's small process-wide pieces: the log, a timer, and the questions about NCCL."""

import logging
import os
import sys
import time

from minicaffe.errors import DeviceError

_ROOT = logging.getLogger("minicaffe")
_LEVELS = {"0": logging.INFO, "1": logging.WARNING, "2": logging.ERROR, "3": logging.CRITICAL}
_GLOG = "%(levelname).1s%(asctime)s.%(msecs)03d000 %(process)5d %(filename)s:%(lineno)d] "
_ONE_SOLVER = "a script drives one GPU; for several, run: minicaffe train -solver FILE -gpu 0,1"


class _Fallback(logging.Handler):
    """Shows the log on stderr, as pycaffe does, until the program sets up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if _ROOT.handlers == [self] and not logging.root.handlers and sys.stderr:
            sys.stderr.write(self.format(record) + "\n")


def start_log() -> None:
    """Do what importing pycaffe does: show the log, from the level in GLOG_minloglevel up."""
    if not _ROOT.hasHandlers():
        handler = _Fallback()
        handler.setFormatter(logging.Formatter(_GLOG + "%(message)s", "%m%d %H:%M:%S"))
        _ROOT.addHandler(handler)
        _ROOT.setLevel(_ROOT.level or logging.INFO)
    if level := _LEVELS.get(os.environ.get("GLOG_minloglevel", "")):  # noqa: SIM112
        _ROOT.setLevel(level)


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Show the log from a level up: 0 is information, 1 warnings, 2 errors.

    With `stderr` false only errors are shown, as with glog.
    """
    start_log()
    _ROOT.setLevel(_LEVELS[str(min(max(level, 0 if stderr else 2), 3))])


def log(message: str) -> None:
    """Write a line to the log."""
    logging.getLogger(__name__).info("%s", message, stacklevel=2)


class Timer:
    """A stopwatch on the host's clock."""

    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        if self._started is None:
            self._started = time.perf_counter()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = time.perf_counter() - self._started, None

    @property
    def ms(self) -> float:
        """The milliseconds from `start` to `stop`. Reading it stops the timer."""
        self.stop()
        return self._seconds * 1000


def has_nccl() -> bool:
    """False: scripts take their single-GPU path, as on a Caffe built without NCCL."""
    return False


class NCCL:
    """Refuses, and names the command that trains on several GPUs."""

    def __init__(self, *arguments: object) -> None:
        self.new_uid()

    @staticmethod
    def new_uid() -> bytes:
        raise DeviceError(f"caffe.NCCL is not available: {_ONE_SOLVER}")


def solver_count() -> int:
    return 1


def solver_rank() -> int:
    return 0


def set_solver_count(count: int) -> None:
    """Accepts only 1."""
    if count != 1:
        raise DeviceError(f"cannot run {count} solvers: {_ONE_SOLVER}")


def set_solver_rank(rank: int) -> None:
    """Accepts only 0."""
    if rank != 0:
        raise DeviceError(f"cannot be solver number {rank}: {_ONE_SOLVER}")


def set_multiprocess(enabled: bool) -> None:
    """Makes no difference to a single solver."""
