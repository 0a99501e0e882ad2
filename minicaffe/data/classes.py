"""The names of a net's classes."""

import os
from collections.abc import Sequence

from minicaffe.data import voc
from minicaffe.data.lists import numbered_lines
from minicaffe.errors import DataError
from minicaffe.files import PathLike

Labels = PathLike | Sequence[str] | None
"""Class names, a file with one on each line, or "voc" for those of PASCAL VOC."""


def read_names(labels: PathLike | Sequence[str]) -> list[str]:
    if not isinstance(labels, str | os.PathLike):
        return list(labels)
    if labels == "voc":
        return list(voc.CLASSES)
    return [line for _, line in numbered_lines(labels, "labels file")]


def names_for(labels: Labels, count: int, background: bool = False) -> list[str]:
    """One name for each class. Without `labels` they are the classes' numbers."""
    if not labels:
        return list(map(str, range(count)))
    names = read_names(labels)
    if labels == "voc" and count == len(names) + 1:
        names.insert(0, "background")
    if len(names) != count:
        where = f'"{labels}"' if isinstance(labels, str | os.PathLike) else "`labels`"
        counted = ", the background included" if background else ""
        raise DataError(f"{where} names {len(names)} classes, and the net has {count}{counted}")
    return names
