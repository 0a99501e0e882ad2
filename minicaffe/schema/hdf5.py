"""What the HDF5 forms of weights and solver state share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minicaffe import files
from minicaffe.errors import MinicaffeError
from minicaffe.schema import wire
from minicaffe.schema.blobs import as_float32, check_shape
from minicaffe.schema.limits import MAX_FIELDS

_MOST_COMPRESSION = 2000  # Deflate reaches about 1030 to 1 on zeros.


@contextmanager
def opened(path: files.PathLike) -> Iterator[Any]:
    import h5py

    with wire.decoding(path):
        try:
            with h5py.File(path, "r", locking=False) as file:
                yield file
        except MinicaffeError:
            raise
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
            raise wire.DamageError(str(error)) from error


@contextmanager
def created(path: files.PathLike) -> Iterator[Any]:
    """Build the file in memory and write it in one go: HDF5 can crash when a write fails."""
    import io

    import h5py

    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        yield file
    with files.atomic_path(path) as temporary:
        temporary.write_bytes(image.getbuffer())


def member(group: Any, name: str, kind: str) -> Any:
    """A "Group" or "Dataset" in a group. Links, which can lead to other files, are refused."""
    import h5py

    link = group.get(name, getlink=True)
    if not isinstance(link, h5py.HardLink) or not isinstance(group[name], getattr(h5py, kind)):
        raise wire.DamageError(f'"{group.name}" does not hold a {kind.lower()} "{name}"')
    return group[name]


def read_array(group: Any, name: str, dtype_kinds: str = "fiu") -> np.ndarray:
    dataset = member(group, name, "Dataset")
    if dataset.shape is None or dataset.dtype.kind not in dtype_kinds:
        raise wire.DamageError(f'"{dataset.name}" holds the wrong type of value')
    check_shape(dataset.shape)
    stored = min(dataset.id.get_storage_size(), group.file.id.get_filesize())
    if dataset.external or dataset.is_virtual or dataset.nbytes > stored * _MOST_COMPRESSION:
        raise wire.DamageError(f'the values of "{dataset.name}" are not in the file')
    return np.asarray(dataset[()])


def read_numbered(group: Any) -> dict[int, np.ndarray]:
    """Read the datasets "0", "1", ... of a group as float32, in order."""
    if len(group) > MAX_FIELDS or not all(isinstance(n, str) and n.isdecimal() for n in group):
        raise wire.DamageError(f'"{group.name}" must hold only datasets named 0, 1, ...')
    return {int(name): as_float32(read_array(group, name)) for name in sorted(group, key=int)}


def write_numbered(group: Any, arrays: list[np.ndarray]) -> None:
    for index, array in enumerate(arrays):
        group.create_dataset(str(index), data=array, dtype="<f4")
