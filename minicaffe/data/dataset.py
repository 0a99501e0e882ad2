"""Records in any form that people have them, as one kind of object."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from minicaffe import files
from minicaffe.data.arrays import Table
from minicaffe.data.forms import Form, form_of, parts_of
from minicaffe.data.image_sets import lists_images, open_images
from minicaffe.data.lists import ImageList
from minicaffe.data.needs import Needs
from minicaffe.data.tables import Gathered, gather
from minicaffe.errors import DataError, suggest


class Dataset:
    """A table, or labelled images.

    Attributes:
        count: the number of records.
        class_names: empty if the labels are numbers.
        columns: what a table calls its features, as `Needs.columns` has it.
        source: what a data layer reads it from. It is empty for records held in memory.
    """

    def __init__(
        self,
        records: Table | ImageList,
        tops: Sequence[str],
        source: str = "",
        class_names: Sequence[str] = (),
        columns: str = "",
    ) -> None:
        self.records, self.tops, self.source = records, tuple(tops), source
        self.class_names, self.columns = list(class_names), columns
        self.count: int = records.count if isinstance(records, Table) else len(records)
        self.is_images: bool = isinstance(records, ImageList)

    def arrays(self) -> dict[str, np.ndarray]:
        """Every record as float32, by top, not to be written to. Images give only their labels."""
        records = self.records
        if isinstance(records, Table):
            whole = records.held(0)
            return {top: x[: self.count] for top, x in zip(records.names, whole, strict=True)}
        labels = records.labels.astype(np.float32)
        labels = labels[:, 0] if labels.shape[1] == 1 else labels
        return dict.fromkeys(self.tops[1:2] or ["label"], labels) if labels.size else {}

    def labels(self, top: str) -> np.ndarray | None:
        """One top as (records, values), unless it is a map or is too large to look through."""
        records = self.records
        if isinstance(records, ImageList):
            return records.labels if records.labels.size and top != self.tops[0] else None
        shape = records.shapes[records.names.index(top)]
        if prod(shape) > max(shape, default=1) or prod(shape) * self.count > 2**25:
            return None
        return np.concatenate([file.read(top).reshape(-1, prod(shape)) for file in records.files])

    def subset(self, rows: np.ndarray) -> "Dataset":
        """Those records in that order. Those of a table are held in memory."""
        if not len(rows := np.arange(self.count)[rows]):
            raise DataError("a subset needs at least one record")
        return Dataset(self.records.subset(rows), self.tops, "", self.class_names, self.columns)


Data = files.PathLike | Mapping[str, ArrayLike] | Dataset
"""A file, a folder, TOP=FILE[:ARRAY],..., or arrays by top."""


def open_data(data: Data, needs: Needs, folder: Path | None = None, root: str = "") -> Dataset:
    """Relative names are also tried from `folder`. `root` goes before an image list's names."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Mapping):
        return _from_table(_from_memory(data, needs), "")
    source, path = os.fspath(data), files.resolve(data, folder)
    form = None if parts_of(source, folder) else form_of(path)
    if form is Form.ARRAY_LIST:
        tops = [top for top in needs.tops if not needs.can_lack(top)]
        return Dataset(Table(path, tops, folder), tops, source)
    if form is Form.IMAGES or (form is Form.SHEET and lists_images(path, needs)):
        tops = [needs.feature_top, *needs.label_tops]
        images = open_images(path, replace(needs, tops=tuple(tops)), root, folder)
        return Dataset(images, tops, source, images.class_names)
    return _from_table(gather(source, needs, folder), source)


def _from_table(found: Gathered, source: str) -> Dataset:
    table = found.table()
    return Dataset(table, table.names, source, found.class_names, found.columns)


def _from_memory(arrays: Mapping[str, ArrayLike], needs: Needs) -> Gathered:
    found = Gathered("the arrays", needs)
    for top in needs.tops:
        if top not in arrays:
            raise DataError(
                f'There is no array "{top}"{suggest(top, arrays)}. Name one after each of the '
                f"net's tops: {', '.join(needs.tops)}."
            )
        found.add_array(top, np.asarray(arrays[top]))
    return found
