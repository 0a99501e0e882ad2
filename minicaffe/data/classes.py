"""The names of a net's classes."""

import os
import re
from collections.abc import Sequence

from minicaffe.data import voc
from minicaffe.data.lists import check_utf8, numbered_lines
from minicaffe.data.numbering import composed
from minicaffe.errors import DataError
from minicaffe.files import PathLike

Labels = PathLike | Sequence[str] | None
"""Class names, a file with one on each line, or "voc" for those of PASCAL VOC."""

_HEADING = re.compile(r'(?i)(?:"?(?:id|index|label|class|name)(?:e?s)?"?[\s,;_]*)+')


def read_names(labels: PathLike | Sequence[str]) -> list[str]:
    if not isinstance(labels, str | os.PathLike):
        return list(labels)
    if labels == "voc":
        return list(voc.CLASSES)
    names = []
    for number, line in numbered_lines(labels, "labels file"):
        check_utf8(line, f'"{labels}", line {number}')
        names.append(line.rstrip(",;\t \x1a"))  # A spreadsheet pads its rows with separators.
    names = list(filter(None, names))
    if len(names) == 1:
        names = re.split(r"\s*[,;\t]\s*", names[0].strip("[]"))
    if names[1:] and _HEADING.fullmatch(names[0]):
        del names[0]
    return [composed(_unquoted(name)) for name in _without_numbers(names)]


def names_text(names: Sequence[str]) -> str:
    """A labels file. Names that would be taken for a heading or for numbering get numbers."""
    lines = list(names)
    if lines and (_HEADING.fullmatch(lines[0]) or _without_numbers(lines) != lines):
        lines = [f"{number} {name}" for number, name in enumerate(lines)]
    return "".join(f"{line}\n" for line in lines)


def _without_numbers(lines: list[str]) -> list[str]:
    """Lines that each start or end with their class's number give the names in that order."""
    for pattern in (
        r"(?P<at>[0-9]{1,9})[\s,;:.]+(?P<name>.+)",
        r"(?P<name>.+?)[\s,;:]+(?P<at>[0-9]{1,9})",
    ):
        matches = filter(None, (re.fullmatch(pattern, line) for line in lines))
        found = {int(match["at"]): match["name"] for match in matches}
        if sorted(found) == list(range(len(lines))) and len({*found.values()}) > 1:
            return [found[number] for number in sorted(found)]
    return lines


def _unquoted(name: str) -> str:
    quoted = len(name) > 2 and name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1].replace('""', '"') if quoted else name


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
