"""Which columns of a table fill which top."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from minicaffe.data import numbering
from minicaffe.data.lists import check_utf8
from minicaffe.data.needs import Needs, Target
from minicaffe.data.numbering import Numbered
from minicaffe.data.numerals import is_numeral
from minicaffe.data.sheets import Sheet
from minicaffe.errors import DataError, suggest

logger = logging.getLogger(__name__)

_is_id = re.compile(r"(?i)id|idx|index|row|no\.?|nr\.?|#|unnamed: 0|.*[_ .]id|.*(?-i:[a-z]I)d")
_has_unit = re.compile(r"[-+(]?[$€£¥]? ?[-+]?[0-9][0-9.,\s]*(?:[%$€£¥)-]| [^\s0-9]{1,3})?")


def is_index(sheet: Sheet, column: int) -> bool:
    """Whether a column only tells the rows apart. pandas leaves that of its index unnamed."""
    name = sheet.names[column]
    return bool(_is_id.fullmatch(name)) or (sheet.has_header and not column and not name)


def named_like(sheet: Sheet, top: str, needs: Needs) -> dict[int, str]:
    """The column `top`, or those like top_cat or top1, or those named after the net's classes.
    Each comes with the name that it gives its class."""
    pattern = re.compile(rf"(?i){re.escape(top)}(?:[_ .:\[-]+(.+?)\]?|([0-9]+))")
    names, others = sheet.names, {other.casefold() for other in needs.tops}
    for spelling in (top.casefold(), f"{top.casefold()}s"):
        if exact := [at for at, name in enumerate(names) if name.casefold() == spelling]:
            if exact[1:]:
                raise DataError(f'"{sheet.path}" has {len(exact)} columns "{top}"; keep one.')
            return {exact[0]: ""}
    matches = {at: pattern.fullmatch(n) for at, n in enumerate(names) if n.casefold() not in others}
    if found := {at: match[1] or match[2] for at, match in matches.items() if match}:
        return found
    classes = {name.casefold() for name in needs.class_names if not is_numeral(name)}
    found = {at: name for at, name in enumerate(names) if name.casefold() in classes}
    return found if len(found) == len(classes) else {}


def chosen(sheet: Sheet, choice: str) -> dict[int, str]:
    """A column by its name or its number from 1, or a range of either, such as 2-5."""
    place = {str(at + 1): at for at in range(len(sheet.names))}
    place |= {name.casefold(): at for at, name in enumerate(sheet.names) if name}
    first, _, last = choice.casefold().partition("-")
    if choice.casefold() in place:
        return {place[choice.casefold()]: ""}
    if first in place and last in place and place[first] <= place[last]:
        return {at: sheet.names[at] for at in range(place[first], place[last] + 1)}
    raise DataError(
        f'"{sheet.path}" has no column "{choice}"{suggest(choice, sheet.names)}. Give a name, a '
        f"number from 1 to {len(sheet.names)}, or a range such as 1-{len(sheet.names)}."
    )


def missing(sheet: Sheet, top: str) -> DataError:
    width, words = len(sheet.names), [at for at, c in enumerate(sheet.row(0)) if not is_numeral(c)]
    if not sheet.has_header:
        return DataError(
            f'"{sheet.path}" has no header, so nothing says which column is "{top}". Add a line '
            f"of column names, or give its number, as in {top}={sheet.path}:{width} for the last."
        )
    likely = sheet.names[words[-1] if words else -1] or width
    return DataError(
        f'"{sheet.path}" has no column "{top}"{suggest(top, sheet.names)}. Rename the column, or '
        f"choose it, as in {top}={sheet.path}:{likely}"
    )


def labels(sheet: Sheet, columns: dict[int, str], top: str, needs: Needs) -> Numbered:
    if len(columns) > 1:
        names = [] if all(n.isdecimal() or not n for n in columns.values()) else [*columns.values()]
        check_utf8("".join(names), f'The header of "{sheet.path}"')
        order = list(columns)
        if all(name.isdecimal() for name in columns.values()):
            order.sort(key=lambda column: float(columns[column]))
        return numbering.from_columns(sheet.numbers(order), names, top, needs, sheet.where)
    cells, target = sheet.texts(*columns), needs.targets.get(top)
    distinct = set(cells)
    lists = target is Target.CLASSES and needs.outputs != 1
    known = distinct.issubset(needs.class_names)
    if all(map(is_numeral, distinct)) and not lists and not (known and target is Target.CLASS):
        values = sheet.numbers(list(columns))[:, 0]
        return numbering.from_written_numbers(values, top, needs, sheet.where)
    return numbering.from_words(cells, top, needs, sheet.where)


def features(sheet: Sheet, offered: Sequence[int], needs: Needs) -> tuple[np.ndarray, str]:
    """The numeric columns among those offered, in the order of training, and their names."""
    keys = [_key(name) for name in sheet.names]
    named = sheet.has_header and needs.columns and ":" not in needs.columns
    wanted = needs.columns.split(",") if named else []
    if wanted and [keys[at] for at in offered] != wanted:
        return sheet.numbers(_as_in_training(sheet, offered, keys, wanted)), needs.columns
    columns = offered if wanted else numeric(sheet, offered)
    if not columns:
        raise DataError(f'"{sheet.path}" has no column of numbers to be the features.')
    values = sheet.numbers(columns)
    if len(sheet) > 9 and len(columns) > 1 and (np.diff(values[:, 0]) == 1).all():
        logger.warning(
            '"%s": column %s counts the rows, and is read as a feature. To skip it, name it "id".',
            *(sheet.path, sheet.title(columns[0])),
        )
    return values, ",".join(keys[at] for at in columns) if sheet.has_header else ""


def numeric(sheet: Sheet, offered: Sequence[int]) -> list[int]:
    """Leave out the index, and the columns that are empty or mostly words."""
    first, kept, skipped = sheet.row(0), list[int](), list[int]()
    for column in offered:
        if is_index(sheet, column):
            logger.info('"%s": column %s names the rows.', sheet.path, sheet.title(column))
        elif is_numeral(first[column]):
            kept.append(column)
        elif cells := list(filter(None, sheet.texts(column))):
            numbers = sum(bool(is_numeral(c) or _has_unit.fullmatch(c)) for c in cells)
            (kept if 2 * numbers >= len(cells) else skipped).append(column)
    if skipped:
        titles = ", ".join(map(sheet.title, skipped[:10]))
        logger.warning('"%s": leaving out columns that are not numbers: %s.', sheet.path, titles)
    return kept


def _key(name: str) -> str:
    """A name as it is recorded and compared."""
    name = name.encode(errors="replace").decode().casefold()
    return " ".join(re.sub("[,:]", " ", name).split())


def _as_in_training(
    sheet: Sheet, offered: Sequence[int], keys: list[str], wanted: list[str]
) -> list[int]:
    """Columns of one name keep their order."""
    places: dict[str, list[int]] = {}
    for column in reversed(offered):
        places.setdefault(keys[column], []).append(column)
    for name in Counter(wanted) - Counter(keys[column] for column in offered):
        raise DataError(
            f'"{sheet.path}" has no column "{name}", which the training data had. Features are '
            "matched by name, so give the columns the names that they had in training."
        )
    return [places[name].pop() for name in wanted]
