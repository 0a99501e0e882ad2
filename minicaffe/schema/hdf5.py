"""What the HDF5 forms of weights and solver state share."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from minicaffe import files
from minicaffe.errors import MinicaffeError
from minicaffe.schema import wire
from minicaffe.schema.blobs import as_float32, check_shape
from minicaffe.schema.hdf5_arrays import Datasets, Stored
from minicaffe.schema.hdf5_links import Links, Place
from minicaffe.schema.limits import MAX_BINARY_BYTES
from minicaffe.schema.stamps import Stamps

if TYPE_CHECKING:
    import h5py

_MOST_COMPRESSION = 2000  # Deflate reaches about 1030 to 1, on zeros.


class Reader:
    """Reads only values that HDF5 files hold, and no more bytes than those files could hold."""

    def __init__(self, path: files.PathLike, links: Links) -> None:
        self.root = links.root(Path(path).absolute())
        self._links = links
        self._datasets = Datasets(links.stamps, self._vet)
        self._bytes_read = 0

    def find(self, group: Place, name: str, kind: str) -> Place | None:
        """A "Group" or "Dataset", or None."""
        import h5py

        found = self._links.find(group, name)
        return found if found and isinstance(found.item, getattr(h5py, kind)) else None

    def member(self, group: Place, name: str, kind: str) -> Place:
        if (found := self.find(group, name, kind)) is None:
            raise wire.DamageError(f'"{group.item.name}" does not hold a {kind.lower()} "{name}"')
        return found

    def _vet(self, place: Place) -> None:
        """External storage could be the bytes of any file at all."""
        dataset = place.item
        if dataset.shape is None:
            raise wire.DamageError(f"{place} holds the wrong type of value")
        check_shape(dataset.shape)
        unwritten = dataset.size and not dataset.id.get_storage_size()
        if dataset.external or unwritten or dataset.nbytes > self._room():
            raise wire.DamageError(f"the values of {place} are not in that file")

    def _room(self) -> int:
        most = min(MAX_BINARY_BYTES, self._links.stamps.total_bytes() * _MOST_COMPRESSION)
        return most - self._bytes_read

    def array(self, group: Place, name: str, dtype_kinds: str = "fiu") -> np.ndarray:
        place = self.member(group, name, "Dataset")
        array = self._datasets.describe(place)
        if array.dtype.kind not in dtype_kinds:
            raise wire.DamageError(f"{place} holds the wrong type of value")
        check_shape(array.shape)
        self._bytes_read += prod(array.shape) * array.dtype.itemsize
        if self._room() < 0:
            raise wire.DamageError(f"the values of {place} are not in that file")
        if isinstance(array, Stored):
            return np.asarray(place.item[()])
        with Links(self._links.stamps) as sources:
            return array.read(slice(None), sources).reshape(array.shape)

    def numbered(self, group: Place) -> dict[int, np.ndarray]:
        """The datasets "0", "1", ... of a group as float32, in order."""
        names = list(group.item)
        if not all(isinstance(name, str) and name.isdecimal() for name in names):
            raise wire.DamageError(f'"{group.item.name}" must hold only datasets named 0, 1, ...')
        return {int(name): as_float32(self.array(group, name)) for name in sorted(names, key=int)}


@contextmanager
def opened(path: files.PathLike) -> Iterator[Reader]:
    with wire.decoding(path):
        try:
            with files.unchanged(path), Links(Stamps()) as links:
                yield Reader(path, links)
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


def read_class_names(root: "h5py.Group") -> list[str]:
    """The attribute class_name, which Caffe never looks at."""
    names = root.attrs.get("class_name")
    return names.split("\n") if isinstance(names, str) else []


def write_class_names(root: "h5py.Group", names: Sequence[str]) -> None:
    """An attribute holds at most 64 KiB, so the names go in as one text, which lies outside it."""
    if names:
        root.attrs["class_name"] = "\n".join(names)
