"""The records of a database in key order or shuffled, for any position in endless epochs."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from minicaffe.data.datums import Datums
from minicaffe.data.stores import open_store
from minicaffe.data.streams import Order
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

    def reset(self, seed: int | None = None) -> None:
        """Forget the block in memory. With a seed, each epoch from now on has its own order."""
        self._order = None if seed is None else Order(self.count, seed)
        self._first, self._step = 0, 1  # of the block in memory
        self._keys, self._values = [], []

    @cached_property
    def count(self) -> int:
        """A LevelDB must be read through to learn this, so it is put off until needed."""
        return self._store.count()

    def take(self, position: int, count: int, step: int = 1) -> Datums:
        """`count` records, `step` apart."""
        return Datums(*self.read(position, count, step))

    def read(
        self, position: int, count: int, step: int = 1
    ) -> tuple[list[bytes], Callable[[int], str]]:
        """Those records unparsed, and what names each in errors."""
        if self._order:
            indices = self._order.take(position, (count - 1) * step + 1)[::step]
            keys, values = self._store.pick(indices.tolist())
        else:
            keys, values = self._in_key_order(position, count, step)
        name = self.name
        return values, lambda n: f'"{name}", key "{keys[n].decode(errors="replace")}"'

    def _in_key_order(
        self, position: int, count: int, step: int
    ) -> tuple[list[bytes], list[bytes]]:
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
        return keys, values
