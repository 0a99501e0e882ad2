"""The rows and columns of a CSV or TSV file, without what a spreadsheet puts around them."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from minicaffe.data.lists import read_plain_text
from minicaffe.data.numerals import is_numeral, read_numbers
from minicaffe.errors import FormatError
from minicaffe.files import PathLike

logger = logging.getLogger(__name__)

_SAMPLE = 40  # lines that decide the separator and the width
_UNQUOTED = "\x1f"  # divides cells once their quotes are gone


class Sheet:
    """`known` holds names, in lower case, that mark a row as the header. `rows` is how many
    the table should have, if another file tells.

    Attributes:
        names: of each column. They are empty if there is no header.
    """

    def __init__(self, path: PathLike, known: Sequence[str] = (), rows: int = 0) -> None:
        self.path = path
        self._split(read_plain_text(path, "table"))
        sample = [self._cells(line) for line in self._lines[:_SAMPLE]]
        if not sample:
            raise FormatError(f'The table "{path}" is empty.')
        usual = Counter(map(len, reversed(sample))).most_common(1)[0][0]
        start = _first_row(sample, usual, known)
        self.has_header = _is_header(sample[start], sample[start + 1 :], known)
        if rows and usual == 1 and len(self._lines) - start == rows + 1:
            self.has_header |= sample[start] not in sample[start + 1 :] or sample[start] == ["0"]
        if start:
            logger.info('"%s": skipping the title above line %d.', path, self.line_numbers[start])
        self.names = sample[start] if self.has_header else [""] * usual
        if self.has_header and 1 < len(self.names) == usual - 1:
            self._name_rows(sample[start + 1 :])
        del self._lines[: start + self.has_header], self.line_numbers[: start + self.has_header]
        if not self._lines:
            raise FormatError(f'The table "{path}" has a header and no rows.')
        self._fill_out()

    def __len__(self) -> int:
        return len(self._lines)

    def _split(self, text: str) -> None:
        stated = re.match(r'(?i)"?sep=(.)"?[,;\t]*\n', text)
        text = text[stated.end() - 1 :] if stated else text
        self._written = self._sep = sep = stated[1] if stated else _separator(text)
        if sep == " ":
            text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
        rows = list(enumerate(text.split("\n"), 1))
        if '"' in text:
            rows = self._unquoted(text)
        rows = [(number, line.rstrip(self._sep + " \xa0\x1a")) for number, line in rows]
        self.line_numbers = [number for number, line in rows if line]
        self._lines = [line for _, line in rows if line]
        if self._lines and self._lines[0].startswith("# "):  # as numpy.savetxt writes a header
            self._lines[0] = self._lines[0][2:]

    def _unquoted(self, text: str) -> list[tuple[int, str]]:
        reader = csv.reader(io.StringIO(text), delimiter=self._sep, skipinitialspace=True)
        rows, number = [], 1
        try:
            for cells in reader:
                rows.append((number, _UNQUOTED.join(cells).replace("\n", " ").replace("\t", " ")))
                number = reader.line_num + 1
            if text.count('"') % 2 and rows[-1][0] < reader.line_num:
                number = rows[-1][0]
                raise csv.Error("it runs to the end of the file")
        except csv.Error as error:
            raise FormatError(
                f'"{self.path}", line {number}: a quote is not closed ({error}). Close it.'
            ) from None
        self._sep = _UNQUOTED
        return rows

    def _name_rows(self, rows: list[list[str]]) -> None:
        """R writes no header cell above the rows' names, which all differ and are never signed."""
        firsts = [row[0] for row in rows]
        counted = firsts == [str(number) for number in range(1, len(rows) + 1)]
        if counted or (len(set(firsts)) == len(firsts) and not any(map(is_numeral, firsts))):
            self.names.insert(0, "")

    def _fill_out(self) -> None:
        """Give every line a cell for each column."""
        width = len(self.names)
        for row, line in enumerate(self._lines):
            found = line.count(self._sep) + 1
            if found > width:
                raise FormatError(
                    f"{self.where(row)}: expected {width} cells, found {found}. Give every column "
                    f'a name, and put quotes round a cell that holds "{self._written}".'
                )
            self._lines[row] += self._sep * (width - found)

    def _cells(self, line: str) -> list[str]:
        return [cell.strip() for cell in line.split(self._sep)]

    def row(self, row: int) -> list[str]:
        return self._cells(self._lines[row])

    def texts(self, column: int) -> list[str]:
        sep, after = self._sep, len(self.names) - column
        if column < after:
            return [line.split(sep, column + 1)[column].strip() for line in self._lines]
        return [line.rsplit(sep, after)[-after].strip() for line in self._lines]

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """As float32 (rows, columns)."""

        def where(row: int, at: int) -> str:
            return f"{self.where(row)}, column {self.title(columns[at])}"

        return read_numbers(self._lines, self._sep, columns, where, self._written == ";")

    def title(self, column: int) -> str:
        return f'"{self.names[column]}"' if self.names[column] else str(column + 1)

    def where(self, row: int) -> str:
        return f'"{self.path}", line {self.line_numbers[row]}'


def _separator(text: str) -> str:
    """The one that gives the most lines the same number of cells. Commas may be decimal marks,
    so they lose a tie, and spaces count only between numbers."""
    head = text[: 2**20]
    lines = [line for line in re.sub(r'"[^"]*"', "x", head).split("\n") if line.strip()][:_SAMPLE]

    def agreeing(sep: str) -> int:
        counts = Counter(line.count(sep) for line in lines if sep in line)
        return max(counts.values(), default=0) + counts.total()

    best = max("\t;|,", key=agreeing)
    if 2 * sum(best in line for line in lines) >= len(lines):
        return best
    spaced = sum(any(map(is_numeral, line.split()[1:3])) for line in lines)
    return " " if 2 * spaced >= len(lines) else "\t"


def _first_row(sample: list[list[str]], width: int, known: Sequence[str]) -> int:
    """Where the table starts. A title has words, and fills fewer cells than a header."""
    for at, cells in enumerate(sample):
        filled = list(filter(None, cells))
        named = len(filled) > 1 and any(cell.casefold() in known for cell in filled)
        if named and len(cells) >= width - 1:
            return at
    for at, cells in enumerate(sample):
        filled = list(filter(None, cells))
        if all(map(is_numeral, filled)) or (len(cells) >= width and 2 * len(filled) > width):
            return at
        if len(filled) == width - 1 > 2:
            return at
    return 0


def _is_header(cells: list[str], below: list[list[str]], known: Sequence[str]) -> bool:
    """Whether it names a top, has words above numbers, or counts columns as pandas does."""
    if any(cell.casefold() in known for cell in cells):
        return True
    second = below[0] if below else []
    filled = list(filter(None, cells))
    above = [a for a, b in zip(cells, second, strict=False) if a and is_numeral(b)]
    if 2 * sum(not is_numeral(cell) for cell in above) > len(above):
        return True
    counted = len(filled) > 1 and filled == [str(number) for number in range(len(filled))]
    return counted and (not cells[0] or not all(cell.isdecimal() for cell in second))
