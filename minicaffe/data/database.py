"""The records of a database in key order, for any position in an endless series of epochs."""

from functools import cached_property
from pathlib import Path

from minicaffe.data.datums import Datums
from minicaffe.data.stores import open_store
from minicaffe.errors import DataError

_BLOCK_BYTES = 2**22  # Small records are read this much at a time,
_BLOCK_RECORDS = 4096  # or this many.


class Database:
    _keys: list[bytes]
    _values: list[bytes]

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._store = open_store(path)
        self._period = 0  # the number of records, once the end has been seen
        self.reset()
        self._keys, self._values = self._store.scan(0, 1, 1)
        if not self._keys:
            raise DataError(f'The database "{path}" has no records.')
        self.record_bytes = len(self._values[0])

    def reset(self) -> None:
        """Forget the block in memory."""
        self._first, self._step = 0, 1  # of the block in memory
        self._keys, self._values = [], []

    @cached_property
    def count(self) -> int:
        """A LevelDB must be read through to learn this, so it is put off until needed."""
        return self._store.count()

    def take(self, position: int, count: int, step: int = 1) -> Datums:
        """`count` records, `step` apart."""
        keys: list[bytes] = []
        values: list[bytes] = []
        while missing := count - len(keys):
            index = position + len(keys) * step
            index = index % self._period if self._period else index
            at, between = divmod(index - self._first, step)
            if between or step != self._step or not 0 <= at < len(self._keys):
                block = min(_BLOCK_RECORDS, _BLOCK_BYTES // (self.record_bytes + 1))
                self._keys, self._values = self._store.scan(index, max(missing, block), step)
                self._first, self._step, at = index, step, 0
            if not self._keys:
                if self._period:
                    raise DataError(f'The database "{self.name}" is damaged, or has changed.')
                self._period = self.count or 1
            keys += self._keys[at : at + missing]
            values += self._values[at : at + missing]
        name = self.name
        return Datums(values, lambda n: f'"{name}", key "{keys[n].decode(errors="replace")}"')
