"""Arrays in HDF5, .npz and .npy files, and several of them as one table of float32 rows."""

import copy
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError

import numpy as np

from minicaffe import files
from minicaffe.data.lists import read_file_list
from minicaffe.data.numpy_files import Held, Plain, npy_array, npz_array, npz_names
from minicaffe.errors import DataError, FormatError, MinicaffeError, format_shape, suggest
from minicaffe.schema.hdf5 import read_class_names
from minicaffe.schema.hdf5_arrays import Datasets, Stored, Virtual
from minicaffe.schema.hdf5_links import Links
from minicaffe.schema.kinds import is_hdf5
from minicaffe.schema.stamps import Stamps
from minicaffe.system import aligned_zeros

Array = Plain | Held | Stored | Virtual

_PIECE_BYTES = 2**24  # read at a time, so that converting takes little memory
_OVERHANG = 256
_DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError, OverflowError)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, SyntaxError, TokenError)


def array_file_kind(path: files.PathLike) -> str | None:
    """Recognise "npy", "npz" and "hdf5" by content. Anything else is None."""
    with files.reading(path, "data file"), open(path, "rb") as file:
        start = file.read(6)
        if start.startswith(b"PK\x03\x04"):
            return "npz"
        if start.startswith(b"\x93NUMPY"):
            return "npy"
        return "hdf5" if is_hdf5(path) else None


class NamedArrays:
    """Arrays that are in memory, or are described and read on demand. `name` is for errors."""

    def __init__(self, name: str, arrays: dict[str, Array]) -> None:
        self.name, self._arrays = name, arrays
        self._stamps = Stamps()

    @contextmanager
    def reading(self) -> Iterator[Links]:
        """What an array's `read` needs. Its values can be trusted once the block has ended."""
        try:
            with Links(self._stamps) as links:
                yield links
        except MinicaffeError:
            raise
        except (*_DAMAGE, *_ZIP_DAMAGE) as error:
            raise FormatError(f'Cannot read the data file "{self.name}": {error}.') from error

    def names(self) -> list[str]:
        return list(self._arrays)

    def array(self, name: str) -> Array:
        return self._arrays[name]

    def _not_numbers(self, name: str) -> DataError:
        return DataError(f'"{name}" in "{self.name}" must be an array of real numbers.')

    def read(self, name: str) -> np.ndarray:
        """One whole array."""
        array = self.array(name)
        with self.reading() as links:
            return array.read(slice(None), links).reshape(array.shape)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        """Each row of an array in turn, however large the array is."""
        array = self.array(name)
        piece = max(1, _PIECE_BYTES // max(1, prod(array.shape[1:]) * array.dtype.itemsize))
        for start in range(0, array.shape[0], piece):
            with self.reading() as links:
                values = array.read(slice(start, start + piece), links)
            yield from values

    def describe(self, names: Sequence[str]) -> list[tuple[tuple[int, ...], np.dtype]]:
        """The shape and type of each named array, which must hold rows of numbers."""
        for name in names:
            if not self.array(name).shape:
                raise self._not_numbers(name)
        return [(array.shape, array.dtype) for array in map(self.array, names)]


class ArrayFile(NamedArrays):
    """A file of any of the three kinds. It is open only while it is being read, and a read fails
    if the file, or one that it draws on, has changed since the first.

    The one array of an .npy file goes by the name `unnamed`. Without that, such a file is refused.
    """

    def __init__(self, path: files.PathLike, unnamed: str | None = None) -> None:
        self.path = Path(path).absolute()  # The working directory may change during a run.
        super().__init__(str(path), {})
        self._kind = array_file_kind(path)
        self._unnamed = unnamed or ""
        self.is_npy = self._kind == "npy"
        if self._kind is None:
            raise FormatError(
                f'"{path}" is not a file of arrays; write one with h5py or numpy.savez.'
            )
        if self._kind == "npy" and unnamed is None:
            raise FormatError(
                f'"{path}" holds one unnamed array; save named ones with numpy.savez.'
            )

    def names(self) -> list[str]:
        with self.reading() as links:
            if self._kind == "hdf5":
                return list(map(str, links.root(self.path).item))
            return npz_names(self.path, self._stamps) if self._kind == "npz" else [self._unnamed]

    def array(self, name: str) -> Array:
        """An array of real numbers, which is described and not yet read."""
        if name not in self._arrays:
            with self.reading() as links:
                found = self._find(name, links)
            if found is None:
                known = self.names()
                raise DataError(
                    f'"{self.name}" has no array "{name}"{suggest(name, known)}. Arrays must '
                    f"be named after the tops; it has {', '.join(known[:20]) or 'none'}."
                )
            if found.dtype.kind not in "biuf":
                raise self._not_numbers(name)
            self._arrays[name] = found
        return self._arrays[name]

    def strings(self, name: str) -> np.ndarray | None:
        """An array of text, whole. Any other is None."""
        with self.reading() as links:
            found = self._find(name, links)
            if found is None or found.dtype.kind not in "USO":
                return None
            return found.read(slice(None), links)

    def class_names(self) -> list[str]:
        """What the numbers in "label" stand for, if an HDF5 file says so."""
        if self._kind != "hdf5":
            return []
        with self.reading() as links:
            return read_class_names(links.root(self.path).item)

    def _find(self, name: str, links: Links) -> Array | None:
        if self._kind == "npy":
            return npy_array(self.path, self._stamps) if name == self._unnamed else None
        if self._kind == "npz":
            return npz_array(self.path, self._stamps, name)
        import h5py

        if (place := links.find(links.root(self.path), name)) is None:
            return None
        if not isinstance(place.item, h5py.Dataset):
            raise self._not_numbers(name)
        return Datasets(self._stamps).describe(place)

    def _not_numbers(self, name: str) -> DataError:
        subject = f'"{self.name}"' if self._kind == "npy" else f'"{name}" in "{self.name}"'
        return DataError(f"{subject} must be an array of real numbers.")


class Table:
    """The rows of some named arrays, through one file or all the files of a list."""

    def __init__(
        self, source: Path | NamedArrays, names: Sequence[str], folder: Path | None = None
    ) -> None:
        self.files: list[NamedArrays]
        if isinstance(source, NamedArrays):
            self.files = [source]
        elif array_file_kind(source):
            self.files = [ArrayFile(source)]
        else:
            self.files = [ArrayFile(path) for path in read_file_list(source, folder)]
        self._held: list[np.ndarray] = []
        self.names = list(names)
        self.shapes: list[tuple[int, ...]] = []
        """Of one row of each array."""
        self.stored_bytes = 0
        self.starts = np.cumsum([0, *map(self._check, self.files)])
        self.count = int(self.starts[-1])
        self.row_bytes = 4 * sum(map(prod, self.shapes))
        if not self.count or not all(map(prod, self.shapes)):
            raise DataError(f'The arrays in "{self.files[0].name}" are empty.')

    def _check(self, file: NamedArrays) -> int:
        found = file.describe(self.names)
        self.shapes = self.shapes or [shape[1:] for shape, _ in found]
        rows = found[0][0][0]
        for name, (shape, dtype), expected in zip(self.names, found, self.shapes, strict=True):
            if shape[0] != rows:
                raise DataError(
                    f'In "{file.name}", "{self.names[0]}" has {rows} rows and "{name}" has '
                    f"{shape[0]}. Every array needs one row for each sample, along its first axis."
                )
            if [n for n in shape[1:] if n != 1] != [n for n in expected if n != 1]:
                raise DataError(
                    f'The rows of "{name}" are {format_shape(shape[1:])} in "{file.name}" and '
                    f'{format_shape(expected)} in "{self.files[0].name}". They must agree.'
                )
            self.stored_bytes += prod(shape) * dtype.itemsize
        return rows

    def chunk_rows(self) -> int:
        """How many rows of the widest array the first file compresses together."""
        _, name = max(zip(map(prod, self.shapes), self.names, strict=True))
        return self.files[0].array(name).chunk_rows

    def allocate(self, rows: int) -> list[np.ndarray]:
        shapes = [(rows, *shape) for shape in self.shapes]
        return [aligned_zeros(prod(shape), np.dtype("f4")).reshape(shape) for shape in shapes]

    def of(self, names: Sequence[str]) -> "Table":
        """Some of the arrays."""
        table = copy.copy(self)
        table.names, table._held = list(names), []
        table.shapes = [self.shapes[self.names.index(name)] for name in names]
        table.row_bytes = 4 * sum(map(prod, table.shapes))
        return table

    @property
    def is_held(self) -> bool:
        return bool(self._held)

    def held(self, overhang: int) -> list[np.ndarray]:
        """Every row in memory, read-only, and then at least `overhang` more from the start."""
        if not self._held or len(self._held[0]) < self.count + overhang:
            arrays = self.allocate(self.count + overhang)
            self.read([(0, self.count)], arrays)
            self._hold(arrays)
        return self._held

    def _hold(self, arrays: list[np.ndarray]) -> None:
        for array in arrays:
            array[self.count :] = array[np.arange(len(array) - self.count) % self.count]
            for shared in (array, array.base):  # A GPU may keep what can never change.
                shared.flags.writeable = False  # type: ignore[union-attr]
        self._held = arrays

    def subset(self, rows: np.ndarray) -> "Table":
        """Those rows, held with enough overhang for most batches."""
        arrays = self.allocate(len(rows) + min(len(rows), _OVERHANG))
        own: dict[str, Array] = {}
        for name, whole, part in zip(self.names, self.held(0), arrays, strict=True):
            own[name] = Held(whole.take(rows, 0, part[: len(rows)], "clip"))
        table = Table(NamedArrays(self.files[0].name, own), self.names)
        table._hold(arrays)
        return table

    def read(self, runs: Sequence[tuple[int, int]], out: list[np.ndarray]) -> None:
        """Copy runs of rows, given as ascending (start, stop), to the beginning of `out`."""
        piece = max(1, _PIECE_BYTES // self.row_bytes)
        pieces: dict[int, list[tuple[int, int, int]]] = {}
        filled = 0
        for start, stop in runs:
            while start < stop:
                index = int(np.searchsorted(self.starts, start, "right")) - 1
                rows = min(stop, start + piece, int(self.starts[index + 1])) - start
                pieces.setdefault(index, []).append((start - int(self.starts[index]), filled, rows))
                start, filled = start + rows, filled + rows
        for index, wanted in pieces.items():
            with self.files[index].reading() as links, np.errstate(over="ignore"):
                for name, target in zip(self.names, out, strict=True):
                    array = self.files[index].array(name)
                    for row, at, rows in wanted:
                        values = array.read(slice(row, row + rows), links)
                        target[at : at + rows] = values.reshape(rows, *target.shape[1:])
