"""Keeping an earlier run's snapshots, when this run needs their names."""

import logging
import os
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from minicaffe import files
from minicaffe.errors import FileError

logger = logging.getLogger(__name__)

_Stamp = tuple[int, int, int]


class Earlier:
    """Tells this run's files from others, and puts the others in a folder.

    Attributes:
        folder: where they went, if any have.
    """

    def __init__(self) -> None:
        self.folder: Path | None = None
        self._own: set[tuple[Path, _Stamp]] = set()

    def claim(self, paths: Sequence[Path]) -> None:
        """Note that this run wrote these files, as they are now."""
        self._own.update((path, _stamp(path)) for path in paths if os.path.isfile(path))

    def owns(self, paths: Sequence[Path]) -> bool:
        return all((path, _stamp(path)) in self._own for path in paths)

    def keep(self, paths: Sequence[Path], prefix: str) -> None:
        """Give files of one folder their same names in <prefix>_earlier_<n>.

        They are linked or copied, not renamed, so that a kill cannot part weights and state.
        """
        folder, level = self.folder, logging.INFO
        try:
            if not (folder and folder.is_dir()) or any((folder / p.name).exists() for p in paths):
                folder, level = _new_folder(prefix), logging.WARNING
            self.folder = folder
            for path in paths:
                _duplicate(path, folder / path.name)
        except OSError as error:
            raise FileError(
                f'Cannot move the earlier "{paths[0]}" aside: {error.strerror or error}. '
                "Move it yourself, or choose another snapshot_prefix."
            ) from None
        names = " and ".join(path.name for path in paths)
        logger.log(level, 'Moved an earlier run\'s %s into "%s".', names, folder)


def _stamp(path: Path) -> _Stamp:
    found = path.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns


def _new_folder(prefix: str) -> Path:
    numbers = count(1)
    while True:
        folder = Path(f"{prefix}_earlier_{next(numbers)}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        files.flush(folder.parent)
        return folder


def _duplicate(path: Path, copy: Path) -> None:
    try:
        os.link(os.path.realpath(path), copy)
    except OSError:  # Some file systems have no hard links.
        with files.atomic_path(copy) as temporary:
            shutil.copy2(path, temporary)
    files.flush(copy.parent)
