"""Batches of a table's rows, for any position in an endless series of epochs."""

import numpy as np

from minicaffe.data.arrays import Table
from minicaffe.data.prefetch import Prefetcher

Arrays = list[np.ndarray]

HELD_BYTES = 2**29  # A table of up to this size as float32 stays in memory.
WINDOW_BYTES = 2**26  # A larger one passes through windows of this size.
_RUNS = 256  # A shuffled window is drawn from this many places in the table.


class Rows:
    """An epoch is a series of windows, each a few runs of consecutive rows. A small table is
    one window, read once. With a seed, each epoch deals out the runs anew and shuffles the rows
    within each window. Positions count rows from the start of the first epoch.
    """

    def __init__(self, table: Table, count: int, step: int, room: int) -> None:
        self._count, self._step = count, step
        size = table.count * table.row_bytes
        # Narrow types grow as float32, and must not grow much beyond twice their stored size.
        held = size <= min(HELD_BYTES, room // 4, 2 * table.stored_bytes + 2 * WINDOW_BYTES)
        held = held or table.is_held
        # A held table repeats its first rows at its end, so that even a wrapping batch is a view.
        self._overhang = count - 1 if held else 0
        self._reader = _WindowReader(table, held, self._overhang)
        self._windows = Prefetcher(self._reader.read, 1, 0 if held else 1)
        self._batch: Arrays = []
        self.shuffle(None)

    def shuffle(self, seed: int | None) -> None:
        self._windows.clear()
        self._reader.seed = seed
        self._start = self._stop = 0

    def take(self, position: int) -> Arrays:
        """`count` rows, `step` apart. They are views where possible, valid until the next call."""
        if not self._start <= position < self._stop:
            self._move_to(position)
        at, count, step = position - self._start, self._count, self._step
        if self._order is None and step == 1 and position + count <= self._stop + self._overhang:
            return [array[at : at + count] for array in self._arrays]
        self._batch = self._batch or self._reader.table.allocate(count)
        filled = 0
        while True:
            rows = np.arange(at, min(at + (count - filled) * step, self._stop - self._start), step)
            rows = rows if self._order is None else self._order[rows]
            for array, out in zip(self._arrays, self._batch, strict=True):
                array.take(rows, 0, out[filled : filled + len(rows)], "clip")
            filled += len(rows)
            if filled == count:
                return self._batch
            self._move_to(position + filled * step)
            at = position + filled * step - self._start

    def _move_to(self, position: int) -> None:
        reader = self._reader
        epoch, row = divmod(position, reader.table.count)
        window = row // reader.window_rows
        self._start = self._stop = 0  # In case the reading fails.
        self._arrays, self._order = self._windows.get(epoch * reader.windows + window)
        self._start = position - row % reader.window_rows
        self._stop = self._start + reader.length(window)


LoadedRows = tuple[Arrays, np.ndarray | None]  # a window's rows, and the order to take them in


class _WindowReader:
    def __init__(self, table: Table, held: bool, overhang: int) -> None:
        self.table = table
        self.seed: int | None = None
        self._random = np.random.RandomState(0)  # NumPy promises never to change its numbers.
        wanted = max(1, WINDOW_BYTES // table.row_bytes)
        run_rows = min(wanted, max(wanted // _RUNS, table.chunk_rows()))
        self.run_rows = table.count if held else run_rows
        self.window_rows = table.count if held else wanted - wanted % self.run_rows
        self.windows = -(-table.count // self.window_rows)
        self._held = table.held(overhang) if held else []

    def length(self, window: int) -> int:
        return min(self.window_rows, self.table.count - window * self.window_rows)

    def read(self, key: int, spare: LoadedRows | None) -> LoadedRows:
        epoch, window = divmod(key, self.windows)
        length = self.length(window)
        order = None if self.seed is None else self._permutation(length, epoch, window + 1)
        if self._held:
            return self._held, order
        arrays = spare[0] if spare else self.table.allocate(self.window_rows)
        first = window * self.window_rows
        runs = [(first, first + length)] if self.seed is None else self._dealt(epoch, window)
        self.table.read(runs, arrays)
        return arrays, order

    def _dealt(self, epoch: int, window: int) -> list[tuple[int, int]]:
        """A window's runs. The short one at the table's end stays last, so windows stay full."""
        count, size = self.table.count, self.run_rows
        runs = np.append(self._permutation(count // size, epoch, 0), count // size)
        each = self.window_rows // size
        starts = np.sort(runs[window * each : (window + 1) * each]) * size
        return [(start, min(start + size, count)) for start in starts.tolist()]

    def _permutation(self, count: int, epoch: int, part: int) -> np.ndarray:
        self._random.seed([self.seed or 0, epoch % 2**32, part])
        return self._random.permutation(count)
