"""Making AnnotatedData's database, from a list of pictures and annotations or from a VOC folder."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from minicaffe import files, outputs
from minicaffe.data import voc
from minicaffe.data.annotated import annotated_datum
from minicaffe.data.annotation_files import (
    Annotation,
    label_map_for,
    label_map_text,
    read_annotation,
    read_label_map,
)
from minicaffe.data.batches import ListedImages
from minicaffe.data.convert import ImageSet, check_same_size
from minicaffe.data.datums import raw_datum
from minicaffe.data.lists import IMAGE_ENDING, Finder, ImageList, numbered_lines, read_image_list
from minicaffe.data.resize import resize
from minicaffe.errors import DataError, FileError, FormatError, format_shape, suggest
from minicaffe.progress import Progress, unwatched
from minicaffe.schema import pb

logger = logging.getLogger(__name__)

_PAIR = re.compile(rf'"?(.+?{IMAGE_ENDING})"?[\s,;]+"?([^"]+?)"?[\s,;]*')


@dataclass(frozen=True)
class Storage:
    """How pictures are stored. Fields that `convert_images` also has mean the same.

    A picture is enlarged until its short side is `min_dim`, and then shrunk until its long side
    fits `max_dim`. 0 is no limit.
    """

    backend: str = "lmdb"
    size: tuple[int, int] = (0, 0)
    min_dim: int = 0
    max_dim: int = 0
    gray: bool = False
    shuffle: bool = False
    seed: int | None = None
    same_size: bool = False
    encoding: str | None = None
    replace: bool = False

    def __post_init__(self) -> None:
        if min(self.min_dim, self.max_dim) < 0 or 0 < self.max_dim < self.min_dim:
            raise DataError(f"Expected 0 <= min_dim <= max_dim: {self.min_dim}, {self.max_dim}.")
        if any(self.size) and (self.min_dim or self.max_dim):
            raise DataError("Give -resize_height and -resize_width, or -min_dim and -max_dim.")

    def resized(self, image: np.ndarray) -> np.ndarray:
        sides = image.shape[:2]
        factor = max(self.min_dim / min(sides), 1)
        if 0 < self.max_dim < int(factor * max(sides)):
            factor = self.max_dim / max(sides)
        height, width = self.size if any(self.size) else (max(round(s * factor), 1) for s in sides)
        return resize(image, height, width)


class Converted(NamedTuple):
    images: int
    boxes: int
    label_map: Path | None
    """The label map that was written, if one was."""


def convert_annotations(
    listing: Path,
    output: Path,
    *,
    root: str = "",
    label_type: str | None = "xml",
    label_map: Path | None = None,
    check_label: bool = False,
    storage: Storage = Storage(),
    progress: Progress = unwatched,
) -> Converted:
    """Write the pictures of a list, each of whose lines names a picture and its annotation.

    `label_type` is "xml", "json" or "txt", or None if each line has a class's number instead.
    Without a `label_map`, one is written beside the output. With `check_label`, a name may
    occur in the map only once.
    """
    if label_type is None:
        images = read_image_list(listing, root)
        _write(images, None, {}, output, storage, progress)
        return Converted(len(images), 0, None)
    pairs = [
        (number, *pair)
        for number, line in numbered_lines(listing, "list")
        for pair in _pairs(line, f'"{listing}", line {number}')
    ]
    lines, names, notes = zip(*pairs, strict=True)
    images = _image_list(listing, names, lines, root)
    labelling = _Labelling(label_type, label_map, check_label)
    return _convert(images, list(map(images.find, notes)), labelling, output, storage, progress)


def convert_voc_boxes(
    devkit: Path,
    split: str,
    output: Path,
    *,
    year: str | None = None,
    label_map: Path | None = None,
    check_label: bool = False,
    storage: Storage = Storage(encoding=""),
    progress: Progress = unwatched,
) -> Converted:
    """As `convert_annotations`, for a split of a VOC folder.

    A new label map has the classes of the whole folder, so that its splits agree.
    """
    folder = voc.find_year(devkit, year)
    listing, lines, stems = voc.read_stems(folder, split)
    root = os.path.join(folder.absolute(), "")
    images = _image_list(listing, voc.image_names(folder, stems), lines, root)
    notes = [os.path.join(folder, "Annotations", f"{stem}.xml") for stem in stems]
    others = sorted(set(map(str, folder.glob("Annotations/[!.]*.xml"))) - set(notes))
    labelling = _Labelling("xml", label_map, check_label, others)
    return _convert(images, notes, labelling, output, storage, progress)


class _Labelling(NamedTuple):
    kind: str
    label_map: Path | None
    unique: bool
    others: Sequence[str] = ()
    """Further annotations, whose names a new map must have too."""


def _pairs(line: str, where: str) -> list[tuple[str, str]]:
    """Names may hold spaces, if the picture's ends as pictures' do."""
    words = line.split()
    are_pairs = all(re.search(f"{IMAGE_ENDING}$", word) for word in words[::2])
    if len(words) % 2 or not are_pairs:
        if match := _PAIR.fullmatch(line):
            return [(match[1], match[2])]
        if len(words) != 2:
            raise FormatError(
                f"{where}: expected a picture's file and its annotation's, found \"{line[:200]}\"."
            )
    return list(zip(words[::2], words[1::2], strict=True))


def _image_list(source: Path, names: Sequence[str], lines: Sequence[int], root: str) -> ImageList:
    labels = np.full((len(names), 1), -1)
    return ImageList(source, list(names), labels, np.array(lines), Finder(source, root))


def _convert(
    images: ImageList,
    notes: list[str],
    labelling: _Labelling,
    output: Path,
    storage: Storage,
    progress: Progress,
) -> Converted:
    for index, note in enumerate(notes):
        if not os.path.exists(note):
            is_class = os.path.basename(note).lstrip("-").isdecimal()
            advice = " For class numbers, add --anno_type=classification." if is_class else ""
            raise FileError(f'{images.where(index)}: the annotation "{note}" is missing.{advice}')
    annotations = {note: read_annotation(note, labelling.kind) for note in notes}
    names = _names(annotations)
    new_map = None
    if labelling.label_map:
        labels = read_label_map(labelling.label_map, labelling.unique)
        for name in sorted(names.keys() - labels.keys()):
            raise DataError(
                f'"{names[name]}" has the class "{name}", which "{labelling.label_map}" lacks'
                f"{suggest(name, labels)}. Add an item for it."
            )
    else:
        names |= _names({note: read_annotation(note, "xml") for note in labelling.others})
        labels = label_map_for(names)
        new_map = output.with_name(f"{output.name}_labelmap.prototxt") if names else None
    if new_map and new_map.exists() and not storage.replace:
        raise FileError(
            f'"{new_map}" already exists. Use it with --label_map_file, or --overwrite.'
        )
    _write(images, [(note, annotations[note]) for note in notes], labels, output, storage, progress)
    if new_map:
        with files.atomic_path(new_map) as temporary:
            temporary.write_text(label_map_text(labels), "utf-8")
    return Converted(len(images), sum(len(annotations[note].boxes) for note in notes), new_map)


def _names(annotations: dict[str, Annotation]) -> dict[str, str]:
    """Each class name, and a file that has it."""
    boxes = ((box, note) for note, annotation in annotations.items() for box in annotation.boxes)
    return {box.name: note for box, note in boxes if isinstance(box.name, str)}


def _write(
    images: ImageList,
    annotations: list[tuple[str, Annotation]] | None,
    labels: dict[str, int],
    output: Path,
    storage: Storage,
    progress: Progress,
) -> None:
    outputs.check_data_set(output, storage.backend)
    listed = ListedImages(images, not storage.gray, storage.size)
    image_set = ImageSet(listed, progress, storage.shuffle, storage.seed)
    classes, first = image_set.whole_labels(), image_set.order[0]
    first_shape = storage.resized(images.read(first, listed.color)).shape
    doubts: dict[str, set[str]] = {}

    def record(index: int) -> bytes:
        original = images.read(index, listed.color)
        image = storage.resized(original)
        if storage.same_size:
            check_same_size(images, index, image.shape, first, first_shape)
        if storage.encoding is None:
            datum = pb.Datum.FromString(raw_datum(image, classes[index]))
        else:
            data = image_set.encoded(index, image, storage.encoding, image is not original)
            datum = pb.Datum(data=data, label=classes[index], encoded=True)
            datum.height, datum.width, datum.channels = image.shape
        if annotations is None:
            return annotated_datum(datum, None)
        note, annotation = annotations[index]
        corners = _unit_corners(note, annotation, original.shape[:2], doubts)
        boxes = [
            (labels[name] if isinstance(name, str) else name, unit, difficult)
            for (name, _, difficult), unit in zip(annotation.boxes, corners.tolist(), strict=True)
        ]
        return annotated_datum(datum, boxes)

    image_set.write_records(output, storage.backend, storage.replace, record)
    for doubt, notes in sorted(doubts.items()):
        logger.warning('%d annotation(s), such as "%s", %s.', len(notes), min(notes), doubt)


def _unit_corners(
    note: str, annotation: Annotation, size: tuple[int, int], doubts: dict[str, set[str]]
) -> np.ndarray:
    """Nothing is taken off for PASCAL's counting from 1. `doubts` gains what looks wrong."""
    height, width = stated = annotation.size if all(annotation.size) else size
    if stated != size and stated == size[::-1]:
        raise DataError(
            f'"{note}" has height {height:g} and width {width:g}, but its picture, upright by any '
            f"EXIF data, is HxW = {format_shape(size)}. Turn the picture, or correct the size."
        )
    corners = np.reshape([box.corners for box in annotation.boxes], (-1, 4)) / ([width, height] * 2)
    checks = {
        "state another size than the picture's; boxes go by the stated one": stated != size,
        "have a box that leaves the picture": ((corners < 0) | (corners > 1)).any(),
        "have a box without area, which is never served": (corners[:, 2:] <= corners[:, :2]).any(),
    }
    for doubt in filter(checks.__getitem__, checks):
        doubts.setdefault(doubt, set()).add(note)
    return corners
