"""Batches of pictures with their label maps, cut and mirrored alike, for any position."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minicaffe.data.batches import Batch, Share, decoders
from minicaffe.data.images import read_image
from minicaffe.data.label_maps import read_classes, read_edges, resize_nearest
from minicaffe.data.pair_lists import Column, PairList
from minicaffe.data.resize import resize, resize_like_pillow
from minicaffe.data.streams import Draws, Order
from minicaffe.data.transform import Transform, batch_array
from minicaffe.errors import DataError, MinicaffeError, format_shape
from minicaffe.ops import Shape

DRAWS = 4
"""A record's random values: for its scale, its mirror, and its crop's row and column."""


class Pair(NamedTuple):
    picture: np.ndarray
    """(C, H, W) bytes."""
    labels: np.ndarray
    size: Shape
    """The picture's before it was scaled."""


@dataclass(frozen=True)
class PairFormat:
    """What is done to a pair, in this order. A size of () leaves it as it is."""

    color: bool
    size: Shape
    antialias: bool = False
    scales: tuple[float, ...] = ()
    """One is drawn for each picture."""
    crop: Shape = ()
    random_crop: bool = False
    void: int | None = None
    """The label of padding, and of a picture that has none. Without it nothing is padded."""
    mirror: bool = False
    label_divisor: int = 1
    """How many times smaller the label top is. There is then no crop."""
    edge_labels: np.ndarray | None = None
    """For maps of edges, not of classes: the label for each of the 256 grey levels."""

    def shapes(self, size: Shape) -> list[Shape]:
        """A record's picture, labels and own size, for a picture of this size."""
        size = self.crop or size
        return [(3 if self.color else 1, *size), (1, *self.shrunk(size)), (1, 1, 2)]

    def shrunk(self, size: Shape) -> Shape:
        return tuple(side // self.label_divisor for side in size)


@dataclass(frozen=True)
class PairReader:
    """Of `transform` it takes only the mean and the scale, which apply to the picture alone."""

    listing: PairList
    form: PairFormat
    transform: Transform

    @contextmanager
    def _blaming(self, index: int) -> Iterator[None]:
        try:
            yield
        except MinicaffeError as error:
            raise type(error)(f"{self.listing.where(index)}: {error}") from error

    def read(self, index: int, draw: int) -> Pair:
        """A pair, resized and scaled."""
        form, (_, name, second) = self.form, self.listing.entries[index]
        with self._blaming(index):
            picture = read_image(self.listing.find(name), form.color)
            labels = self._labels(second, picture.shape[:2])
            sizes = [form.size or picture.shape[:2]]
            if form.scales:  # in float32, where 0.7 times 10 is 7
                scale = np.float32(form.scales[draw % len(form.scales)])
                sizes.append(tuple(max(int(np.float32(side) * scale), 1) for side in sizes[0]))
            for size in sizes:
                is_smoothed = form.antialias and size != picture.shape[:2]
                picture = (resize_like_pillow if is_smoothed else resize)(picture, *size)
                labels = self._resized(labels, form.shrunk(size))
            pair = Pair(picture.transpose(2, 0, 1), labels, sizes[0])
            self._check(pair.picture.shape)
        return pair

    def _labels(self, second: str, size: Shape) -> np.ndarray:
        form, column = self.form, self.listing.column
        if column is not Column.MAP:
            return np.full(size, float(second) if column is Column.NUMBER else form.void or 0)
        path = self.listing.find(second)
        labels = (read_classes if form.edge_labels is None else read_edges)(path)
        height, width = labels.shape
        is_in_proportion = abs(height * size[1] - width * size[0]) < max(size)
        if labels.shape not in (size, form.shrunk(size)) and not (form.size and is_in_proportion):
            turned = ", after any turn that its EXIF data asks for" * ((width, height) == size)
            raise DataError(
                f'the label image "{path}" is {format_shape(labels.shape)} and its picture is '
                f"{format_shape(size)}{turned}; they must have one size"
            )
        return labels

    def _resized(self, labels: np.ndarray, size: Shape) -> np.ndarray:
        if not all(size):
            raise DataError("label_divide_factor is more than the picture's side; lower it")
        return (resize_nearest if self.form.edge_labels is None else resize)(labels, *size)

    def _check(self, shape: Shape) -> None:
        form, mean = self.form, self.transform.mean
        if self.transform.has_mean_image and mean.shape not in (shape, form.shapes(shape[1:])[0]):
            problem = f"the mean_file is {format_shape(mean.shape)}; they must be equal"
        elif len(mean) not in (1, shape[0]):
            problem = f"there are {len(mean)} mean_values; give one, or one for each channel"
        elif form.crop and form.void is None and np.less(shape[1:], form.crop).any():
            problem = f"the crop is {format_shape(form.crop)}; resize the pictures or crop less"
        else:
            return
        raise DataError(f"the picture is {format_shape(shape)}, but {problem}")

    def place(self, index: int, pair: Pair, draws: list[int], out: list[np.ndarray]) -> None:
        """Fill a record's arrays, which have the format's `shapes`."""
        form, (picture, labels, size), (pixels, targets, sizes) = self.form, pair, out
        if not form.crop and picture.shape != pixels.shape:
            raise DataError(
                f"{self.listing.where(index)}: the picture is {format_shape(picture.shape)}, but "
                f"its batch began with {format_shape(pixels.shape)}; resize or crop the pictures, "
                "or use batch_size 1"
            )
        sizes[...] = np.minimum(size, pixels.shape[1:])
        window = []
        for side, wanted, draw in zip(picture.shape[1:], pixels.shape[1:], draws[2:], strict=True):
            slack = max(side - wanted, 0)
            start = draw % (slack + 1) if form.random_crop else slack // 2
            window.append(slice(start, start + wanted))
        rows, columns = window
        mean = self.transform.mean
        if mean.shape == picture.shape:
            mean = mean[:, rows, columns]
        picture, labels = picture[:, rows, columns], labels[rows, columns]
        if picture.shape != pixels.shape:
            pixels[...], targets[...] = 0, form.void
        if form.mirror and draws[1] % 2:
            pixels, targets = pixels[..., ::-1], targets[..., ::-1]
        _, height, width = picture.shape
        pixels[:, :height, :width] = (picture - mean[:, :height, :width]) * self.transform.scale
        targets[0, :height, :width] = (
            labels if form.edge_labels is None else form.edge_labels[labels]
        )


class PairBatches:
    """A batch takes its shape from its first pair. The rest are spread over the threads."""

    def __init__(self, reader: PairReader, order: Order, share: Share, seed: int) -> None:
        self._reader, self._order, self._share = reader, order, share
        self._draws, self._pool = Draws(seed, DRAWS), decoders()

    def __call__(self, position: int, spare: Batch | None) -> Batch:
        reader, indices = self._reader, self._share.of(self._order, position)
        draws = self._share.of(self._draws, position).tolist()
        first = reader.read(indices[0], draws[0][0])
        shapes = enumerate(reader.form.shapes(first.picture.shape[1:]))
        batch = [batch_array((len(indices), *s), spare[i] if spare else None) for i, s in shapes]

        def fill(n: int) -> None:
            pair = reader.read(indices[n], draws[n][0]) if n else first
            reader.place(indices[n], pair, draws[n], [array[n] for array in batch])

        self._pool.map(fill, range(len(indices)))
        return batch
