"""The two kinds of database, LMDB and LevelDB. Reading one never writes to its folder."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from minicaffe import files
from minicaffe.data.lmdb_file import Items, Lmdb, is_lmdb_file
from minicaffe.errors import FileError, FormatError, import_extra
from minicaffe.schema.stamps import Stamps

if TYPE_CHECKING:
    import plyvel

_CHECKED_TABLES = 128  # before and after each read


class LevelDb:
    """LevelDB locks and rewrites whatever it opens, so it is given a private folder of links."""

    def __init__(self, folder: Path, name: str) -> None:
        self._plyvel = import_extra("plyvel", "leveldb", f'The LevelDB "{name}"')
        self._name = name
        self._bookmark = (0, b"")  # a record's index and its key
        self._stamps = Stamps()
        self._tables: list[Path] = []  # those that are linked, and so can change
        self._turn = 0
        private = tempfile.mkdtemp(prefix="minicaffe-")
        handles: list[plyvel.DB] = []
        weakref.finalize(self, _discard, handles, private, os.getpid())
        with self._explained():
            numbers = {file: int(file.stem) for file in folder.iterdir() if file.stem.isdecimal()}
            # Opening replays the logs into new tables. One may take the number of a table that
            # a writer left unfinished, so only tables older than every log are safe to link.
            oldest = min((n for file, n in numbers.items() if file.suffix == ".log"), default=0)
            for file in folder.iterdir():
                if file.suffix in (".ldb", ".sst") and numbers.get(file, oldest) < oldest:
                    self._stamps.check(file)
                    self._tables.append(file)
                    _link(file, Path(private, file.name))
                elif file in numbers or file.name.startswith(("CURRENT", "MANIFEST")):
                    shutil.copyfile(file, Path(private, file.name))
            handles.append(self._plyvel.DB(private, max_open_files=100))
        self._handle = handles[0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        self._check_tables()
        try:
            yield
        except self._plyvel.Error as error:
            raise FormatError(f'Cannot read the LevelDB "{self._name}": {error}') from error
        finally:
            self._check_tables()

    def _check_tables(self) -> None:
        """Look at all of a few tables. Of many, look at an even spread that moves on each time."""
        step = len(self._tables) // _CHECKED_TABLES + 1
        self._turn += 1
        with files.reading(self._name, "LevelDB"):
            for file in self._tables[self._turn % step :: step]:
                self._stamps.check(file)

    def count(self) -> int:
        with self._explained():
            return sum(1 for _ in self._handle.iterator(include_value=False))

    def scan(self, index: int, count: int, step: int) -> tuple[list[bytes], list[bytes]]:
        """As `Lmdb.scan`."""
        marked, key = self._bookmark if self._bookmark[0] <= index else (0, b"")
        with self._explained(), self._handle.iterator(start=key, verify_checksums=True) as records:
            items = list(islice(records, index - marked, index - marked + count * step, step))
        if items:
            self._bookmark = (index + (len(items) - 1) * step, items[-1][0])
        return [key for key, _ in items], [value for _, value in items]

    @cached_property
    def _keys(self) -> list[bytes]:
        return list(self._handle.iterator(include_value=False))

    def pick(self, indices: list[int]) -> tuple[list[bytes], list[bytes]]:
        """As `Lmdb.pick`."""
        with self._explained():
            keys = [self._keys[index] for index in indices]
            return keys, [self._handle.get(key, verify_checksums=True) for key in keys]

    @staticmethod
    def write(folder: Path, items: Items) -> None:
        plyvel = import_extra("plyvel", "leveldb", "Writing a LevelDB")
        try:
            # Some builds of Caffe have a LevelDB that cannot decompress.
            with plyvel.DB(str(folder), create_if_missing=True, compression=None) as handle:
                for key, value in items:
                    handle.put(key, value)
        except plyvel.Error as error:
            raise OSError(str(error)) from error


def _link(file: Path, link: Path) -> None:
    """Windows keeps symbolic links for privileged users, and hard links stay on one drive."""
    for make in (os.symlink, os.link):
        with suppress(OSError):
            return make(file, link)
    shutil.copyfile(file, link)


def _discard(handles: "list[plyvel.DB]", private: str, owner: int) -> None:
    if os.getpid() == owner:
        for handle in handles:
            handle.close()
        shutil.rmtree(private, ignore_errors=True)


def backend_of(path: Path) -> str | None:
    """Recognise "lmdb" and "leveldb" by their files, and a one-file LMDB by its content."""
    if (path / "data.mdb").is_file() or (path.is_file() and is_lmdb_file(path)):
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
