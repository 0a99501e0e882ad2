"""Following names through HDF5 files, and from one file to another.

Files are opened as Python streams, so it does not matter who else has them open or locked. The
HDF5 library cannot reach a second file from a stream, so links are followed here.
"""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from minicaffe import files
from minicaffe.errors import FileError, FormatError
from minicaffe.schema.stamps import Stamps

if TYPE_CHECKING:
    import h5py

_MOST_LINKS = 16  # on the way to one object, as in the HDF5 library


class Place(NamedTuple):
    """An open group or dataset, and the absolute path of the file that holds it."""

    path: Path
    item: "h5py.HLObject"

    def __str__(self) -> str:
        return f'"{self.item.name}" in "{self.path}"'


class Links(ExitStack):
    """Keeps the files that it has opened until it is closed."""

    def __init__(self, stamps: Stamps) -> None:
        super().__init__()
        self.stamps = stamps
        self._roots: dict[Path, h5py.File] = {}
        self._datasets: dict[tuple[Path, str], h5py.Dataset] = {}

    def root(self, path: Path) -> Place:
        import h5py

        if path not in self._roots:
            with files.reading(path, "HDF5 file"):
                stream = self.enter_context(self.stamps.opened(path))
            try:
                self._roots[path] = self.enter_context(h5py.File(stream, "r"))
            except OSError as error:
                raise FormatError(f'"{path}" is cut short or damaged: {error}.') from error
            self.callback(self._roots.pop, path)
        return Place(path, self._roots[path])

    def dataset(self, path: Path, name: str) -> "h5py.Dataset":
        """Open a dataset, and close the other files, of which there may be thousands in turn."""
        if path not in self._roots:
            self.close()
        if (path, name) not in self._datasets:
            self._datasets[path, name] = self.root(path).item[name]
            self.callback(self._datasets.pop, (path, name))
        return self._datasets[path, name]

    def find(self, group: Place, name: str) -> Place | None:
        """What a name leads to, or None if there is no such name. A broken link is an error."""
        import h5py

        place, links = group, 0
        parts = [(part, "") for part in _parts(name)]  # each with the link that asks for it
        while parts:
            part, user = parts.pop(0)
            if part == "/":
                place = self.root(place.path)
                continue
            is_group = isinstance(place.item, h5py.Group)
            link = place.item.get(part, getlink=True) if is_group else None
            here = f'"{place.item.name.rstrip("/")}/{part}" in "{place.path}"'
            if link is None and user:
                raise FormatError(f"{user} links to {here}, which does not exist. Restore that.")
            if link is None:
                return None
            if isinstance(link, h5py.HardLink):
                place = Place(place.path, place.item[part])
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise FormatError(
                    f"{here} is a link in a circle, or in a chain of over {_MOST_LINKS}."
                )
            if isinstance(link, h5py.ExternalLink):
                place = self.root(find_file(link.filename, place.path, "HDF5_EXT_PREFIX", here))
            parts[:0] = [(part, here) for part in _parts(link.path)]
        return place


def _parts(name: str) -> list[str]:
    return ["/"] * name.startswith("/") + [p for p in name.split("/") if p not in ("", ".")]


def find_file(name: str, parent: Path, variable: str, user: str) -> Path:
    """Find a file that `parent` names, by the HDF5 library's rules and in its order."""
    given = Path(name)
    prefixes = os.environ.get(variable, "").replace("${ORIGIN}", str(parent.parent))
    folders = [Path(prefix) for prefix in prefixes.split(os.pathsep) if prefix]
    folders += [parent.parent, Path(), parent.resolve().parent]
    tried = [folder / (given.name if given.is_absolute() else given) for folder in folders]
    for path in [given] * given.is_absolute() + tried:
        if path.is_file():
            return path.absolute()
    raise FileError(
        f'{user} needs the file "{name}", which does not exist. '
        f'Restore it as "{parent.parent / given}".'
    )
