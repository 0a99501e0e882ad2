"""Noticing that a file has changed between one read of it and the next."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, FileIO
from pathlib import Path

from minicaffe.errors import FileError


class Stamps:
    """The size and the time of writing that some files had when they were first seen."""

    def __init__(self) -> None:
        self._first: dict[Path, tuple[int, int]] = {}

    def total_bytes(self) -> int:
        return sum(size for size, _ in self._first.values())

    def check(self, path: Path, descriptor: int | None = None) -> None:
        status = os.stat(path if descriptor is None else descriptor)
        stamp = (status.st_size, status.st_mtime_ns)
        if self._first.setdefault(path, stamp) != stamp:
            raise FileError(
                f'"{path}" changed while it was read. Start again once it is written, and give '
                "new data another name while this is in use."
            )

    @contextmanager
    def opened(self, path: Path, buffer: int = 2**13) -> Iterator["BufferedReader[FileIO]"]:
        """What is read in the block is from the file as it was first seen, or the block fails."""
        with BufferedReader(FileIO(path), buffer) as stream:
            self.check(path, stream.fileno())
            try:
                yield stream
            finally:  # A change is also the best explanation of any other error.
                self.check(path, stream.fileno())
