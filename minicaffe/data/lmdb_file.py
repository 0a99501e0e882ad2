"""LMDB files. The lmdb package writes them, and they are read here.

The package will not open a file that the process has open already, as a script that has just
written its data set does. It also maps the file, so a damaged page ends the process.
"""

import os
import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from minicaffe import files
from minicaffe.errors import FormatError
from minicaffe.schema.stamps import Stamps

Items = Iterable[tuple[bytes, bytes]]

_MAGIC = struct.pack("<I", 0xBEEFC0DE)
_HEADER_BYTES = {1: 16, 3: 24}  # of a page, by format: that of LMDB 0.9, and of 1.0
_META = struct.Struct("<I 16x I44x 6xH24xQQ 8xQ")  # what follows the magic number, as _Meta
_NODE = struct.Struct("<IHH")  # a value's size, flags, and the key's size
_BRANCH, _LEAF = 1, 2
_ELSEWHERE = 1  # a node's flag: the value is on pages of its own
_WRITE_BYTES = 2**25  # in one transaction


class _Meta(NamedTuple):
    version: int
    page_bytes: int
    depth: int
    entries: int
    root: int
    transaction: int


class Lmdb:
    """The main B+ tree of a 64-bit, little-endian file, which is open only during a read."""

    def __init__(self, file: Path, name: str) -> None:
        self._file, self._name = file, name
        self._stamps = Stamps()
        self._firsts = array("q", [0])  # the index of the first record of each leaf seen so far
        with self._opened() as stream:
            self._meta = _read_meta(stream)
            self._header = _HEADER_BYTES[self._meta.version]
            self._size = os.fstat(stream.fileno()).st_size
            self._leaves = np.array([self._meta.root] if self._meta.entries else [], np.uint64)
            for _ in range(self._meta.depth - 1):
                self._leaves = np.fromiter(self._children(stream, self._leaves), np.uint64)

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        with files.reading(self._name, "LMDB"), self._stamps.opened(self._file, 2**16) as stream:
            try:
                yield stream
            except (ValueError, struct.error) as error:
                reason = error if isinstance(error, ValueError) else "it is damaged"
                raise FormatError(f'Cannot read the LMDB "{self._name}": {reason}.') from error

    def _read(self, stream: BinaryIO, page: int, skip: int, length: int) -> bytes:
        start = page * self._meta.page_bytes + skip
        if start + length > self._size:
            raise ValueError("it is cut short or damaged")
        stream.seek(start)
        return stream.read(length)

    def _page(self, stream: BinaryIO, number: int, kind: int) -> tuple[bytes, tuple[int, ...]]:
        """A page and the offsets of its nodes. Format 3 counts them from the header's end."""
        page, header = self._read(stream, number, 0, self._meta.page_bytes), self._header
        base = header if self._meta.version > 1 else 0
        flags, end = struct.unpack_from("<HH", page, header - 6)
        if flags & 15 != kind or int.from_bytes(page[:8], "little") != number:
            raise ValueError("it is damaged")
        offsets = struct.unpack_from(f"<{(end + base - header) // 2}H", page, header)
        return page[base:], offsets

    def _children(self, stream: BinaryIO, branches: np.ndarray) -> Iterator[int]:
        left = self._size // self._meta.page_bytes
        for number in branches.tolist():
            page, offsets = self._page(stream, number, _BRANCH)
            left -= len(offsets)
            if left < 0:
                raise ValueError("it is cut short or damaged")
            yield from (int.from_bytes(page[at : at + 6], "little") for at in offsets)

    def count(self) -> int:
        return self._meta.entries

    def scan(self, index: int, count: int, step: int) -> tuple[list[bytes], list[bytes]]:
        """The keys and values of records index, index + step, ...: `count`, or up to the end."""
        keys: list[bytes] = []
        values: list[bytes] = []
        leaf = bisect_right(self._firsts, index) - 1
        first = self._firsts[leaf]
        with self._opened() as stream:
            if _read_meta(stream) != self._meta:
                raise ValueError("it was changed while a net was reading it")
            while len(keys) < count and leaf < len(self._leaves):
                if leaf == len(self._firsts):
                    self._firsts.append(first)
                page, offsets = self._page(stream, self._leaves.item(leaf), _LEAF)
                for at in offsets[index + len(keys) * step - first :: step][: count - len(keys)]:
                    size, flags, key_size = _NODE.unpack_from(page, at)
                    start = at + 8 + key_size
                    keys.append(page[at + 8 : start])
                    start += key_size & 1 if self._meta.version > 1 else 0
                    if flags == _ELSEWHERE:
                        (number,) = struct.unpack_from("<Q", page, start)
                        values.append(self._read(stream, number, self._header, size))
                    elif flags or start + size > len(page):
                        raise ValueError("it is damaged, or holds databases instead of records")
                    else:
                        values.append(page[start : start + size])
                leaf, first = leaf + 1, first + len(offsets)
            if leaf == len(self._leaves) and first != self._meta.entries:
                raise ValueError("it is damaged")
        return keys, values

    def pick(self, indices: list[int]) -> tuple[list[bytes], list[bytes]]:
        """The keys and values of those records, each of which is below `count`."""
        found = [self.scan(index, 1, 1) for index in indices]
        return [keys[0] for keys, _ in found], [values[0] for _, values in found]

    @staticmethod
    def write(folder: Path, items: Items) -> None:
        """Make a database of items whose keys ascend."""
        import lmdb

        # Version 3 of the package can write a newer format than Caffe reads.
        is_recent = int(lmdb.__version__.split(".")[0]) >= 3
        create = partial(lmdb.open, lib_version=0) if is_recent else lmdb.open
        stream = iter(items)
        try:
            with create(str(folder), lock=False, sync=False) as environment:
                for first in stream:
                    group = [first, *islice(stream, min(1000, _WRITE_BYTES // (len(first[1]) + 1)))]
                    used = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
                    more = sum(4 * (len(key) + len(value)) + 64 for key, value in group)
                    environment.set_mapsize(((used + more) // 2**24 + 2) * 2**24)
                    with environment.begin(write=True) as transaction:
                        transaction.cursor().putmulti(group, append=True)
        except lmdb.Error as error:
            raise OSError(str(error)) from error


def is_lmdb_file(path: Path) -> bool:
    with files.reading(path, "database"), open(path, "rb") as stream:
        start = stream.read(32)
    return any(start.startswith(_MAGIC, at) for at in _HEADER_BYTES.values())


def _read_meta(stream: BinaryIO) -> _Meta:
    """The newer of the two descriptions on the first two pages."""
    found: list[_Meta] = []
    for _ in range(2):
        stream.seek(found[0].page_bytes if found else 0)
        page = stream.read(256)
        at = page.find(_MAGIC)
        meta = _Meta(*_META.unpack_from(page, at + 4)) if at > 0 else None
        if not meta or _HEADER_BYTES.get(meta.version) != at:
            raise ValueError("it is damaged, or is not an LMDB from a 64-bit machine")
        if not 256 <= meta.page_bytes <= 2**16 or meta.depth > 32:
            raise ValueError("it is damaged")
        found.append(meta)
    return max(found, key=lambda meta: meta.transaction)
