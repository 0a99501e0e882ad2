"""Arrays in HDF5, .npz and .npy files, and several of them as one table of float32 rows."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING

import numpy as np

from minicaffe import files
from minicaffe.data.lists import read_file_list
from minicaffe.errors import (
    DataError,
    FormatError,
    LimitError,
    MinicaffeError,
    format_shape,
    suggest,
)
from minicaffe.machine import memory_limit
from minicaffe.system import aligned_zeros

if TYPE_CHECKING:
    import h5py

_PIECE_BYTES = 2**24  # read at a time, so that converting takes little memory
_DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError, OverflowError)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, TokenError)


def array_file_kind(path: files.PathLike) -> str | None:
    """Recognise "npy", "npz" and "hdf5" by content. Anything else is None."""
    with files.reading(path, "data file"), open(path, "rb") as file:
        start = file.read(2056)
    if start.startswith(b"PK\x03\x04"):
        return "npz"
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    # MATLAB puts a header of its own in front.
    is_hdf5 = any(start.startswith(b"\x89HDF", offset) for offset in (0, 512, 1024, 2048))
    return "hdf5" if is_hdf5 else None


class _Npz:
    """An .npz file's arrays: mapped where they are stored plainly, and otherwise unpacked once."""

    def __init__(self, path: files.PathLike) -> None:
        self._path = path
        with zipfile.ZipFile(path) as archive:
            self._members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
        self._unpacked: dict[str, np.ndarray] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self._unpacked:
            return self._unpacked[name]
        member, npy = self._members[name], np.lib.format
        with zipfile.ZipFile(self._path) as archive, archive.open(member) as stream:
            old = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(stream)
            size, header = prod(shape) * dtype.itemsize, stream.tell()
            if dtype.hasobject:
                raise ValueError(f'"{name}" holds pickled objects, which are never loaded')
            if header + size != member.file_size:
                raise ValueError(f'"{name}" is not as long as its shape says')
            if member.compress_type != zipfile.ZIP_STORED or not size:
                if size > memory_limit() // 2:
                    raise LimitError(
                        f'"{name}" in "{self._path}" unpacks to {size / 1e9:.3g} GB. Save it with '
                        "numpy.savez or as HDF5, which are read piece by piece."
                    )
                stream.seek(0)
                self._unpacked[name] = npy.read_array(stream, allow_pickle=False)
                return self._unpacked[name]
        # A member's own header has 30 bytes, which end in the lengths of two further fields.
        lengths = np.fromfile(self._path, "<u2", 2, offset=member.header_offset + 26)
        offset = member.header_offset + 30 + int(lengths.sum()) + header
        return np.memmap(self._path, dtype, "r", offset, shape, "F" if fortran else "C")


class ArrayFile:
    """A file of any of the three kinds. It is open only while it is being read.

    The one array of an .npy file goes by the name `unnamed`. Without that, such a file is refused.
    """

    def __init__(self, path: files.PathLike, unnamed: str | None = None) -> None:
        self.path = Path(path).absolute()  # The working directory may change during a run.
        self.name = str(path)
        self._kind = array_file_kind(path)
        self._unnamed = unnamed or ""
        self._npz: _Npz | None = None
        if self._kind is None:
            raise FormatError(
                f'"{path}" is not a file of arrays; write one with h5py or numpy.savez.'
            )
        if self._kind == "npy" and unnamed is None:
            raise FormatError(
                f'"{path}" holds one unnamed array; save named ones with numpy.savez.'
            )

    @contextmanager
    def opened(self) -> Iterator["dict[str, np.ndarray] | _Npz | h5py.File"]:
        """A mapping from names to things that can be sliced like arrays."""
        try:
            if self._kind == "npy":
                yield {self._unnamed: np.lib.format.open_memmap(self.path, "r")}
            elif self._kind == "npz":
                self._npz = self._npz or _Npz(self.path)
                yield self._npz
            else:
                import h5py

                # With a file object, it does not matter how else this process has the file open.
                with open(self.path, "rb") as stream, h5py.File(stream, "r") as file:
                    yield file
        except MinicaffeError:
            raise
        except (*_DAMAGE, *_ZIP_DAMAGE) as error:
            raise FormatError(f'Cannot read the data file "{self.name}": {error}.') from error

    def names(self) -> list[str]:
        with self.opened() as arrays:
            return list(map(str, arrays))

    def read(self, name: str) -> np.ndarray:
        """One whole array of real numbers. If NumPy stored it plainly, it is mapped, not read."""
        with self.opened() as arrays:
            array = np.asarray(arrays[name])
        if array.dtype.kind not in "biuf":
            subject = f'"{self.name}"' if self._kind == "npy" else f'"{name}" in "{self.name}"'
            raise DataError(f"{subject} must be an array of real numbers.")
        return array

    def describe(self, names: Sequence[str]) -> list[tuple[tuple[int, ...], np.dtype]]:
        """The shape and type of each named array, which must hold rows of numbers."""
        found = []
        with self.opened() as arrays:
            for name in names:
                if name not in arrays:
                    known = list(map(str, arrays))
                    raise DataError(
                        f'"{self.name}" has no array "{name}"{suggest(name, known)}. Arrays must '
                        f"be named after the tops; it has {', '.join(known[:20]) or 'none'}."
                    )
                array = arrays[name]
                if not getattr(array, "shape", None) or array.dtype.kind not in "biuf":
                    raise DataError(f'"{name}" in "{self.name}" must be an array of real numbers.')
                found.append((array.shape, array.dtype))
        return found


class Table:
    """The rows of some named arrays, through one file or all the files of a list."""

    def __init__(self, source: Path, names: Sequence[str], folder: Path | None = None) -> None:
        paths: Sequence[files.PathLike] = (
            [source] if array_file_kind(source) else read_file_list(source, folder)
        )
        self.files = [ArrayFile(path) for path in paths]
        self.names = list(names)
        self.shapes: list[tuple[int, ...]] = []
        """Of one row of each array."""
        self.stored_bytes = 0
        self.starts = np.cumsum([0, *map(self._check, self.files)])
        self.count = int(self.starts[-1])
        self.row_bytes = 4 * sum(map(prod, self.shapes))
        if not self.count or not all(map(prod, self.shapes)):
            raise DataError(f'The arrays in "{source}" are empty.')

    def _check(self, file: ArrayFile) -> int:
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
        with self.files[0].opened() as arrays:
            array = arrays[name]
            return 1 if isinstance(array, np.ndarray) or not array.compression else array.chunks[0]

    def allocate(self, rows: int) -> list[np.ndarray]:
        shapes = [(rows, *shape) for shape in self.shapes]
        return [aligned_zeros(prod(shape), np.dtype("f4")).reshape(shape) for shape in shapes]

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
            with self.files[index].opened() as arrays, np.errstate(over="ignore"):
                for name, target in zip(self.names, out, strict=True):
                    array = arrays[name]
                    for row, at, rows in wanted:
                        values = array[row : row + rows]
                        target[at : at + rows] = values.reshape(rows, *target.shape[1:])
