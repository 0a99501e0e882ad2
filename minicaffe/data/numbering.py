"""From labels as people write them to the numbers that a loss takes."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from minicaffe.data.lists import check_utf8, is_number
from minicaffe.data.needs import Needs, Target
from minicaffe.errors import DataError, suggest

Where = Callable[[int], str]  # the file and line of a record

_SEPARATOR = re.compile(r"[,;|]")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-"}
_MOST_CLASSES = 100_000


class Numbered(NamedTuple):
    values: np.ndarray
    names: Sequence[str] = ()


def composed(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return normalize("NFC", name)


def from_words(cells: Sequence[str], top: str, needs: Needs, where: Where) -> Numbered:
    """Labels written as text: a number, a name, or several of either with , ; or | between."""
    cells = list(map(composed, cells))
    target, distinct = needs.targets.get(top), set(cells)
    if all(map(is_number, distinct)):
        return from_written_numbers(np.array(cells, np.float64), top, needs, where)
    listed = any(map(_SEPARATOR.search, distinct.difference(needs.class_names)))
    numbers = listed and all(is_number(w) for cell in distinct for w in _words(cell))
    if numbers and target is Target.CLASS:
        row = next(row for row, cell in enumerate(cells) if _SEPARATOR.search(cell))
        raise DataError(
            f'{where(row)} has the labels "{cells[row]}", and the net\'s loss takes one class a '
            "sample. Use HingeLossMultiLabel or SigmoidCrossEntropyLoss."
        )
    if target is Target.CLASSES or (listed and target is None and (numbers or needs.class_names)):
        known = set(needs.class_names)
        return _indicators([[c] if c in known else _words(c) for c in cells], needs, where)
    if target is Target.VALUES:
        row = next(row for row, cell in enumerate(cells) if not is_number(cell))
        raise DataError(
            f'{where(row)}: the net\'s loss needs a number as "{top}", found "{cells[row][:50]}". '
            "For classes, use a loss such as SoftmaxWithLoss."
        )
    _refuse_strays(cells, needs, where)
    return from_names(cells, top, needs, where)


def from_names(cells: Sequence[str], top: str, needs: Needs, where: Where) -> Numbered:
    """One class name for each record."""
    cells = list(map(composed, cells))
    rows = [[cell] for cell in cells]
    if needs.targets.get(top) is Target.CLASSES:
        return _indicators(rows, needs, where, sorted(set(cells)))
    names, index = _numbering(rows, needs, where, sorted(set(cells)))
    return Numbered(np.array([index[cell] for cell in cells], np.float32), names)


def from_written_numbers(values: np.ndarray, top: str, needs: Needs, where: Where) -> Numbered:
    """A column of numbers in a text file. They are names if the net's classes have such names."""
    target = needs.targets.get(top)
    whole = np.abs(values).max() < _MOST_CLASSES and not (values % 1).any()
    words = [str(value) for value in values.astype(int).tolist()] if whole else []
    if whole and target is Target.CLASSES and needs.outputs > 1:
        return _indicators([[word] for word in words], needs, where)
    named = needs.class_names and all(map(is_number, needs.class_names))
    if whole and target is Target.CLASS and named and needs.ignored not in values:
        return from_names(words, top, needs, where)
    return from_numbers(values, top, needs)


def from_numbers(values: np.ndarray, top: str, needs: Needs) -> Numbered:
    """Numbers stay as they are, except that as class indices -1 and +1 become 0 and 1."""
    indices = needs.targets.get(top) is Target.CLASS and needs.ignored != -1
    if indices and (values == -1).any() and (np.abs(values) == 1).all():
        return Numbered((values > 0).astype(np.float32), needs.class_names or ["-1", "1"])
    return Numbered(values)


def from_columns(
    values: np.ndarray, names: Sequence[str], top: str, needs: Needs, where: Where
) -> Numbered:
    """A column for each class or target, put in the net's order. `names` may be empty."""
    if names and needs.class_names and not needs.labels_optional:
        place = {name.casefold(): column for column, name in enumerate(names)}
        if sorted(place) != sorted(name.casefold() for name in needs.class_names):
            raise DataError(
                f"{where(0)}: the label columns are {_listed(names)}, and the net's classes are "
                f"{_listed(needs.class_names)}. Give the table a column for each of those."
            )
        names = needs.class_names
        values = values[:, [place[name.casefold()] for name in names]]
    one_hot = ((values == 1).sum(axis=1) == 1).all() and np.isin(values, (-1, 0, 1)).all()
    if needs.targets.get(top) is Target.CLASS and one_hot:
        values = values.argmax(axis=1)
    return Numbered(values, names)


def _words(cell: str) -> list[str]:
    words = [word.strip(" '\"") for word in _SEPARATOR.split(cell.strip("[]"))]
    if all(map(is_number, spaced := " ".join(words).split())):
        return spaced
    return list(filter(None, words))


def _indicators(
    rows: list[list[str]], needs: Needs, where: Where, default: Sequence[str] = ()
) -> Numbered:
    words = {word for row in rows for word in row}
    counted = all(word.isdecimal() and float(word) < _MOST_CLASSES for word in words)
    if counted and not default:
        least = 0 if needs.training else needs.outputs  # Test data may lack the last classes.
        default = list(map(str, range(max(least, int(max(map(float, words), default=0)) + 1))))
    names, index = _numbering(rows, needs, where, default or sorted(words))
    values = np.full((len(rows), len(names)), needs.absent, np.float32)
    places = [at * len(names) + index[word] for at, row in enumerate(rows) for word in row]
    values.reshape(-1)[places] = 1
    return Numbered(values, names)


def _numbering(
    rows: list[list[str]], needs: Needs, where: Where, default: Sequence[str]
) -> tuple[Sequence[str], dict[str, int]]:
    """The names, which are `default` unless the net has its own, and the index of each word."""
    names = needs.class_names or default
    index = {name: number for number, name in enumerate(names)}
    if not any(is_number(name) for name in names):
        index |= {str(number): number for number in range(len(names))}
    index |= {str(int(n)): at for at, n in enumerate(names) if re.fullmatch(r"[-+]?[0-9]{1,9}", n)}
    index |= {name: number for number, name in enumerate(names)}
    checked = set[str]()
    for at, row in enumerate(rows):
        for word in set(row) - checked:
            check_utf8(word, where(at))
            if word not in index and needs.labels_optional and needs.class_names:
                return _numbering(rows, replace(needs, class_names=()), where, default)
            if word not in index:
                raise DataError(
                    f'{where(at)}: "{word[:50]}" is not one of the net\'s classes'
                    f"{suggest(word, names)}, which are {_listed(names)}. Correct or remove it, "
                    "or train with --labels FILE that names every class."
                )
            checked.add(word)
    return names, index


def _refuse_strays(cells: Sequence[str], needs: Needs, where: Where) -> None:
    """A gap, a slip among numbers or a row of totals would otherwise become a class."""
    if needs.labels_optional:
        return
    few_words = 10 * sum(bool(is_number(cell)) for cell in cells) >= 6 * len(cells)
    spellings: dict[str, str] = {}
    for row, cell in enumerate(cells):
        word = normalize("NFKC", cell).casefold().removesuffix(".")
        if cell in needs.class_names:
            continue
        is_total = row == len(cells) - 1 and word in ("total", "sum") and word not in spellings
        first = spellings.setdefault(word, cell)
        if word in _MISSING or is_total or (few_words and not is_number(cell)):
            problem = f'found the label "{cell[:50]}"' if cell else "the label is empty"
        elif first != cell and len(cell) > 1:
            problem = f'found the label "{cell[:50]}", and earlier "{first[:50]}"'
        else:
            continue
        advice = " If it is a class, name the classes with --labels FILE." if cell else ""
        raise DataError(f"{where(row)}: {problem}. Correct it or remove the row.{advice}")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20} more" if names[20:] else "")
