"""Finding, reading and safely writing files."""

import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from minicaffe.errors import FileError

PathLike = str | os.PathLike[str]


def resolve(path: PathLike, folder: Path | None) -> Path:
    """Find `path` from the working directory, as Caffe does, or failing that from `folder`."""
    if folder is not None and not os.path.exists(path) and os.path.exists(folder / path):
        return folder / path
    return Path(path)


@contextmanager
def reading(path: PathLike, what: str) -> Iterator[None]:
    """Turn a failure to read `path` into a FileError that says `what` the file was for."""
    if "\0" in os.fspath(path):
        raise FileError(f"Cannot read the {what} {os.fspath(path)!r}: the name holds a NUL.")
    try:
        yield
    except OSError as error:
        raise FileError(f'Cannot read the {what} "{path}": {_reason(error)}.') from error


def path_list(given: PathLike | Sequence[PathLike] | None) -> list[PathLike]:
    """One file, several, or none."""
    return [given] if isinstance(given, str | os.PathLike) else [*(given or ())]


@contextmanager
def unchanged(path: PathLike) -> Iterator[None]:
    """Refuse a file that is written to during the block. A rename over it does no harm."""
    before = os.stat(path)
    yield
    after = os.stat(path)
    is_same_file = os.path.samestat(before, after) and os.path.isfile(path)
    if is_same_file and (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise FileError(f'"{path}" changed while it was read. Try again once it is written.')


def decode(data: bytes) -> str:
    """Decode UTF-8 text. Line ends become \\n, and other bytes survive as surrogates."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape").read()


def read_text(path: PathLike, what: str) -> str:
    with reading(path, what):
        return decode(Path(path).read_bytes())


def ensure_writable(folder: PathLike) -> None:
    """Make the folder if it is missing, and prove that a file can be written in it."""
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise FileError(f'Cannot write in the folder "{folder}": {_reason(error)}.') from error


@contextmanager
def atomic_path(path: PathLike, *, replace: bool = True) -> Iterator[Path]:
    """Yield an unused name beside `path`, for the caller to make a file or a folder under.

    When the block ends, the result is flushed to disk and takes the name `path`. If anything
    fails, it is removed and `path` is as it was. The temporary name ends in `.partial`.
    """
    target = Path(os.path.realpath(path))
    temporary = _sibling(target, "partial")
    try:
        if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
            yield Path(path)  # A device or a pipe, which must never be renamed over.
            return
        _check_free(path, replace)
        yield temporary
        for written in (*temporary.rglob("*"), temporary):
            flush(written)
        _check_free(path, replace)
        _rename(temporary, target)
        flush(target.parent)
    except OSError as error:
        raise FileError(f'Cannot write "{path}": {_reason(error)}.') from error
    finally:
        with suppress(OSError):
            shutil.rmtree(temporary) if temporary.is_dir() else temporary.unlink()


def _sibling(path: Path, suffix: str) -> Path:
    return path.parent / f".{path.name[:50]}.{os.urandom(6).hex()}.{suffix}"


def _check_free(path: PathLike, replace: bool) -> None:
    if not replace and os.path.exists(path):
        raise FileError(f'"{path}" already exists. Remove it, or choose another name.')


def _rename(source: Path, target: Path) -> None:
    if target.exists() and source.is_dir() == target.is_dir():
        shutil.copymode(target, source)  # What was private stays private.
    if not (source.is_dir() and target.is_dir()):
        os.replace(source, target)
        return
    # No system call swaps two folders everywhere, so the old one steps aside first.
    old = target.rename(_sibling(target, "old"))
    try:
        source.rename(target)
    except BaseException:
        old.rename(target)
        raise
    shutil.rmtree(old)


def flush(path: Path) -> None:
    """Wait until a file's contents, or a folder's names, are on the disk."""
    if path.is_dir():
        with suppress(OSError):  # Windows and some network file systems cannot flush a folder.
            _fsync(path, os.O_RDONLY)
    else:
        _fsync(path, os.O_RDWR)


def _fsync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
        if sys.platform == "darwin":  # where fsync leaves the data in the drive's own cache
            import fcntl

            with suppress(OSError):  # Some file systems cannot.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def _reason(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else str(error)
