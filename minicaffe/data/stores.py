"""The two kinds of database, LMDB and LevelDB. Reading one never writes to its folder."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from minicaffe import files
from minicaffe.data.prefetch import lock_against_forks
from minicaffe.errors import FileError, FormatError, import_extra

# The keys from a given one onward, in order; and the value of a key.
Access = tuple[Callable[[bytes], Iterator[bytes]], Callable[[bytes], bytes]]
Items = Iterable[tuple[bytes, bytes]]

_WRITE_BYTES = 2**25  # in one transaction
_READ_ONLY: dict[str, Any] = {"subdir": False, "readonly": True, "lock": False}


class Lmdb:
    """Open only during a read, since a process may open each LMDB once. That also leaves no
    handle for a forked child to inherit, and no mapped pages to pile up."""

    _lock = lock_against_forks()

    def __init__(self, file: Path, name: str) -> None:
        self._file, self._name = file, name

    @contextmanager
    def _environment(self) -> Iterator[Any]:
        import lmdb

        try:
            with self._lock, lmdb.open(str(self._file), **_READ_ONLY) as environment:
                # LMDB maps its file, and the process would die on touching a missing page.
                needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
                if self._file.stat().st_size < needed:
                    raise FormatError(f'The LMDB "{self._name}" is cut short; copy it again.')
                yield environment
        except lmdb.Error as error:
            advice = " Close it in your script first." if "already open" in str(error) else ""
            raise FormatError(f'Cannot read the LMDB "{self._name}": {error}{advice}') from error

    @contextmanager
    def reading(self) -> Iterator[Access]:
        with self._environment() as environment, environment.begin() as transaction:

            def keys_from(key: bytes) -> Iterator[bytes]:
                cursor = transaction.cursor()
                cursor.set_range(key)
                return cursor.iternext(values=False)

            yield keys_from, transaction.get

    def count(self) -> int:
        with self._environment() as environment:
            return environment.stat()["entries"]

    @staticmethod
    def write(folder: Path, items: Items) -> None:
        import lmdb

        # Version 3 of the package would write a newer format than Caffe reads.
        options: Any = {"lib_version": 0} if int(lmdb.__version__.split(".")[0]) >= 3 else {}
        try:
            with lmdb.open(str(folder), lock=False, sync=False, **options) as environment:
                for group in _groups(items):
                    used = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
                    more = sum(4 * (len(key) + len(value)) + 64 for key, value in group)
                    environment.set_mapsize((used + more >> 24) + 2 << 24)
                    with environment.begin(write=True) as transaction:
                        transaction.cursor().putmulti(group, append=True)
        except lmdb.Error as error:
            raise OSError(str(error)) from error


class LevelDb:
    """LevelDB locks and rewrites whatever it opens, so it is given a private folder of links."""

    def __init__(self, folder: Path, name: str) -> None:
        self._plyvel = import_extra("plyvel", "leveldb", f'The LevelDB "{name}"')
        self._name = name
        private = tempfile.mkdtemp(prefix="minicaffe-")
        handles: list[Any] = []
        weakref.finalize(self, _discard, handles, private, os.getpid())
        with self._explained():
            for file in folder.iterdir():
                if file.suffix in (".ldb", ".sst"):
                    Path(private, file.name).symlink_to(file)
                elif file.suffix == ".log" or file.name.startswith(("CURRENT", "MANIFEST")):
                    shutil.copyfile(file, Path(private, file.name))
            handles.append(self._plyvel.DB(private, max_open_files=100))
        self._handle = handles[0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._plyvel.Error as error:
            raise FormatError(f'Cannot read the LevelDB "{self._name}": {error}') from error

    @contextmanager
    def reading(self) -> Iterator[Access]:
        with self._explained():
            yield (lambda k: self._handle.iterator(start=k, include_value=False)), self._handle.get

    def count(self) -> int:
        with self.reading() as (keys_from, _):
            return sum(1 for _ in keys_from(b""))

    @staticmethod
    def write(folder: Path, items: Items) -> None:
        plyvel = import_extra("plyvel", "leveldb", "Writing a LevelDB")
        try:
            with plyvel.DB(str(folder), create_if_missing=True) as handle:
                for key, value in items:
                    handle.put(key, value)
        except plyvel.Error as error:
            raise OSError(str(error)) from error


def _discard(handles: list[Any], private: str, owner: int) -> None:
    if os.getpid() == owner:
        for handle in handles:
            handle.close()
        shutil.rmtree(private, ignore_errors=True)


def _groups(items: Items) -> Iterator[list[tuple[bytes, bytes]]]:
    stream = iter(items)
    for first in stream:
        yield [first, *islice(stream, min(1000, _WRITE_BYTES // (len(first[1]) + 1)))]


def backend_of(path: Path) -> str | None:
    """Recognise "lmdb" and "leveldb" by their files."""
    if (path / "data.mdb").is_file() or (path.suffix in (".mdb", ".lmdb") and path.is_file()):
        return "lmdb"
    return "leveldb" if (path / "CURRENT").is_file() else None


def open_store(path: Path) -> Lmdb | LevelDb:
    with files.reading(path, "database"):
        if not path.exists():
            raise FileError(f'The database "{path}" does not exist.')
        backend, place = backend_of(path), path.absolute()
        if backend is None:
            raise FormatError(
                f'"{path}" is neither an LMDB, a folder with data.mdb, nor a LevelDB, a folder '
                "with CURRENT. For HDF5 use an HDF5Data layer, and for an image list ImageData."
            )
        if backend == "leveldb":
            return LevelDb(place, str(path))
        return Lmdb(place if place.is_file() else place / "data.mdb", str(path))
