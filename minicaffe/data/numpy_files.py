"""The arrays of .npy and .npz files. None is mapped, since a map ends the process when its file is
cut short."""

import io
import struct
import zipfile
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import IO, ClassVar

import numpy as np

from minicaffe.errors import LimitError
from minicaffe.machine import memory_limit
from minicaffe.schema.hdf5_links import Links
from minicaffe.schema.stamps import Stamps

_HEADER_BYTES = 2**14  # more than NumPy accepts


@dataclass
class Plain:
    """An array whose rows lie one after another in a file, from `offset`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    path: Path
    offset: int
    chunk_rows: ClassVar[int] = 1

    def read(self, rows: slice, links: Links) -> np.ndarray:
        """Consecutive rows. An array with no axes counts as one."""
        start, stop, _ = rows.indices(self.shape[0] if self.shape else 1)
        values = np.empty((stop - start, *self.shape[1:]), self.dtype)
        with links.stamps.opened(self.path) as stream:
            stream.seek(self.offset + start * prod(self.shape[1:]) * self.dtype.itemsize)
            if stream.readinto(values.reshape(-1).view(np.uint8).data) != values.nbytes:
                raise ValueError("it is cut short")
        return values


class Held:
    """An array that had to be read whole."""

    chunk_rows = 1

    def __init__(self, values: np.ndarray) -> None:
        self.shape, self.dtype = values.shape, values.dtype
        self._values = np.atleast_1d(values)

    def read(self, rows: slice, links: Links) -> np.ndarray:
        return self._values[rows]


def npy_array(path: Path, stamps: Stamps) -> Plain | Held:
    with stamps.opened(path) as stream:
        return _array(stream, path.stat().st_size, path, 0, "its array")


def npz_names(path: Path, stamps: Stamps) -> list[str]:
    with stamps.opened(path) as file, zipfile.ZipFile(file) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def npz_array(path: Path, stamps: Stamps, name: str) -> Plain | Held | None:
    with stamps.opened(path) as file, zipfile.ZipFile(file) as archive:
        member = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}.get(name)
        if member is None:
            return None
        with archive.open(member) as stream:
            # A member's own header has 30 bytes, which end in the lengths of two further fields.
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            is_plain = member.compress_type == zipfile.ZIP_STORED
            if is_plain and start + member.file_size > path.stat().st_size:
                raise ValueError("it is cut short")
            return _array(stream, member.file_size, path, start if is_plain else None, f'"{name}"')


def _array(
    stream: IO[bytes], length: int, path: Path, start: int | None, name: str
) -> Plain | Held:
    """`stream` has `length` bytes, which lie in the file from `start` unless they are packed."""
    npy = np.lib.format
    head = io.BytesIO(stream.read(_HEADER_BYTES))  # NumPy would allocate any length that it states.
    old = npy.read_magic(head) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(head)
    size, header = prod(shape) * dtype.itemsize, head.tell()
    if dtype.hasobject:
        raise ValueError(f"{name} holds pickled objects, which are never loaded")
    # Repeated saves to one open .npy file follow each other, and NumPy reads the first.
    too_long = header + size < length and start != 0
    if min(shape, default=0) < 0 or header + size > length or too_long:
        raise ValueError(f"{name} is not as long as its shape says")
    if start is not None and not fortran:
        return Plain(shape, dtype, path, start + header)
    if size > memory_limit() // 2:
        raise LimitError(
            f'In "{path}", {name} takes {size / 1e9:.3g} GB, and must be read whole because it is '
            "compressed or in Fortran order. Save numpy.ascontiguousarray(array) with numpy.savez "
            "or as HDF5, which are read piece by piece."
        )
    stream.seek(0)
    return Held(npy.read_array(stream, allow_pickle=False))
