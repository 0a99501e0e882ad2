"""Compiled kernels on disk. It is only a cache: any fault here costs a compilation, no more."""

import hashlib
import logging
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

logger = logging.getLogger(__name__)

_CHECKSUM_BYTES = 32


def name_for(function: str, key: object) -> str:
    """The repr of `key` must hold everything that the code depends on, the processor included."""
    return f"{function.strip('_')}_{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}"


@cache
def announce_compiling() -> None:
    logger.info("Compiling kernels for this machine. They are kept for later runs.")


def _folders() -> list[Path]:
    """Kernels are kept in the first of these that can be written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "minicaffe")]
    own = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    return [Path(__file__).with_name("__pycache__"), Path(os.path.expanduser(own), "minicaffe")]


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def load(name: str) -> bytes | None:
    """The machine code that was saved under a name, if it is there and whole."""
    for folder in _folders():
        with suppress(OSError):
            stored = (folder / f"{name}.kernel").read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, code):
                return code
    return None


def save(name: str, code: bytes) -> None:
    """A reader that meets a file half written sees a wrong checksum, so nothing is locked."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.kernel").write_bytes(_checksum(name, code) + code)
            return
