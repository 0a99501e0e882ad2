"""Making data sets: from an image list, from a VOCdevkit, and their mean image."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from minicaffe import files, outputs
from minicaffe.data import voc
from minicaffe.data.arrays import Table, array_file_kind
from minicaffe.data.batches import ListedImages, decoders
from minicaffe.data.classes import Labels, read_names
from minicaffe.data.database import Database
from minicaffe.data.datums import encoded_datum, raw_datum
from minicaffe.data.hdf5_writer import write_hdf5
from minicaffe.data.image_sets import open_images
from minicaffe.data.images import decode_image, encode_image
from minicaffe.data.lists import ImageList
from minicaffe.data.lmdb_file import Lmdb
from minicaffe.data.needs import Needs
from minicaffe.data.stores import LevelDb, backend_of
from minicaffe.errors import DataError, FileError, format_shape
from minicaffe.ops import Shape
from minicaffe.progress import Progress, unwatched
from minicaffe.random import Random
from minicaffe.schema.blobs import legacy_blob

logger = logging.getLogger(__name__)

T = TypeVar("T")

_GROUP = 32  # images in memory at a time
_LONGEST_KEY = 511
_DATABASE_FILE = re.compile(
    r"(data|lock)\.mdb|CURRENT|LOCK|LOG(\.old)?|MANIFEST-\d+|\d+\.(ldb|sst|log)"
)


def convert_images(
    listing: Path,
    output: Path,
    *,
    root: str = "",
    backend: str | None = None,
    size: tuple[int, int] = (0, 0),
    gray: bool = False,
    shuffle: bool = False,
    seed: int | None = None,
    same_size: bool = False,
    encoding: str | None = None,
    replace: bool = False,
    labels: Labels = None,
    progress: Progress = unwatched,
) -> int:
    """Write the images of a list, or of a folder for each class, and return their number.

    `backend` is "lmdb", "leveldb" or "hdf5"; by default the output's name chooses HDF5, or else
    LMDB. `size` is the height and width to resize to. An `encoding` of None stores raw pixels, ""
    keeps each file's own format, and an extension such as "png" chooses one. Class names are
    numbered as in `labels`, or else in sorted order.
    """
    backend = backend or ("hdf5" if output.suffix.lower() in (".h5", ".hdf5") else "lmdb")
    outputs.check_data_set(output, backend)
    if backend == "hdf5" and encoding is not None:
        raise DataError("HDF5 holds pixels; drop -encoded and -encode_type, or write an LMDB.")
    needs = Needs(class_names=tuple(read_names(labels or ())))
    images = ListedImages(open_images(listing, needs, root), not gray, size)
    if names := images.listing.class_names:
        logger.info("The classes, from label 0: %s", ", ".join(names))
        if backend != "hdf5" and not shuffle and listing.is_dir():
            logger.warning("The records are sorted by class. For training, add -shuffle.")
    image_set = ImageSet(images, progress, shuffle, seed)
    if backend == "hdf5":
        image_set.write_hdf5(output, replace)
    else:
        image_set.write_database(output, backend, replace, encoding, same_size)
    return len(images.listing)


class ImageSet:
    """The images of a list, to be written to a data set."""

    def __init__(
        self, images: ListedImages, progress: Progress, shuffle: bool, seed: int | None
    ) -> None:
        self.images, self.progress = images, progress
        self.order = np.arange(len(images.listing))
        if shuffle:
            Random(seed).shuffle(self.order)

    def _groups(self, job: Callable[[int], T]) -> Iterator[tuple[np.ndarray, list[T]]]:
        pool = decoders()
        self.progress(0, len(self.order))
        for start in range(0, len(self.order), _GROUP):
            indices = self.order[start : start + _GROUP]
            yield indices, pool.map(job, indices)
            self.progress(start + len(indices), len(self.order))

    def _reader(self, same_size: bool) -> Callable[[int], np.ndarray]:
        first = self.order[0]
        shape = self.images.read(first).shape

        def read(index: int) -> np.ndarray:
            image = self.images.read(index)
            if same_size:
                check_same_size(self.images.listing, index, image.shape, first, shape)
            return image

        return read

    def write_hdf5(self, path: Path, replace: bool) -> None:
        """Bytes "data" (N, C, H, W), and float32 "label" (N,) or (N, K) if the list has labels."""
        labels = self.images.listing.labels.astype(np.float32)

        def batches() -> Iterator[dict[str, np.ndarray]]:
            for indices, images in self._groups(self._reader(same_size=True)):
                rows = {"data": np.stack(images).transpose(0, 3, 1, 2)}
                if labels.size:
                    rows["label"] = labels[indices] if labels.shape[1] > 1 else labels[indices, 0]
                yield rows

        write_hdf5(path, batches(), replace, self.images.listing.class_names)

    def write_database(
        self, path: Path, backend: str, replace: bool, encoding: str | None, same_size: bool
    ) -> None:
        """Datums under Caffe's keys."""
        labels, read = self.whole_labels(), self._reader(same_size)

        def record(index: int) -> bytes:
            image = read(index)
            if encoding is None:
                return raw_datum(image, labels[index])
            data = self.encoded(index, image, encoding, any(self.images.size))
            return encoded_datum(data, labels[index])

        self.write_records(path, backend, replace, record)

    def encoded(self, index: int, image: np.ndarray, encoding: str, is_resized: bool) -> bytes:
        """An image file that holds `image`: if possible, the one that it was read from."""
        listing = self.images.listing
        own = os.path.splitext(listing.names[index])[1][1:].lower()
        if not is_resized and _kind(encoding or own) == _kind(own):
            data = Path(listing.path(index)).read_bytes()
            # The file will do unless the Data layer would see other channels, or another turn.
            if np.array_equal(decode_image(data, None), image):
                return data
        return encode_image(image, encoding or own or "png")

    def write_records(
        self, path: Path, backend: str, replace: bool, record: Callable[[int], bytes]
    ) -> None:
        """A database of `record(index)` for each image."""
        if replace and path.exists() and not _is_only_a_database(path):
            raise FileError(f'"{path}" is not just a database, so it is not replaced.')
        listing = self.images.listing

        def items() -> Iterator[tuple[bytes, bytes]]:
            digits = max(8, len(str(len(listing) - 1)))
            pairs = (pair for group in self._groups(record) for pair in zip(*group, strict=True))
            for place, (index, value) in enumerate(pairs):
                key = f"{place:0{digits}}_{listing.names[index]}"
                yield os.fsencode(key)[:_LONGEST_KEY], value

        with files.atomic_path(path, replace=replace) as temporary:
            (Lmdb if backend == "lmdb" else LevelDb).write(temporary, items())

    def whole_labels(self) -> list[int]:
        listing = self.images.listing
        advice = "A database record holds one whole number; use -backend hdf5"
        if listing.labels.shape[1] > 1:
            raise DataError(f"{listing.where(0)} has {listing.labels.shape[1]} labels. {advice}.")
        labels = listing.labels.sum(axis=1)
        for index in np.flatnonzero((labels % 1 != 0) | (np.abs(labels) >= 2**31))[:1]:
            raise DataError(f"{listing.where(index)} has the label {labels[index]:g}. {advice}.")
        return labels.astype(int).tolist()


def _kind(extension: str) -> str:
    return extension.lower().lstrip(".").replace("jpeg", "jpg")


def _is_only_a_database(path: Path) -> bool:
    return path.is_dir() and all(map(_DATABASE_FILE.fullmatch, os.listdir(path)))


def check_same_size(
    listing: ImageList, index: int, shape: Shape, first: int, expected: Shape
) -> None:
    if shape != expected:
        raise _other_size(listing.where(index), shape[:2], listing.where(first), expected[:2])


def _other_size(where: str, shape: Shape, first: str, expected: Shape) -> DataError:
    return DataError(
        f"{where}: the image is {format_shape(shape)}, but that of {first} is "
        f"{format_shape(expected)}. Give them one size with -resize_height and -resize_width."
    )


class MeanImage:
    """The mean (C, H, W) of a database, or of the array "data" in an HDF5 or .npz file."""

    def __init__(self, source: Path) -> None:
        self._records: Table | Database
        if backend_of(source) is None and source.is_file() and array_file_kind(source):
            self._records = Table(source, ["data"])
            if len(self._records.shapes[0]) > 3:
                raise DataError(f'"data" in "{source}" has more than 4 axes, so it is not images.')
        else:
            self._records = Database(source)
        self.count = self._records.count

    def compute(self, progress: Progress = unwatched) -> np.ndarray:
        total = 0.0
        progress(0, self.count)
        for start in range(0, self.count, _GROUP):
            count = min(_GROUP, self.count - start)
            total += self._read(start, count).sum(axis=0, dtype=np.float64)
            progress(start + count, self.count)
        mean = np.asarray(total / self.count, np.float32)
        return mean.reshape((1, 1, 1, *mean.shape)[-3:])

    def _read(self, start: int, count: int) -> np.ndarray:
        if isinstance(self._records, Table):
            out = self._records.allocate(count)
            self._records.read([(start, start + count)], out)
            return out[0]
        datums = self._records.take(start, count)
        images = [datums.image(n) for n in range(count)]
        if start == 0:
            self._first = (datums.where(0), images[0].shape)
        for n, image in enumerate(images):
            if image.shape != self._first[1]:
                raise _other_size(datums.where(n), image.shape, *self._first)
        return np.stack(images)


def write_mean(path: Path, mean: np.ndarray, replace: bool) -> None:
    """A .binaryproto with num, channels, height and width, which old scripts look for."""
    outputs.check_name(path, outputs.BLOB)
    with files.atomic_path(path, replace=replace) as temporary:
        temporary.write_bytes(legacy_blob(mean[None]).SerializeToString())


def convert_voc(
    devkit: Path, split: str, path: Path, year: str | None = None, replace: bool = False
) -> tuple[int, Sequence[str]]:
    """Write a split as an image list. Return the number of images, and the labels' classes.

    The names are absolute, so that the list needs no root folder.
    """
    outputs.check_name(path, outputs.IMAGE_LIST)
    outputs.check_not_input(path, voc.find_year(devkit, year).glob("ImageSets/Main/*"))
    classes, labels = voc.read_split(voc.find_year(devkit, year), split)
    lines = (f"{os.path.abspath(name)} {' '.join(map(str, row))}\n" for name, row in labels.items())
    with files.atomic_path(path, replace=replace) as temporary:
        temporary.write_text("".join(lines), "utf-8", "surrogateescape")
    return len(labels), classes
