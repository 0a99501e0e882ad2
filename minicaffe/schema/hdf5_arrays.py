"""HDF5 datasets as arrays whose rows are read on demand, wherever those are stored.

The HDF5 library serves fill values for any source of a virtual dataset that it fails to open,
even for want of a lock or a file handle. So virtual datasets are put together here.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minicaffe import files
from minicaffe.errors import FormatError, format_shape
from minicaffe.schema.hdf5_links import Links, Place, find_file
from minicaffe.schema.hdf5_selections import Axes, growing_axes, is_empty, pair
from minicaffe.schema.stamps import Stamps

if TYPE_CHECKING:
    from h5py.h5s import SpaceID

_MOST_NESTED = 16


@dataclass
class Stored:
    """An ordinary dataset. `raw_files` hold its values if it has external storage."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int  # how many rows are compressed together
    path: Path
    name: str
    raw_files: list[Path]

    def read(self, rows: slice, links: Links) -> np.ndarray:
        """A dataset with no axes counts as one row."""
        dataset = links.dataset(self.path, self.name)
        values = dataset[rows] if self.shape else np.reshape(dataset[()], 1)
        for path in self.raw_files:
            links.stamps.check(path)
        return np.asarray(values)


class _Part(NamedTuple):
    """The values that `taken` selects in `source` go, in order, to those that `given` selects."""

    source: "Stored | Virtual"
    taken: Axes
    given: Axes

    def copy(self, start: int, out: np.ndarray, links: Links) -> None:
        """Fill this part's share of `out`, which holds the rows from `start`."""
        first, last = np.searchsorted(self.given[0], [start, start + len(out)]).tolist()
        if first == last:
            return
        # The two selections may differ in shape, so the rows are matched by counting values.
        given_row, taken_row = (prod(map(len, axes[1:])) for axes in (self.given, self.taken))
        row, skip = divmod(first * given_row, taken_row)
        rows = self.taken[0][row : -(-last * given_row // taken_row)]
        step = int(np.gcd.reduce(np.diff(rows))) or 1
        values = self.source.read(slice(int(rows[0]), int(rows[-1]) + 1, step), links)
        values = values[_index([(rows - rows[0]) // step, *self.taken[1:]])].reshape(-1)
        given = [self.given[0][first:last] - start, *self.given[1:]]
        shape = tuple(map(len, given))
        out[_index(given)] = values[skip : skip + prod(shape)].reshape(shape)


def _index(axes: Axes) -> tuple[slice, ...] | tuple[np.ndarray, ...]:
    if all(axis[-1] - axis[0] + 1 == len(axis) for axis in axes):
        return tuple(slice(axis[0], axis[-1] + 1) for axis in axes)
    return np.ix_(*axes)


@dataclass
class Virtual:
    """A dataset made of parts of others. What its author left unmapped has the value `fill`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int
    path: Path
    name: str
    fill: float
    parts: list[_Part]
    spans: np.ndarray  # (parts, 2): the first and last row of each

    def read(self, rows: slice, links: Links) -> np.ndarray:
        start, stop, step = rows.indices(self.shape[0] if self.shape else 1)
        out = np.full((stop - start, *self.shape[1:]), self.fill, self.dtype)
        for index in np.flatnonzero((self.spans[:, 0] < stop) & (self.spans[:, 1] >= start)):
            self.parts[index].copy(start, out, links)
        return out[::step]


class Datasets:
    """Describes datasets, each once. `vet` sees every ordinary one, and may refuse it."""

    def __init__(self, stamps: Stamps, vet: Callable[[Place], None] = lambda place: None) -> None:
        self._stamps, self._vet = stamps, vet
        self._known: dict[tuple[Path, str], Stored | Virtual] = {}

    def describe(self, place: Place, depth: int = 0) -> Stored | Virtual:
        key = (place.path, place.item.name)
        if key not in self._known:
            is_virtual = place.item.is_virtual
            self._known[key] = self._virtual(place, depth) if is_virtual else self._stored(place)
        return self._known[key]

    def _stored(self, place: Place) -> Stored:
        self._vet(place)
        dataset, raw_files = place.item, []
        left = dataset.nbytes if dataset.external else 0
        for name, offset, size in dataset.external or ():
            if size := min(size, left):
                prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
                raw_files.append(Path(prefix, name).absolute())
                self._check_raw(raw_files[-1], offset + size, place)
                left -= size
        shape = (0,) if dataset.shape is None else dataset.shape
        chunk_rows = dataset.chunks[0] if dataset.compression else 1
        return Stored(shape, dataset.dtype, chunk_rows, place.path, dataset.name, raw_files)

    def _check_raw(self, path: Path, needed: int, user: Place) -> None:
        """The HDF5 library reads zeros past the end of external storage."""
        with files.reading(path, f"values of {user} from"):
            self._stamps.check(path)
            if (size := path.stat().st_size) < needed:
                raise FormatError(
                    f'{user} needs {needed:,} bytes of "{path}", which has {size:,}. '
                    "Restore the whole file."
                )

    def _virtual(self, place: Place, depth: int) -> Virtual:
        if depth > _MOST_NESTED:
            raise FormatError(f"{place} is its own source, or is nested over {_MOST_NESTED} deep.")
        plist, parts = place.item.id.get_create_plist(), []
        count = plist.get_virtual_count()
        # Asked for its shape, a dataset that can grow would look for its sources by itself.
        shape = list(plist.get_virtual_vspace(0).shape if count else place.item.shape)
        grown: set[int] = set()
        for index in range(count):
            given = plist.get_virtual_vspace(index)
            if not is_empty(given):
                names = plist.get_virtual_filename(index), plist.get_virtual_dsetname(index)
                source = self._source(place, *names, depth)
                parts.append(_mapped(place, source, plist.get_virtual_srcspace(index), given))
                grown.update(growing_axes(given))
        parts = [part for part in parts if all(map(len, part.given))]
        for axis in grown:
            shape[axis] = max((int(part.given[axis][-1]) + 1 for part in parts), default=0)
        # Caffe converts each source straight to float, whatever the virtual dataset's own type.
        dtype = np.result_type(place.item.dtype, *{part.source.dtype for part in parts})
        chunk_rows = parts[0].source.chunk_rows if parts else 1
        spans = np.array([part.given[0][[0, -1]] for part in parts]).reshape(-1, 2)
        name, fill = place.item.name, place.item.fillvalue
        return Virtual(tuple(shape), dtype, chunk_rows, place.path, name, fill, parts, spans)

    def _source(self, user: Place, file: str, name: str, depth: int) -> Stored | Virtual:
        import h5py

        if any("%b" in text.replace("%%", "") for text in (file, name)):
            raise FormatError(
                f'{user} finds its sources by a pattern, "{name}" in "{file}", which is not '
                "supported. Map each source by its own name."
            )
        file, name = file.replace("%%", "%"), name.replace("%%", "%")
        path = (
            user.path if file == "." else find_file(file, user.path, "HDF5_VDS_PREFIX", str(user))
        )
        with Links(self._stamps) as links:
            found = links.find(links.root(path), name)
            is_dataset = found is not None and isinstance(found.item, h5py.Dataset)
            if found is None or not is_dataset or found.item.dtype.kind not in "biuf":
                raise FormatError(
                    f'{user} needs an array of numbers "{name}" in "{path}", which has none of '
                    "that name. Restore it, or make the virtual dataset anew."
                )
            return self.describe(found, depth + 1)


def _mapped(user: Place, source: Stored | Virtual, taken: "SpaceID", given: "SpaceID") -> _Part:
    try:
        paired = pair(taken, source.shape or (1,), given)
    except NotImplementedError:
        raise FormatError(
            f"{user} maps a region that is not a grid, which is not supported. Map each block of "
            "it by itself."
        ) from None
    if paired is None:
        raise FormatError(
            f'{user} does not fit its source "{source.name}" in "{source.path}", which is '
            f"{format_shape(source.shape)}. Restore that, or make the virtual dataset anew."
        )
    return _Part(source, *paired)
