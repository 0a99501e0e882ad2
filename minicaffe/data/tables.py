"""An array for each top, from any form of table or from several files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.data import columns, matlab, numbering
from minicaffe.data.arrays import Array, ArrayFile, NamedArrays, Table
from minicaffe.data.forms import Form, Part, form_of, parts_of
from minicaffe.data.libsvm import Libsvm
from minicaffe.data.needs import Needs, Target
from minicaffe.data.numbering import Numbered
from minicaffe.data.numpy_files import Held
from minicaffe.data.sheets import Sheet
from minicaffe.errors import DataError, suggest

Choices = Mapping[str, str | None]
"""For each top that a file fills: its array or columns, "" for the file, or None if unnamed."""


@dataclass
class Gathered:
    """The arrays found so far, and what they call their classes and features."""

    source: str
    needs: Needs
    arrays: dict[str, Array] = field(default_factory=dict)
    class_names: list[str] = field(default_factory=list)
    columns: str = ""

    @property
    def counts(self) -> list[int]:
        return [array.shape[0] for array in self.arrays.values() if array.shape]

    def table(self) -> Table:
        tops = [top for top in self.needs.tops if top in self.arrays]
        return Table(NamedArrays(self.source, self.arrays), tops)

    def add(self, top: str, found: Numbered) -> None:
        if found.names and self.class_names not in ([], list(found.names)):
            raise DataError(
                f'In "{self.source}", "{top}" and another top both have names, and a net has one '
                "list of classes. Write one of the two as numbers."
            )
        self.arrays[top] = Held(found.values)
        self.class_names = list(found.names) or self.class_names

    def add_array(self, top: str, values: np.ndarray, names: Sequence[str] = ()) -> None:
        """Numbers or strings. `names` are those that the numbers stand for, if they are known."""

        def where(row: int) -> str:
            return f'"{top}" in "{self.source}", row {row}'

        is_label, single = top in self.needs.label_tops, prod(values.shape[1:]) == 1
        if values.ndim and single and is_label and values.dtype.kind in "USO":
            words = (x.decode(errors="replace") if isinstance(x, bytes) else x for x in values.flat)
            cells = [str(word).strip() for word in words]
            self.add(top, numbering.from_words(cells, top, self.needs, where))
        elif values.dtype.kind not in "biuf":
            raise DataError(f'"{top}" in "{self.source}" must be an array of real numbers.')
        elif names and single and np.isin(values, range(len(names))).all():
            cells = [names[int(index)] for index in values.flat]
            needs = self.needs.knowing(names)
            self.add(top, numbering.from_names(cells, top, needs, where))
        elif names and values.shape[1:] == (len(names),):
            self.add(top, numbering.from_columns(values, names, top, self.needs, where))
        else:
            self.add(top, numbering.from_numbers(values, top, self.needs))


def gather(source: files.PathLike, needs: Needs, folder: Path | None = None) -> Gathered:
    """From one file or TOP=FILE[:ARRAY],... A top that is not named is sought in the first file."""
    parts = parts_of(source, folder)
    for top in parts.keys() - needs.tops:
        if not needs.labels_optional:
            raise DataError(
                f'There is no file "{source}", and the net has no data top "{top}"'
                f"{suggest(top, needs.tops)}. Its tops are {', '.join(needs.tops)}."
            )
    first = next(iter(parts.values()), Part(files.resolve(source, folder))).path
    by_file: dict[Path, dict[str, str | None]] = {}
    for top in (needs.feature_top, *needs.label_tops):
        path, choice = parts.get(top, (first, None))
        by_file.setdefault(path, {})[top] = choice
    found = Gathered(str(source), needs)
    readers = {Form.ARRAYS: _arrays, Form.MATLAB: _matlab, Form.LIBSVM: _libsvm}
    for path, choices in by_file.items():
        readers.get(form_of(path), _sheet)(found, path, choices)
    return found


def _name(top: str, choice: str | None, known: list[str], path: Path, needs: Needs) -> str | None:
    """The array that fills a top."""
    alone = choice == "" or (top == needs.feature_top and needs.labels_optional)
    if not choice and top not in known and len(known) == 1 and alone:
        return known[0]
    name = choice or top
    if name in known or "/" in name:
        return name
    if choice is None and needs.can_lack(top):
        return None
    example = ",".join(f"{each}={path}:ARRAY" for each in needs.tops)
    raise DataError(
        f'"{path}" has no array "{name}"{suggest(name, known)}; it has '
        f"{', '.join(known[:20]) or 'none'}. Name the arrays after the tops, or give {example}"
    )


def _arrays(found: Gathered, path: Path, choices: Choices) -> None:
    needs = found.needs
    file = ArrayFile(path, next(iter(choices)))
    if file.is_npy and (rest := [top for top in list(choices)[1:] if not needs.can_lack(top)]):
        raise DataError(
            f'"{path}" holds one unnamed array. Give a file for each top, as in '
            f"{needs.feature_top}=X.npy,{rest[0]}=y.npy, or save named arrays with numpy.savez."
        )
    for top, choice in choices.items():
        if (name := _name(top, choice, file.names(), path, needs)) is None:
            continue
        if top != needs.feature_top and (words := file.strings(name)) is not None:
            found.add_array(top, words)
            continue
        found.arrays[top] = array = file.array(name)
        names = file.class_names() if name == "label" else []
        if names or (needs.targets.get(top) is Target.CLASS and prod(array.shape[1:]) == 1):
            values = file.read(name)
            if names or (values == -1).any():
                found.add_array(top, values, names)


def _matlab(found: Gathered, path: Path, choices: Choices) -> None:
    variables, needs = matlab.read_variables(path), found.needs
    names = {top: _name(top, each, [*variables], path, needs) for top, each in choices.items()}
    arrays = {top: variables[name] for top, name in names.items() if name in variables}
    for top, values in matlab.by_sample(arrays, needs.width, found.counts).items():
        found.add_array(top, values)


def _libsvm(found: Gathered, path: Path, choices: Choices) -> None:
    file, needs = Libsvm(path), found.needs
    for top in choices:
        if top == needs.feature_top:
            values, found.columns = file.features(needs)
            found.add(top, Numbered(values))
        elif top != needs.label_tops[0]:
            raise DataError(f'"{path}" has features and labels; give "{top}" as {top}=FILE.')
        elif any(file.labels) or not needs.can_lack(top):
            found.add(top, numbering.from_words(file.labels, top, needs, file.where))


def _sheet(found: Gathered, path: Path, choices: Choices) -> None:
    needs = found.needs
    known = [name.casefold() for name in (*needs.tops, *choices.values()) if name]
    sheet = Sheet(path, [name for name in known if not name.isdecimal()], *found.counts[:1])
    everything = range(len(sheet.names))
    taken = set[int]()
    for top in (top for top in choices if top != needs.feature_top):
        choice = choices[top]
        own = columns.chosen(sheet, choice) if choice else columns.named_like(sheet, top, needs)
        if not own and choice == "" and len(choices) == 1:
            own = {at: sheet.names[at] for at in everything if not columns.is_index(sheet, at)}
        if own:
            found.add(top, columns.labels(sheet, own, top, needs))
        elif not needs.can_lack(top):
            raise columns.missing(sheet, top)
        taken.update(own)
    if (top := needs.feature_top) in choices:
        for other in {"label", *needs.label_tops} - choices.keys() - {top}:
            taken.update(columns.named_like(sheet, other, needs))
        offered = columns.chosen(sheet, choice) if (choice := choices[top]) else everything
        values, found.columns = columns.features(sheet, sorted({*offered} - taken), needs)
        found.add(top, Numbered(values))
