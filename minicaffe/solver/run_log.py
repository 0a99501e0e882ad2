"""Writing a run's whole log to a file, whatever part of it the program shows."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import StringIO
from pathlib import Path
from typing import TextIO

from minicaffe.errors import FileError, MinicaffeError
from minicaffe.glog import Glog
from minicaffe.solver.earlier import Earlier

_library = logging.getLogger("minicaffe")


class RunLog:
    """Holds its lines back until `open`, so that a run which cannot start touches no file."""

    def __init__(self) -> None:
        self._stream: TextIO = StringIO()

    def open(self, prefix: str, earlier: Earlier, *, append: bool) -> Path:
        """Start on <prefix>.log. An earlier run's goes where its snapshots will."""
        path, held = Path(f"{prefix}.log"), self._stream
        try:
            if _is_stderr(path):  # The shell is already writing the log there.
                return path
            if os.path.isfile(path) and not append:
                earlier.keep([path], prefix)
                path.unlink()
            self._stream = path.open("a", encoding="utf-8", buffering=1)
            self._stream.write(held.getvalue() if isinstance(held, StringIO) else "")
        except OSError as error:
            raise FileError(f'Cannot write the log "{path}": {error.strerror}.') from None
        return path

    def write(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A full disk must not end a run before its snapshot is tried.
            self._stream.write(Glog().format(record) + "\n")

    def close(self) -> None:
        with suppress(OSError):
            self._stream.close()
        self._stream = StringIO()


def _is_stderr(path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(2), path.stat())
    except OSError:
        return False


class _Tap(logging.Handler):
    """Stands in for the library logger's handlers while any thread keeps a log. The logger must
    let INFO through, and they still get only what they would have."""

    def __init__(self) -> None:
        super().__init__()
        self.logs: dict[int, RunLog] = {}
        self._shown = logging.Logger(_library.name)

    def add(self, log: RunLog) -> None:
        if not self.logs:
            self._shown.parent = _library.parent
            _copy_settings(_library, self._shown)
            _library.setLevel(min(logging.INFO, _library.getEffectiveLevel()))
            _library.handlers, _library.propagate = [self], False
        self.logs[threading.get_ident()] = log

    def remove(self) -> None:
        self.logs.pop(threading.get_ident()).close()
        if not self.logs:
            _copy_settings(self._shown, _library)

    def emit(self, record: logging.LogRecord) -> None:
        if log := self.logs.get(threading.get_ident()):
            log.write(record)
        if record.levelno >= self._shown.getEffectiveLevel():
            self._shown.handle(record)


def _copy_settings(source: logging.Logger, target: logging.Logger) -> None:
    target.handlers, target.propagate = source.handlers, source.propagate
    target.setLevel(source.level)


_tap, _lock = _Tap(), threading.Lock()


@contextmanager
def keeping_log() -> Iterator[RunLog]:
    """Copy what this thread logs to a `RunLog`, and then the error that ends the run, if any."""
    log = RunLog()
    with _lock:
        _tap.add(log)
    try:
        yield log
    except MinicaffeError as error:
        log.write(logging.LogRecord(_library.name, logging.ERROR, __file__, 0, error, None, None))
        raise
    finally:
        with _lock:
            _tap.remove()
