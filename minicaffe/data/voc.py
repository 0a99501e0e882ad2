"""PASCAL VOC's splits and classification labels."""

import re
from pathlib import Path

from minicaffe.data.lists import IMAGE_ENDING, numbered_lines
from minicaffe.errors import FileError, FormatError

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)


def find_year(devkit: Path, year: str | None = None) -> Path:
    """The folder with ImageSets and JPEGImages: `devkit` itself, or its VOC<year>."""
    pattern = f"VOC{year.upper().removeprefix('VOC')}" if year else "*"
    candidates = [devkit, *sorted(devkit.glob(pattern))]
    found = [folder for folder in candidates if (folder / "ImageSets" / "Main").is_dir()]
    if not found:
        raise FileError(f'Expected {pattern}/ImageSets/Main in "{devkit}", and there is none.')
    if len(found) > 1:
        names = " and ".join(folder.name for folder in found)
        raise FileError(f'"{devkit}" holds {names}. Choose one with --year.')
    return found[0]


def read_split(folder: Path, split: str) -> tuple[list[str], dict[Path, list[int]]]:
    """The classes, and each image's label for each: 1 present, -1 absent, 0 difficult.

    The classes are those that have a <class>_<split>.txt, in alphabetical order.
    """
    main, ending = folder / "ImageSets" / "Main", f"_{split}.txt"
    names = sorted(path.name for path in main.glob("[!.]*_*.txt"))
    classes = sorted(name.removesuffix(ending) for name in names if name.endswith(ending))
    if not classes:
        splits = sorted({name.removesuffix(".txt").rpartition("_")[2] for name in names})
        raise FileError(f'"{main}" has no split "{split}"; it has {", ".join(splits) or "none"}.')
    # Without one of VOC's classes, every later column would silently mean another class.
    for name in sorted(set(CLASSES) - set(classes)):
        if len(set(CLASSES) & set(classes)) > len(CLASSES) // 2:
            raise FileError(f'"{main / (name + ending)}" is missing.')
    columns = [_read_class(main / (name + ending)) for name in classes]
    for name, column in zip(classes, columns, strict=True):
        if odd := column.keys() ^ columns[0].keys():
            raise FormatError(
                f'In "{main}", {classes[0]}{ending} and {name}{ending} must list the same images, '
                f'but only one has "{min(odd)}".'
            )
    labels = {}
    for image in columns[0]:
        path = folder / "JPEGImages" / f"{image}.jpg"
        if not path.is_file():
            raise FileError(f'The split "{split}" lists "{image}", but "{path}" is missing.')
        labels[path] = [column[image] for column in columns]
    return classes, labels


def _read_class(path: Path) -> dict[str, int]:
    labels = {}
    for number, line in numbered_lines(path, "VOC class list"):
        *image, label = line.rsplit(None, 1)
        if not image or label not in ("-1", "0", "1", "+1") or image[0] in labels:
            raise FormatError(
                f'"{path}", line {number}: expected a new image name, then -1, 0 or 1, '
                f'found "{line[:200]}".'
            )
        labels[image[0]] = int(label)
    return labels


def read_stems(folder: Path, split: str) -> tuple[Path, list[int], list[str]]:
    """A split's file, and the line and the name, without its ending, of each image in it."""
    main = folder / "ImageSets" / "Main"
    if not (path := main / f"{split}.txt").is_file():
        splits = sorted(file.stem for file in main.glob("[!.]*.txt") if "_" not in file.stem)
        raise FileError(f'"{main}" has no split "{split}"; it has {", ".join(splits) or "none"}.')
    lines, stems = zip(*numbered_lines(path, "VOC split"), strict=True)
    return path, list(lines), list(stems)


def image_names(folder: Path, stems: list[str]) -> list[str]:
    """Their paths from the folder. Sets in VOC's layout often hold other formats than .jpg."""
    found = sorted(folder.glob("JPEGImages/*"), key=lambda path: (path.suffix == ".jpg", path))
    names = {path.stem: path.name for path in found if re.fullmatch(IMAGE_ENDING, path.suffix)}
    return [f"JPEGImages/{names.get(stem, f'{stem}.jpg')}" for stem in stems]
