"""Lists whose lines name a picture, and then its label image."""

import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from minicaffe.data.lists import IMAGE_ENDING, Finder, is_number, numbered_lines
from minicaffe.errors import FormatError
from minicaffe.files import PathLike

_after_first_name = re.compile(rf"(.*?{IMAGE_ENDING})(?:\s+(.*))?").fullmatch
_is_one_name = re.compile(rf"\S+|(?:(?!{IMAGE_ENDING}\s).)*{IMAGE_ENDING}").fullmatch


class Column(Enum):
    """What follows the picture's name. Each value describes a line."""

    MAP = "a picture's name and its label image's, set off by spaces"
    NUMBER = "a picture's name and a class number, set off by spaces"
    NOTHING = "a picture's name"


@dataclass(frozen=True)
class PairList:
    source: PathLike
    column: Column
    entries: list[tuple[int, str, str]]
    """Each line's number, its picture's name, and what follows that."""
    find: Finder

    def __len__(self) -> int:
        return len(self.entries)

    def where(self, index: int) -> str:
        return f'"{self.source}", line {self.entries[index][0]}'


def read_pair_list(
    path: PathLike, column: Column | None, root: str = "", folder: Path | None = None
) -> PairList:
    """Names may hold spaces. With no `column`, the first line tells a number from a label image."""
    entries = []
    for number, line in numbered_lines(path, "list of pictures"):
        name, rest = _split(line)
        column = column or (Column.NUMBER if is_number(rest) else Column.MAP)
        is_map = _is_one_name(rest) and not is_number(rest)
        is_class = is_number(rest) and abs(float(rest)) < 2**24
        if not {Column.MAP: is_map, Column.NUMBER: is_class}.get(column, True):
            raise FormatError(
                f'"{path}", line {number}: expected {column.value}, but found "{line[:200]}".'
            )
        entries.append((number, name, rest))
    assert column is not None
    return PairList(path, column, entries, Finder(path, root, folder))


def _split(line: str) -> tuple[str, str]:
    """A name ends with an image's extension, or failing that at the first space."""
    if found := _after_first_name(line):
        return found[1], found[2] or ""
    name, *rest = line.split(None, 1)
    return name, "".join(rest)
