"""Text files that name other files: lists of images with their labels, and of HDF5 files."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.data.images import read_image
from minicaffe.errors import FileError, FormatError, MinicaffeError
from minicaffe.files import PathLike

is_number = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?").fullmatch


IMAGE_ENDING = r"\.(?i:jpe?g|jfif|jp2|png|bmp|p[bgp]m|gif|tiff?|webp)"


def read_plain_text(path: PathLike, what: str) -> str:
    """The text of a file that is neither binary nor empty."""
    with files.reading(path, what), open(path, "rb") as file:
        if b"\0" in file.read(4096):
            raise FormatError(
                f'Expected the {what} "{path}" to be UTF-8 text, but it is UTF-16 or binary. '
                'Save it as UTF-8, which a spreadsheet calls "CSV UTF-8".'
            )
    text = files.read_text(path, what)
    if not text or text.isspace():
        raise FormatError(f'The {what} "{path}" is empty.')
    return text


def check_utf8(name: str, where: str) -> None:
    """Refuse a class name in which `files.decode` found other bytes."""
    if re.search("[\ud800-\udfff]", name):
        raise FormatError(f"{where}: the name {name[:50]!a} is not UTF-8. Save it as UTF-8.")


def numbered_lines(path: PathLike, what: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers. There must be one."""
    lines = enumerate(map(str.strip, read_plain_text(path, what).split("\n")), 1)
    return (numbered for numbered in lines if numbered[1])


class Finder:
    """Finds the files that a list names: from the working directory, as Caffe does, then beside
    the list, then from `folder`. `root` is put in front, with a separator if it needs one."""

    def __init__(self, listing: PathLike, root: str = "", folder: Path | None = None) -> None:
        bases: list[PathLike] = ["", Path(listing).parent, folder or ""]
        roots = [root, os.path.join(root, "")]
        self.root = root
        self._prefixes = list(dict.fromkeys(os.path.join(b, r) for b in bases for r in roots))

    def __call__(self, name: str) -> str:
        for prefix in self._prefixes:
            path = name if os.path.isabs(name) and not self.root else prefix + name
            if os.path.exists(path):
                return path
        if "\\" in name and os.path.exists(found := self(name.replace("\\", "/"))):
            return found  # The list was written on Windows.
        return self.root + name


def read_file_list(path: PathLike, folder: Path | None = None) -> list[str]:
    """The files of an HDF5 list. A line is one name, or failing that several, as in Caffe."""
    find, found = Finder(path, folder=folder), []
    for number, line in numbered_lines(path, "HDF5 list"):
        paths = [find(line)] if os.path.exists(find(line)) else list(map(find, line.split()))
        if not all(map(os.path.exists, paths)):
            raise FileError(f'"{path}", line {number}: there is no file "{line[:300]}".')
        found += paths
    return found


@dataclass
class ImageList:
    """Image files, and `labels` of shape (images, labels a line), which may be no labels."""

    source: PathLike
    names: list[str]
    labels: np.ndarray
    lines: np.ndarray
    find: Finder
    class_names: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.names)

    def path(self, index: int) -> str:
        return self.find(self.names[index])

    def where(self, index: int) -> str:
        line = self.lines[index]  # A folder has none.
        return f'"{self.source}", line {line}' if line else f'"{self.path(index)}"'

    def subset(self, rows: np.ndarray) -> "ImageList":
        names = [self.names[row] for row in rows.tolist()]
        return replace(self, names=names, labels=self.labels[rows], lines=self.lines[rows])

    def read(self, index: int, color: bool = True) -> np.ndarray:
        """One image, as `read_image` gives it. An error names the line."""
        try:
            return read_image(self.path(index), color)
        except MinicaffeError as error:
            if not self.lines[index]:
                raise
            advice = ""
            if isinstance(error, FileError) and not self.labels.size:
                advice = " A line is a file name, then labels, set off by spaces."
            raise type(error)(f"{self.where(index)}: {error}{advice}") from error


def read_image_list(path: PathLike, root: str = "", folder: Path | None = None) -> ImageList:
    """Read lines of a file name, which may hold spaces, and the same number of labels each."""
    names: list[str] = []
    words: list[str] = []
    lines: list[int] = []
    width = 0
    for number, line in numbered_lines(path, "image list"):
        if not lines:
            width = _label_count(line)
        name, *labels = line.rsplit(None, width)
        fits = len(labels) == width and all(map(is_number, labels))
        if not fits or (name[-1].isdigit() and _label_count(name)):
            raise FormatError(
                f'"{path}", line {number}: expected a file name and {width} numeric label(s), as '
                f'on line {lines[0]}, but found {_label_count(line)} in "{line[:200]}".'
            )
        names.append(name)
        words += labels
        lines.append(number)
    values = np.array(words, np.float64).reshape(len(names), width)
    for row, column in np.argwhere(np.abs(values) > np.finfo(np.float32).max)[:1]:
        word = words[row * width + column]
        raise FormatError(f'"{path}", line {lines[row]}: the label {word[:50]} is too large.')
    return ImageList(path, names, values, np.array(lines), Finder(path, root, folder))


def _label_count(line: str) -> int:
    """How many numbers end the line, its first word aside."""
    words = line.split()[:0:-1]
    return next((count for count, word in enumerate(words) if not is_number(word)), len(words))
