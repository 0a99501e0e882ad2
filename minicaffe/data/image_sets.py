"""Labelled images: from a list, a table of file names, or a folder for each class."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.data import columns, numbering
from minicaffe.data.lists import (
    IMAGE_ENDING,
    Finder,
    ImageList,
    is_number,
    numbered_lines,
    read_image_list,
)
from minicaffe.data.needs import Needs
from minicaffe.data.numbering import Numbered
from minicaffe.data.sheets import Sheet
from minicaffe.errors import DataError, FormatError

is_image_name = re.compile(rf".*{IMAGE_ENDING}").fullmatch
_NAME_AND_REST = re.compile(rf"""["']?(.*{IMAGE_ENDING})["']?(?:\s+(.*))?""")
_IN_A_TABLE = re.compile(rf'{IMAGE_ENDING}"? *[,;|]|^"?sep=')
_HEADINGS = ("label", "file", "filename", "path", "image")


def images_under(folder: Path) -> list[str]:
    """The images at any depth, sorted, named from the folder. Hidden ones are left out."""
    found, seen = [], set[str]()
    with files.reading(folder, "folder"):
        os.listdir(folder)
    for parent, inner, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))  # A link may lead back up.
        shown = (name for name in sorted(inner) if not name.startswith((".", "__MACOSX", "@eaDir")))
        inner[:] = [name for name in shown if os.path.realpath(Path(parent, name)) not in seen]
        place = Path(parent).relative_to(folder)
        images = (name for name in sorted(names) if is_image_name(name) and name[0] != ".")
        found += [(place / name).as_posix() for name in images]
    if not found:
        raise DataError(f'The folder "{folder}" holds no images.')
    return found


def open_images(path: Path, needs: Needs, root: str = "", folder: Path | None = None) -> ImageList:
    """A folder or list, with its labels as numbers. `root` and `folder` are those of `Finder`."""
    top = next(iter(needs.label_tops), "label")
    if not needs.label_tops:
        needs = replace(needs, labels_optional=True)
    if os.path.isdir(path):
        return _from_folder(path, top, needs)
    lines = list(numbered_lines(path, "image list"))
    head = [line for _, line in lines[:20]]
    find = Finder(path, root, folder)
    in_table = sum(bool(_IN_A_TABLE.search(line)) for line in head)
    heading = re.search(r"[,;|\t]", head[0]) and not re.search(rf"^#|{IMAGE_ENDING}|\d$", head[0])
    if 2 * in_table >= len(head) or (heading and re.search(IMAGE_ENDING, head[-1])):
        return _from_sheet(Sheet(path, [top.casefold(), *_HEADINGS]), top, needs, find)
    matches = [_NAME_AND_REST.fullmatch(line) for line in head]
    plain = [m and m[1] == m[0][: m.end(1)] and _are_numbers(m[2] or "") for m in matches[:1]]
    if any(matches) and not all(plain) and not is_number(head[0].split()[-1]):
        return _from_lines(path, lines, top, needs, find)
    if any(line.startswith(("# ", '"', "'")) for line in head) and any(matches):
        return _from_lines(path, lines, top, needs, find)
    listing = read_image_list(path, root, folder)
    if listing.labels.shape[1] != 1:
        return listing
    values, names = listing.labels[:, 0], needs.class_names
    spelt = {f"{value:g}" for value in np.unique(values)}
    if np.isin(values, range(len(names))).all() and not spelt.issubset(names):
        needs = replace(needs, class_names=())  # Caffe's indices, even if the names are numbers.
    return _labelled(listing, numbering.from_written_numbers(values, top, needs, listing.where))


def lists_images(sheet_path: Path, needs: Needs) -> bool:
    """Whether a table names images, and has no features beside them."""
    with files.reading(sheet_path, "table"), open(sheet_path, "rb") as file:
        if not re.search(IMAGE_ENDING, files.decode(file.read(2**16))):
            return False
    sheet = Sheet(sheet_path, _HEADINGS)
    if len(cells := sheet.row(0)) == 1:
        return True
    taken = {at for top in needs.label_tops for at in columns.named_like(sheet, top, needs)}
    rest = [at for at in range(len(cells)) if at not in taken and not columns.is_index(sheet, at)]
    numbers = sum(bool(is_number(cells[at])) for at in rest)
    return any(map(is_image_name, cells)) and (needs.takes_images or numbers <= (not taken))


def _are_numbers(text: str) -> bool:
    return all(map(is_number, text.split()))


def _labelled(listing: ImageList, found: Numbered) -> ImageList:
    labels = found.values.reshape(len(listing), -1)
    return replace(listing, labels=labels, class_names=list(found.names))


def _unlabelled(
    path: files.PathLike, names: list[str], lines: list[int], find: Finder
) -> ImageList:
    return ImageList(path, names, np.zeros((len(names), 0)), np.array(lines, int), find)


def _from_folder(path: Path, top: str, needs: Needs) -> ImageList:
    names = images_under(path)
    find = Finder(path, os.path.join(path, ""))
    listing = _unlabelled(path, names, [0] * len(names), find)
    if loose := [name for name in names if "/" not in name]:
        if needs.labels_optional:
            return listing
        raise DataError(
            f'"{path / loose[0]}" has no class. Put each image in a subfolder named after its '
            "class, or give a list of images and labels."
        )
    classes = [name.partition("/")[0] for name in names]
    splits = {"train", "training", "val", "valid", "validation", "test", "testing"}
    if splits.issuperset(classes) and all(n.count("/") > 1 for n in names) and needs.targets:
        raise DataError(f'"{path}" holds splits, not classes. Give "{path / classes[0]}".')
    return _labelled(listing, numbering.from_names(classes, top, needs, listing.where))


def _from_sheet(sheet: Sheet, top: str, needs: Needs, find: Finder) -> ImageList:
    cells = sheet.row(0)
    place = next((at for at, cell in enumerate(cells) if is_image_name(cell)), 0)
    listing = _unlabelled(sheet.path, sheet.texts(place), sheet.line_numbers, find)
    others = (at for at in range(len(cells)) if at != place and not columns.is_index(sheet, at))
    own = columns.named_like(sheet, top, needs) or {at: sheet.names[at] for at in others}
    return _labelled(listing, columns.labels(sheet, own, top, needs)) if own else listing


def _from_lines(
    path: Path, lines: list[tuple[int, str]], top: str, needs: Needs, find: Finder
) -> ImageList:
    """Lines whose file names end as images do, below any heading. Labels may then be words."""
    names, cells, numbers = list[str](), list[str](), list[int]()
    for number, line in lines:
        match = None if line.startswith("# ") else _NAME_AND_REST.fullmatch(line)
        if match:
            names.append(match[1])
            cells.append(" ".join((match[2] or "").strip("\"'").split()))
            numbers.append(number)
        elif names and not line.startswith("#"):
            raise FormatError(
                f'"{path}", line {number}: expected an image and its label, found "{line[:200]}".'
            )
    listing = _unlabelled(path, names, numbers, find)
    if not any(cells):
        return listing
    rows = [cell.split() for cell in cells]
    if all(map(_are_numbers, cells)) and len({*map(len, rows)}) == 1 < len(rows[0]):
        return _labelled(listing, Numbered(np.array(rows, float)))
    return _labelled(listing, numbering.from_words(cells, top, needs, listing.where))
