"""Telling what form of data a name stands for."""

import os
import re
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from minicaffe import files
from minicaffe.data.arrays import ArrayFile, array_file_kind
from minicaffe.data.lists import IMAGE_ENDING, is_number, read_file_list
from minicaffe.errors import FormatError


class Form(Enum):
    ARRAYS = auto()
    """An .h5, .npz or .npy file."""
    ARRAY_LIST = auto()
    MATLAB = auto()
    SHEET = auto()
    LIBSVM = auto()
    IMAGES = auto()
    """A list, or a folder."""


class Part(NamedTuple):
    """Where one top comes from. `choice` is an array or columns of the file, or is empty."""

    path: Path
    choice: str = ""


def parts_of(source: files.PathLike, folder: Path | None = None) -> dict[str, Part]:
    """What TOP=FILE[:ARRAY],... says. It is empty for the name of a file, whatever that holds."""
    text = os.fspath(source)
    if os.path.lexists(files.resolve(text, folder)) or not re.match(r"[^=,]+=", text):
        return {}
    pieces, parts = re.split(r",(?=[^=,]+=)", text), {}
    while pieces:
        # A file's own name may hold ",x=", so the longest run of pieces that exists wins.
        runs = (",".join(pieces[:count]) for count in range(len(pieces), 0, -1))
        tried = [_part(run.partition("=")[2], folder) for run in runs]
        spare = next((at for at, p in enumerate(tried) if _is_whole(p)), len(pieces) - 1)
        parts[pieces[0].partition("=")[0].strip()] = tried[spare]
        del pieces[: len(pieces) - spare]
    return parts


def _is_whole(part: Part) -> bool:
    return os.path.exists(part.path) and "=" not in part.choice


def _part(text: str, folder: Path | None) -> Part:
    name, colon, choice = text.rpartition(":")
    is_drive = len(name) == 1 and choice.startswith(("\\", "/"))
    if not colon or is_drive or os.path.exists(files.resolve(text, folder)):
        name, choice = text, ""
    return Part(files.resolve(os.path.expanduser(name), folder), choice)


def form_of(path: Path) -> Form:
    if os.path.isdir(path):
        return Form.IMAGES
    kind, suffix = array_file_kind(path), path.suffix.lower()
    if suffix == ".mat" and kind in (None, "hdf5"):
        return Form.MATLAB
    if kind:
        return Form.ARRAYS
    with files.reading(path, "data file"), open(path, "rb") as file:
        text = files.decode(file.read(2**20))
    if not text.strip() and len(text) < 2**20:
        raise FormatError(f'The data file "{path}" is empty.')
    lines = [line.strip()[:1000] for line in text.split("\n", 200)[:200] if line.strip()][:20]
    if suffix in (".csv", ".tsv", ".tab"):
        return Form.SHEET
    if any(
        re.match(r"(?:[^\s:]+\s+)?(?:qid:\S+\s+)?[0-9]+:[-+.0-9]+(?:[\seE]|$)", x) for x in lines
    ):
        return Form.LIBSVM
    if any(re.search(r"(?i)\.(?:h5|hdf5?|npz)$", line) for line in lines):
        return Form.ARRAY_LIST
    if any(re.search(rf"{IMAGE_ENDING}(?:[\s,;\"']|$)", line) for line in lines):
        return Form.IMAGES
    last = re.split(r"[\s,;|]+", lines[-1].replace('"', "")) if lines else []
    if len(last) == 2 and is_number(last[1]) and not is_number(last[0]):
        return Form.IMAGES
    return Form.SHEET if len(last) > 1 and any(map(is_number, last)) else Form.ARRAY_LIST


def array_names(source: str) -> set[str] | None:
    """Those in a file of arrays or a list of such files. Other data has none."""
    form = form_of(Path(source)) if source and not parts_of(source) else None
    if form not in (Form.ARRAYS, Form.ARRAY_LIST):
        return None
    return set(ArrayFile(source if form is Form.ARRAYS else read_file_list(source)[0]).names())


def absolute_source(source: files.PathLike) -> str:
    """The same data, by a name that works from any folder."""
    named = [
        f"{top}={part.path.absolute()}{':' * bool(part.choice)}{part.choice}"
        for top, part in parts_of(source).items()
    ]
    return ",".join(named) or os.path.abspath(source)
