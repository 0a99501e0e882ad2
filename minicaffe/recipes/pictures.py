"""The labelled pictures of a fine-tuning run: opening, splitting and listing them."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.data.image_sets import open_images
from minicaffe.data.lists import ImageList
from minicaffe.data.needs import Needs, Target
from minicaffe.errors import DataError
from minicaffe.recipes.folds import deal

_PARTS = 5  # of which one is held out


def open_labelled(path: files.PathLike, names: Sequence[str] = ()) -> ImageList:
    """Pictures of one class each. Classes without names are named by their numbers."""
    needs = Needs(class_names=tuple(names), targets={"label": Target.CLASS}, takes_images=True)
    pictures = open_images(Path(path), needs)
    labels = pictures.labels
    if labels.shape[1] != 1:
        raise DataError(
            f'"{path}" has {labels.shape[1]} labels for each picture, and finetune takes one. Give '
            "a folder with a subfolder for each class, or a list with a class after each name."
        )
    names = names or pictures.class_names
    count = len(names) or min(int(labels.max()) + 1, len(labels))
    for row in np.flatnonzero(~np.isin(labels, range(count)))[:1]:
        raise DataError(
            f"{pictures.where(row)}: expected a class from 0 to {max(count - 1, 1)}, found "
            f"{labels[row, 0]:g}. Number the classes from 0, or write their names."
        )
    pictures.class_names = list(names or map(str, range(count)))
    return pictures


def split(pictures: ImageList) -> tuple[ImageList, ImageList]:
    """The pictures to train on, shuffled, and a fifth of each class to choose the weights by."""
    labels = pictures.labels[:, 0].astype(int)
    counts = np.bincount(labels)
    order, part = deal(labels, _PARTS)
    held = (part == 0) & (counts[labels[order]] > 1)  # A class's only picture must be learnt.
    if np.count_nonzero(counts) < 2 or not held.any():
        raise DataError(
            f'"{pictures.source}" has {len(pictures)} picture(s) in {np.count_nonzero(counts)} '
            f"class(es). Give at least two classes, with {_PARTS} pictures or more of each."
        )
    return pictures.subset(order[~held]), pictures.subset(np.sort(order[held]))


def check_unseen(tests: ImageList, pictures: ImageList) -> None:
    if both := set(map(os.path.realpath, _paths(tests))).intersection(
        map(os.path.realpath, _paths(pictures))
    ):
        raise DataError(
            f'{len(both)} of the test pictures, such as "{min(both)}", are also in '
            f'"{pictures.source}". Keep the two sets apart, or leave out --test-data.'
        )


def write_list(path: Path, pictures: ImageList) -> None:
    """As Caffe reads it, from any working directory."""
    rows = zip(_paths(pictures), pictures.labels[:, 0].astype(int).tolist(), strict=True)
    text = "".join(f"{name} {label}\n" for name, label in rows)
    with files.atomic_path(path) as temporary:
        temporary.write_text(text, "utf-8", "surrogateescape")


def _paths(pictures: ImageList) -> list[Path]:
    return [Path(pictures.path(index)).absolute() for index in range(len(pictures))]
