"""Rows of numbers as spreadsheets write them, with either decimal mark and grouped digits."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from minicaffe.errors import FormatError

Where = Callable[[int, int], str]  # from a row and a column's position among those read

_SPACES = " '’\xa0\u202f\u2009"  # noqa: RUF001  All of these group digits.
is_numeral = re.compile(
    rf"(?i)[-+−]?[.,]?[0-9][0-9.,{_SPACES}]*(?:e[-+]?[0-9]+)?|true|false"
).fullmatch


def read_numbers(
    lines: list[str], sep: str, columns: Sequence[int], where: Where, points_may_group: bool
) -> np.ndarray:
    """Those columns of lines whose cells `sep` divides, as finite float32."""
    try:
        values = _load(lines, sep, columns)
        if points_may_group and not any(map(_decimal_mark(".").search, lines)):
            raise ValueError("points may group digits")
    except ValueError:
        # A tab inside a cell must neither divide it nor pass for a space between digits.
        rows = ((line if sep == "\t" else line.replace("\t", "\v")).split(sep) for line in lines)
        chosen = ["\t".join([cells[column] for column in columns]) for cells in rows]
        values = _respelt(chosen, points_may_group, where)
    for row, column in np.argwhere(~np.isfinite(values))[:1].tolist():
        raise _not_a_number(lines[row].split(sep)[columns[column]], where(row, column))
    return values


def _load(lines: list[str], sep: str, columns: Sequence[int] | None = None) -> np.ndarray:
    if not all(lines):  # NumPy would skip it.
        raise ValueError("an empty cell")
    return np.loadtxt(lines, np.float32, comments=None, delimiter=sep, usecols=columns, ndmin=2)


def _decimal_mark(mark: str) -> re.Pattern[str]:
    """Matches the mark where it cannot be one that groups thousands."""
    m = re.escape(mark)
    return re.compile(
        rf"{m}(?:\d{{1,2}}(?![\d.,])|\d{{4}}|\d+[eE]|(?<![\d.,]0{m})(?<=0{m})\d"
        rf"|(?<=\d{{4}}{m})\d|(?<=[^\d\t\n;+-]\d{{3}}{m})(?<!{m}\d{{3}}{m})\d|(?<!\d{m})\d)"
    )


def _respelt(lines: list[str], points_may_group: bool, where: Where) -> np.ndarray:
    text = "\n".join(lines)

    def found(at: int) -> tuple[str, str]:
        row, start = text.count("\n", 0, at), text.rfind("\n", 0, at) + 1
        column = text.count("\t", start, at)
        return where(row, column), lines[row].split("\t")[column].strip()

    comma, point = _decimal_mark(",").search(text), _decimal_mark(".").search(text)
    if comma and point:
        (first, one), (second, other) = map(found, sorted((comma.start(), point.start())))
        raise FormatError(
            f'{second} has "{other}", and {first} has "{one}". Use one decimal mark throughout.'
        )
    doubtful = re.search(r"[.,]\d" if points_may_group else r",\d", text)
    twice = re.search(r"([.,])\d{3}\1", text) if doubtful and not (comma or point) else None
    if doubtful and not (comma or point or twice):
        place, cell = found(doubtful.start())
        raise FormatError(
            f'{place}: in "{cell}" the mark may be a decimal one or may group thousands. Save the '
            "numbers without thousands separators, and with other than three decimals."
        )
    grouping = "." if comma else twice[1] if twice else ","
    for mark in filter(text.__contains__, grouping + _SPACES):
        text = re.sub(rf"{re.escape(mark)}(?<=\d.)(?=\d{{3}}(?!\d)|\d\d,\d{{3}})", "", text)
    text = text.replace(",", ".") if comma else text
    plain = text.lower().replace("−", "-").replace("true", "1").replace("false", "0").split("\n")
    try:
        return _load(plain, "\t")
    except ValueError:
        row = next(row for row, line in enumerate(plain) if not _loads(line))
        column = next(at for at, cell in enumerate(plain[row].split("\t")) if not _loads(cell))
        raise _not_a_number(lines[row].split("\t")[column], where(row, column)) from None


def _loads(line: str) -> bool:
    try:
        return bool(line.strip()) and _load([line], "\t").size > 0
    except ValueError:
        return False


def _not_a_number(cell: str, where: str) -> FormatError:
    found = f'"{cell.strip()[:50]}"' if cell.strip() else "an empty cell"
    return FormatError(
        f"{where}: expected a finite number, found {found}. Write a plain number there, or "
        "remove the row or the column."
    )
