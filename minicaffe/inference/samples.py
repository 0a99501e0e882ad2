"""Reading images and arrays as a net's inputs, one sample at a time."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from minicaffe import files
from minicaffe.data.arrays import ArrayFile, Table, array_file_kind
from minicaffe.data.dataset import open_data
from minicaffe.data.forms import Form, array_names, form_of, parts_of
from minicaffe.data.image_sets import is_image_name, open_images
from minicaffe.data.images import read_image
from minicaffe.data.lists import ImageList, numbered_lines
from minicaffe.data.needs import Needs
from minicaffe.errors import DataError, NetError, format_shape
from minicaffe.inference.preprocessing import Preprocessing, Preprocessor
from minicaffe.net.needs import needs_of
from minicaffe.net.net import check_channels_first
from minicaffe.net.rewrite import input_names
from minicaffe.net.survey import sample_shapes
from minicaffe.ops import Shape
from minicaffe.schema import pb
from minicaffe.schema.kinds import TEXT, identify_file

Arrays = dict[str, np.ndarray]
Input = files.PathLike | np.ndarray
"""An image, a folder or list of images, a table, or an array in the net's layout."""
Inputs = Input | Iterable[Input]

_ROWS_BYTES = 2**25  # read from an array file at a time


class Sample(NamedTuple):
    """A value for each of the net's inputs, without the batch axis."""

    name: str
    arrays: Arrays
    labels: Arrays
    size: Shape = ()
    """The height and width of its image file, if it has one."""


class Samples:
    """The samples for an `inference_part` that leads to `blobs`. They can be read once.

    `source` is the net's file, and `root` what the names in an image list are relative to.

    Attributes:
        count: the number of samples.
        batch_size: the batch size that the definition states, or 1.
        files: the files named as inputs, and those of arrays that their lists name.
        images: the image file of each sample that has one, in order.
        class_names: what the labels stand for, if the inputs name their classes.
        names_differ: whether some inputs number their classes in another way.
    """

    def __init__(
        self,
        inputs: Inputs,
        part: pb.NetParameter,
        blobs: list[str],
        source: Path | None,
        preprocessing: Preprocessing | None = None,
        root: files.PathLike = "",
    ) -> None:
        given = [inputs] if isinstance(inputs, str | os.PathLike | np.ndarray) else list(inputs)
        if not given:
            raise DataError("name the images or arrays to run the net on, after the net")
        self._root, self._inputs = os.fspath(root), input_names(part, blobs)
        if not self._inputs:
            raise NetError("the net has no input for the samples")
        self._declared = sample_shapes(part, source)
        shape = self._declared.get(self._inputs[0], ())
        self.batch_size = shape[0] if shape else 1
        layer = next(spec for spec in part.layer if self._inputs[0] in spec.top)
        options = preprocessing or Preprocessing()
        self._preprocessor = Preprocessor(options, layer, shape, source.parent if source else None)
        self._has_size = bool(self._preprocessor.size) or options.size is not None
        tops = tuple(dict.fromkeys([*self._inputs, "label"]))
        self._needs = replace(needs_of(part), tops=tops, labels_optional=True)
        self.class_names: list[str] = []
        self.names_differ = False
        self.files = [path for path in given if not isinstance(path, np.ndarray)]
        self.images: list[str] = []
        counts, self._streams = zip(*map(self._open, given), strict=True)
        self.count: int = sum(counts)

    def __iter__(self) -> Iterator[Sample]:
        return chain.from_iterable(self._streams)

    def _open(self, given: Input) -> tuple[int, Iterator[Sample]]:
        """How many samples an input holds, and each of them."""
        if isinstance(given, np.ndarray):
            return self._array(given, "array")
        path, name = Path(given), os.fspath(given)
        if not parts_of(name):
            if path.is_dir():
                return self._images(open_images(path, self._needs), name)
            if is_image_name(name) or _is_other_binary(path):
                self.images.append(name)
                return 1, map(self._image, [name])
            if array_file_kind(path) == "npy" or path.suffix.lower() == ".npy":
                return self._array(ArrayFile(name, "array"), name)
            if form_of(path) is Form.ARRAY_LIST and not _lists_arrays(path):
                return self._images(open_images(path, self._needs, self._root))
        dataset = open_data(name, self._needs_for(path), root=self._root)
        if isinstance(dataset.records, ImageList):
            return self._images(dataset.records)
        self._note_names(dataset.class_names)
        return self._table(dataset.records, name)

    def _needs_for(self, path: Path) -> Needs:
        """Every array whose name starts with "label" goes along with the inputs."""
        names = array_names(os.fspath(path))
        if names is None:
            return self._needs
        labels = sorted(name for name in names - {*self._inputs} if name.startswith("label"))
        tops = (*self._inputs, *labels)
        return replace(self._needs, tops=tops, class_names=(), labels_optional=False)

    def _note_names(self, names: list[str]) -> None:
        """Later inputs number their classes as the first does."""
        if names and self.class_names not in ([], names):
            self.names_differ = True
        self.class_names = self.class_names or names
        self._needs = replace(
            self._needs, class_names=tuple(self.class_names) or self._needs.class_names
        )

    def _images(self, listed: ImageList, folder: str = "") -> tuple[int, Iterator[Sample]]:
        self._note_names(listed.class_names)
        self.images += map(listed.path, range(len(listed)))
        labels = listed.labels[:, 0] if listed.labels.shape[1] == 1 else listed.labels

        def images() -> Iterator[Sample]:
            for index, name in enumerate(listed.names):
                title = str(Path(folder, name)) if folder else name
                sample = self._image(title, listed.read(index, self._colour()))
                yield sample._replace(labels={"label": labels[index]} if labels.size else {})

        return len(listed), images()

    def _array(self, given: np.ndarray | ArrayFile, title: str) -> tuple[int, Iterator[Sample]]:
        array = given.array("array") if isinstance(given, ArrayFile) else given
        name = self._only_input("one array")
        if array.dtype.kind not in "biuf" or not array.shape or not prod(array.shape):
            raise DataError(f'"{title}" must hold real numbers, a sample along its first axis.')
        count, stored = (
            array.shape[0],
            given.rows("array") if isinstance(given, ArrayFile) else given,
        )
        if array.shape == self._declared.get(name, ())[1:]:
            count, stored = 1, np.array([list(stored)])
        rows = (self._fitted(name, np.asarray(row)[None])[0] for row in stored)
        return count, (Sample(f"{title}[{i}]", {name: x}, {}) for i, x in enumerate(rows))

    def _table(self, table: Table, path: str) -> tuple[int, Iterator[Sample]]:
        labels = [name for name in table.names if name not in self._inputs]
        self.files += [part.path for part in parts_of(path).values()]
        self.files += [file.name for file in table.files]

        def rows() -> Iterator[Sample]:
            step = max(1, _ROWS_BYTES // table.row_bytes)
            for start in range(0, table.count, step):
                stop = min(start + step, table.count)
                read = dict(zip(table.names, table.allocate(stop - start), strict=True))
                table.read([(start, stop)], list(read.values()))
                inputs = {name: self._fitted(name, read[name]) for name in self._inputs}
                for i in range(stop - start):
                    arrays = {name: array[i] for name, array in inputs.items()}
                    yield Sample(f"{path}[{start + i}]", arrays, {k: read[k][i] for k in labels})

        return table.count, rows()

    def _image(self, name: str, pixels: np.ndarray | None = None) -> Sample:
        pixels = read_image(name, self._colour()) if pixels is None else pixels
        array = self._preprocessor.image(pixels)[0]
        return Sample(name, {self._inputs[0]: array}, {}, pixels.shape[:2])

    def _only_input(self, kind: str) -> str:
        if len(self._inputs) > 1:
            raise NetError(
                f"{kind} fills one input, and the net has {self._inputs}; "
                "give an .npz or .h5 file with an array for each"
            )
        return self._inputs[0]

    def _colour(self) -> bool:
        name, channels = self._only_input("an image"), self._preprocessor.channels
        shape = self._declared.get(name, (1, channels, 1, 1))
        if len(shape) != 4 or channels not in (1, 3):
            raise NetError(
                f'input "{name}" is {format_shape(shape)}, which is not a batch of images; give '
                "arrays, or put the net that computes them first and name this one with --then"
            )
        if not self._has_size:
            raise NetError(f'the net does not say what size "{name}" has; give --size H,W')
        return channels == 3

    def _fitted(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Rows in the input's own shape, if they are flat or differ only in axes of length 1."""
        wanted = self._declared.get(name, ())[1:]
        squeezed = [[n for n in shape if n != 1] for shape in (rows.shape[1:], wanted)]
        if name in self._declared and squeezed[0] in (squeezed[1], [prod(wanted)]):
            rows = rows.reshape(len(rows), *wanted)
        check_channels_first(name, rows.shape, self._declared.get(name, ()))
        return self._preprocessor.arrays(rows) if name == self._inputs[0] else rows


def _is_other_binary(path: Path) -> bool:
    """Whether a file can only be an image, whatever its name."""
    if array_file_kind(path) or path.suffix.lower() in (".mat", ".npy", ".txt", ".csv", ".tsv"):
        return False
    return identify_file(path, "input") != TEXT


def _lists_arrays(path: Path) -> bool:
    """As opposed to images whose names have no endings."""
    first = next(numbered_lines(path, "list"))[1]
    return first.lower().endswith((".h5", ".hdf5", ".npz"))
