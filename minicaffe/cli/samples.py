"""Running a trained net over images or arrays, a batch at a time, each sample once."""

import argparse
from collections.abc import Iterator
from itertools import chain, groupby, islice
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from minicaffe import files
from minicaffe.cli import common, inference
from minicaffe.cli.preprocessing import Preprocessing, load_array
from minicaffe.data.arrays import Table, array_file_kind
from minicaffe.data.images import read_image
from minicaffe.data.lists import read_image_list
from minicaffe.errors import DataError, MinicaffeError, NetError, format_shape
from minicaffe.export import probes
from minicaffe.net import Net, rewrite
from minicaffe.ops import Shape
from minicaffe.schema import Message

Arrays = dict[str, np.ndarray]

_IMAGES = {".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".gif", ".tif", ".tiff", ".webp"}
_LISTS = {".txt", ".lst", ".list"}
_TABLES = {".h5", ".hdf5", ".npz"}
_ROWS_BYTES = 2**25  # read from an array file at a time


class Batch(NamedTuple):
    """Samples' names, the net's inputs or results for them, and their labels, if they have any.

    `sizes` has the height and width of those that are image files.
    """

    names: list[str]
    arrays: Arrays
    labels: Arrays
    sizes: list[Shape]


class Samples:
    """The files that the command line names, as the inputs of a net.

    Attributes:
        count: the number of samples.
        net: the net, built for the first sample's shape.
    """

    def __init__(
        self, args: argparse.Namespace, paths: list[str], part: Message, blobs: list[str]
    ) -> None:
        self._root, self._inputs = args.root, rewrite.input_names(part, blobs)
        if not self._inputs:
            raise NetError("the net has no input for the samples")
        self._declared = inference.data_shapes(part, args)
        first = self._declared.get(self._inputs[0], ())
        source = next(spec for spec in part.layer if self._inputs[0] in spec.top)
        folder = Path(common.model_path(args)).parent
        self._preprocessing = Preprocessing(args, source, first, folder)
        self._has_size = bool(self._preprocessing.size) or args.size is not None
        counts, streams = zip(*map(self._open, paths), strict=True)
        self.count: int = sum(counts)
        stream = chain.from_iterable(streams)
        head = next(stream)
        self._stream = chain([head], stream)
        self._declared_batch = first[0] if first else 1
        self._batch = args.batch_size or self._declared_batch
        shapes = {name: (self._declared_batch, *x.shape) for name, x in head.arrays.items()}
        self.net: Net = inference.trained_net(args, rewrite.with_inputs(part, shapes, blobs))

    def _open(self, path: str) -> tuple[int, Iterator[Batch]]:
        """How many samples a path holds, and each of them, without the batch axis."""
        file = Path(path)
        if file.is_dir():
            with files.reading(file, "folder"):
                found = [p for p in sorted(file.iterdir()) if p.suffix.lower() in _IMAGES]
            if not (found := [p for p in found if not p.name.startswith(".")]):
                raise DataError(f'The folder "{path}" holds no images.')
            return len(found), (self._image(str(image)) for image in found)
        if file.suffix.lower() in _LISTS:
            listed = read_image_list(file, self._root)
            if Path(listed.names[0]).suffix.lower() in _TABLES:
                return self._table(file)
            labels = listed.labels[:, 0] if listed.labels.shape[1] == 1 else listed.labels

            def images() -> Iterator[Batch]:
                for index, name in enumerate(listed.names):
                    sample = self._image(name, listed.read(index, self._colour()))
                    yield sample._replace(labels={"label": labels[index]} if labels.size else {})

            return len(listed), images()
        if file.suffix.lower() == ".npy":
            return self._npy(path)
        if file.suffix.lower() not in _IMAGES and array_file_kind(file):
            return self._table(file)
        return 1, map(self._image, [path])

    def _only_input(self, kind: str) -> str:
        if len(self._inputs) > 1:
            raise NetError(
                f"{kind} fills one input, and the net has {self._inputs}; "
                "give an .npz or .h5 file with an array for each"
            )
        return self._inputs[0]

    def _colour(self) -> bool:
        name, channels = self._only_input("an image"), self._preprocessing.channels
        shape = self._declared.get(name, (1, channels, 1, 1))
        if len(shape) != 4 or channels not in (1, 3):
            raise NetError(
                f'input "{name}" is {format_shape(shape)}, which is not a batch of images; give '
                "arrays, or put the net that computes them first and name this one with --then"
            )
        if not self._has_size:
            raise NetError(f'the net does not say what size "{name}" has; give --size H,W')
        return channels == 3

    def _image(self, name: str, pixels: np.ndarray | None = None) -> Batch:
        pixels = read_image(name, self._colour()) if pixels is None else pixels
        array = self._preprocessing.image(pixels)[0]
        return Batch([name], {self._inputs[0]: array}, {}, [pixels.shape[:2]])

    def _fitted(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Rows in the input's own shape, if they are flat or differ only in axes of length 1."""
        wanted = self._declared.get(name, ())[1:]
        squeezed = [[n for n in shape if n != 1] for shape in (rows.shape[1:], wanted)]
        if name in self._declared and squeezed[0] in (squeezed[1], [prod(wanted)]):
            rows = rows.reshape(len(rows), *wanted)
        return self._preprocessing.arrays(rows) if name == self._inputs[0] else rows

    def _npy(self, path: str) -> tuple[int, Iterator[Batch]]:
        name, array = self._only_input("an .npy file"), load_array(path)
        if array.shape == self._declared.get(name, ())[1:]:
            array = array[None]
        rows = (self._fitted(name, array[i : i + 1])[0] for i in range(len(array)))
        return len(array), (Batch([f"{path}[{i}]"], {name: x}, {}, []) for i, x in enumerate(rows))

    def _table(self, path: Path) -> tuple[int, Iterator[Batch]]:
        others = set(Table(path, self._inputs).files[0].names()).difference(self._inputs)
        labels = sorted(name for name in others if name.startswith("label"))
        table = Table(path, [*self._inputs, *labels])

        def rows() -> Iterator[Batch]:
            step = max(1, _ROWS_BYTES // table.row_bytes)
            for start in range(0, table.count, step):
                stop = min(start + step, table.count)
                read = dict(zip(table.names, table.allocate(stop - start), strict=True))
                table.read([(start, stop)], list(read.values()))
                inputs = {name: self._fitted(name, read[name]) for name in self._inputs}
                for i in range(stop - start):
                    arrays = {name: array[i] for name, array in inputs.items()}
                    yield Batch(
                        [f"{path}[{start + i}]"], arrays, {k: read[k][i] for k in labels}, []
                    )

        return table.count, rows()

    def _batches(self) -> Iterator[Batch]:
        def kind(sample: Batch) -> list:
            arrays = {**sample.labels, **sample.arrays}
            return [len(sample.sizes), *((name, x.shape) for name, x in arrays.items())]

        for _, alike in groupby(self._stream, kind):
            while chosen := list(islice(alike, self._batch)):
                names, arrays, labels, sizes = zip(*chosen, strict=True)
                stacks = [
                    {k: np.stack([d[k] for d in ds]) for k in ds[0]} for ds in (arrays, labels)
                ]
                yield Batch([*chain(*names)], stacks[0], stacks[1], [*chain(*sizes)])

    def run(self, blobs: list[str], by_row: bool = True) -> Iterator[Batch]:
        """Each batch with these blobs as its arrays, which last until the next batch.

        With `by_row` a blob must have a row for each sample.
        """
        net = self.net
        for batch in self._batches():
            count = rows = len(batch.names)
            inputs = batch.arrays
            fits = probes.accepts(net, {name: x.shape for name, x in inputs.items()})
            if not fits or (by_row and any(net.blobs[b].shape[:1] != (count,) for b in blobs)):
                rows = max(count, self._declared_batch)  # The definition spells its batch out.
                inputs = {name: np.resize(x, (rows, *x.shape[1:])) for name, x in inputs.items()}
            probes.load(net, inputs)
            try:
                net.run_forward()
            except MinicaffeError as error:
                error.args = (f'in the batch that starts with "{batch.names[0]}": {error}',)
                raise
            if by_row:
                yield batch._replace(arrays=rows_of(net, blobs, rows, count))
            else:
                yield batch._replace(arrays={name: net.blobs[name].read() for name in blobs})


def rows_of(net: Net, blobs: list[str], batch: int, count: int) -> Arrays:
    """The first `count` rows of blobs that have one for each sample of the batch."""
    for name in blobs:
        if net.blobs[name].shape[:1] != (batch,):
            raise NetError(
                f'blob "{name}" is {format_shape(net.blobs[name].shape)} for a batch of {batch}, '
                "so it has no row for each sample; choose another blob"
            )
    return {name: net.blobs[name].read()[:count] for name in blobs}
