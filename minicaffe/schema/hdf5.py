"""What the HDF5 forms of weights and solver state share."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from minicaffe import files
from minicaffe.errors import MinicaffeError
from minicaffe.schema import wire
from minicaffe.schema.blobs import as_float32, check_shape
from minicaffe.schema.limits import MAX_BINARY_BYTES

if TYPE_CHECKING:
    import h5py

_MOST_COMPRESSION = 2000  # Deflate reaches about 1030 to 1, on zeros.


class Reader:
    """Reads only what is in the file itself, and no more bytes than the file could hold."""

    def __init__(self, root: "h5py.File") -> None:
        self.root = root
        self._room = min(MAX_BINARY_BYTES, root.id.get_filesize() * _MOST_COMPRESSION)

    def find(self, group: "h5py.Group", name: str, kind: str) -> "h5py.HLObject | None":
        """A "Group" or "Dataset", or None. Links, which can lead to other files, do not count."""
        import h5py

        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            return None
        return group[name] if isinstance(group[name], getattr(h5py, kind)) else None

    def member(self, group: "h5py.Group", name: str, kind: str) -> "h5py.HLObject":
        if (found := self.find(group, name, kind)) is None:
            raise wire.DamageError(f'"{group.name}" does not hold a {kind.lower()} "{name}"')
        return found

    def array(self, group: "h5py.Group", name: str, dtype_kinds: str = "fiu") -> np.ndarray:
        dataset = self.member(group, name, "Dataset")
        if dataset.shape is None or dataset.dtype.kind not in dtype_kinds:
            raise wire.DamageError(f'"{dataset.name}" holds the wrong type of value')
        check_shape(dataset.shape)
        self._room -= dataset.nbytes
        unwritten = dataset.size and not dataset.id.get_storage_size()
        if dataset.external or dataset.is_virtual or unwritten or self._room < 0:
            raise wire.DamageError(f'the values of "{dataset.name}" are not in the file')
        return np.asarray(dataset[()])

    def numbered(self, group: "h5py.Group") -> dict[int, np.ndarray]:
        """The datasets "0", "1", ... of a group as float32, in order."""
        if not all(isinstance(name, str) and name.isdecimal() for name in group):
            raise wire.DamageError(f'"{group.name}" must hold only datasets named 0, 1, ...')
        return {int(name): as_float32(self.array(group, name)) for name in sorted(group, key=int)}


@contextmanager
def opened(path: files.PathLike) -> Iterator[Reader]:
    import h5py

    with wire.decoding(path):
        try:
            with files.unchanged(path), h5py.File(path, "r") as file:
                yield Reader(file)
        except MinicaffeError:
            raise
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
            raise wire.DamageError(str(error)) from error


@contextmanager
def created(path: files.PathLike) -> Iterator["h5py.File"]:
    """Build the file in memory and write it in one go: HDF5 can crash when a write fails."""
    import h5py

    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        yield file
    with files.atomic_path(path) as temporary:
        temporary.write_bytes(image.getbuffer())


def write_numbered(group: "h5py.Group", arrays: Sequence[np.ndarray]) -> None:
    for index, array in enumerate(arrays):
        group.create_dataset(str(index), data=array, dtype="<f4")
