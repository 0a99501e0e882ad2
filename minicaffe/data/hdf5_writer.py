"""Writing named arrays to HDF5, some rows at a time."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from minicaffe import files
from minicaffe.data.arrays import array_file_kind
from minicaffe.errors import DataError, FileError, format_shape
from minicaffe.schema.hdf5 import write_class_names

if TYPE_CHECKING:
    import h5py
    from _typeshed import ReadableBuffer

Rows = Mapping[str, np.ndarray]

_CHUNK_BYTES = 2**16
_WRITER = "minicaffe_layer"  # an attribute of a GrowingFile


class _QuietFile(io.FileIO):
    """Keeps a failed write to itself, because HDF5 can crash when it learns of one."""

    failure: OSError | None = None

    def write(self, data: "ReadableBuffer") -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.failure = error
        return size or 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def _appending(
    path: Path, new: bool, writer: str = "", class_names: Sequence[str] = ()
) -> Iterator[Callable[[Rows], None]]:
    import h5py

    def append(rows: Rows) -> None:
        for name, array in rows.items():
            _extend(file, name, array)
        stream.check()

    with _QuietFile(path, "w+" if new else "r+") as stream:
        with h5py.File(stream, "w" if new else "r+") as file:
            if writer:
                file.attrs[_WRITER] = np.bytes_(writer)
            write_class_names(file, class_names)
            yield append
        stream.check()


def _extend(file: "h5py.File", name: str, array: np.ndarray) -> None:
    shape = array.shape[1:]
    if not array.ndim or not prod(shape):
        raise DataError(f'"{name}" is {format_shape(array.shape)}, which has no rows of values')
    if name not in file:
        chunks = (max(1, _CHUNK_BYTES // (prod(shape) * array.itemsize)), *shape)
        file.create_dataset(name, (0, *shape), array.dtype, maxshape=(None, *shape), chunks=chunks)
    dataset = file[name]
    if dataset.shape[1:] != shape:
        raise DataError(
            f'the rows of "{name}" were {format_shape(dataset.shape[1:])}, and are now '
            f"{format_shape(shape)}; one file holds one shape"
        )
    start = len(dataset)
    dataset.resize(start + len(array), axis=0)
    dataset[start:] = array


def write_hdf5(
    path: files.PathLike,
    batches: Iterable[Rows],
    replace: bool = False,
    class_names: Sequence[str] = (),
) -> None:
    """Join batches of named arrays along their first axis. The file appears whole or not at all.

    `class_names` say what the numbers in "label" stand for.
    """
    with (
        files.atomic_path(path, replace=replace) as temporary,
        _appending(temporary, True, "", class_names) as add,
    ):
        for rows in batches:
            add(rows)


class GrowingFile:
    """An HDF5 file that is complete and closed between appends. The first replaces an earlier
    file of the same `writer`, but nothing else: its name comes from a model, not from the user."""

    def __init__(self, path: Path, writer: str) -> None:
        self._path, self._writer = path, writer
        self._started = False

    def append(self, rows: Rows) -> None:
        path = self._path
        if self._started and path.exists():
            try:
                with _appending(path, False) as add:
                    add(rows)
            except OSError as error:
                raise FileError(f'Cannot write "{path}": {error.strerror or error}.') from error
            return
        if os.path.isfile(path) and os.path.getsize(path):
            self._check_own()
        with files.atomic_path(path) as temporary, _appending(temporary, True, self._writer) as add:
            add(rows)
        self._started = True

    def _check_own(self) -> None:
        import h5py

        path = self._path
        if array_file_kind(path) != "hdf5":
            raise FileError(f'"{path}" exists and is not HDF5; choose another file_name.')
        with suppress(OSError), open(path, "rb") as stream, h5py.File(stream) as file:
            if np.array_equal(file.attrs.get(_WRITER), self._writer.encode()):
                return
        raise FileError(
            f'"{path}" exists, and this layer did not write it; move it, or change file_name.'
        )
