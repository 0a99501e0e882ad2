"""R-CNN's window files: boxes in images, sampled at random and warped to a square."""

import re
from dataclasses import dataclass
from functools import cache
from math import copysign, floor
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.data.batches import Batch, Share, decoders
from minicaffe.data.images import decode_image
from minicaffe.data.lists import Finder, numbered_lines
from minicaffe.data.resize import resize
from minicaffe.data.streams import Draws
from minicaffe.data.transform import Transform, batch_array
from minicaffe.errors import DataError, FormatError, MinicaffeError
from minicaffe.schema import pb

_LARGEST = 2**24  # of a coordinate or label, which Caffe keeps in float32


@dataclass
class WindowFile:
    """`windows` has a row for each: image, line, label, overlap, x1, y1, x2, y2."""

    source: Path
    names: list[str]
    channels: int
    windows: np.ndarray


def read_window_file(path: Path) -> WindowFile:
    """Read blocks of "# index", a file name, channels, height, width, a count and the windows."""
    lines = numbered_lines(path, "window file")
    names: list[str] = []
    tables, channels, number = [], 0, 0

    def take(count: int, what: str) -> list[float]:
        nonlocal number
        words: list[str] = []
        while len(words) < count:
            number, line = next(lines, (number, ""))
            if not line:
                raise FormatError(f'"{path}" ends after line {number}; expected {what}.')
            words += line.split()
        try:
            values = list(map(float, words))
            if len(values) == count and all(abs(value) < _LARGEST for value in values):
                return values
        except ValueError:
            pass
        raise FormatError(f'"{path}", line {number}: expected {what}, found "{line[:200]}".')

    for number, line in lines:
        if not re.fullmatch(r"#\s*[0-9]+", line):
            raise FormatError(
                f'"{path}", line {number}: expected "# <image number>", found "{line[:200]}". '
                "Is the count of windows above right?"
            )
        number, name = next(lines, (number, ""))
        depth, _, _, count = take(4, "channels, height, width and the count of windows")
        channels = int(depth)
        rows = []
        for _ in range(int(count)):
            window = take(6, "a window: label, overlap, x1, y1, x2 and y2")
            rows.append([len(names), number, *window])
        tables.append(np.array(rows).reshape(-1, 8))
        names.append(name)
    if channels not in (1, 3):
        raise FormatError(f'"{path}" gives {channels} channels; images have 1 or 3.')
    return WindowFile(path, names, channels, np.concatenate(tables))


class WindowBatches:
    """Background windows first, with label 0, and then foreground ones."""

    def __init__(
        self,
        file: WindowFile,
        find: Finder,
        settings: pb.WindowDataParameter,
        transform: Transform,
        share: Share,
        seed: int,
    ) -> None:
        self._file, self._find, self._settings = file, find, settings
        self._transform, self._share = transform, share
        self._draws = Draws(seed, 1 + transform.mirror)
        self._pool = decoders()
        self._bytes_of = cache(_read_bytes) if settings.cache_images else _read_bytes
        overlaps = file.windows[:, 3].astype(np.float32)
        is_object = overlaps >= np.float32(settings.fg_threshold)
        is_background = ~is_object & (overlaps < np.float32(settings.bg_threshold))
        objects, background = file.windows[is_object], file.windows[is_background]
        background[:, 2] = 0
        for window in objects[objects[:, 2] < 1][:1]:
            raise DataError(f"{self._where(window)}: a foreground window needs a label above 0")
        wanted = int(np.float32(share.size) * np.float32(settings.fg_fraction))
        self._kinds = [background] * (share.size - wanted) + [objects] * wanted
        for windows in self._kinds:
            if not len(windows):
                kind = "at or above fg" if windows is objects else "below bg"
                raise DataError(f'"{file.source}" has no window with overlap {kind}_threshold')
        self._mean = _central_mean(transform, file.channels)

    def _where(self, window: np.ndarray) -> str:
        return f'"{self._file.source}", line {int(window[1])}'

    def __call__(self, position: int, spare: Batch | None) -> Batch:
        draws, crop = self._share.of(self._draws, position), self._transform.crop
        windows = np.array([w[u % len(w)] for w, u in zip(self._kinds, draws[:, 0], strict=True)])
        shape = (len(windows), self._file.channels, crop, crop)
        out = batch_array(shape, spare[0] if spare else None)

        def fill(index: int) -> None:
            """Warp all the batch's windows of one image."""
            members = np.flatnonzero(windows[:, 0] == index)
            n, path = members[0], self._find(self._file.names[index])
            try:
                image = decode_image(self._bytes_of(path), True, f'"{path}"')[..., : shape[1]]
                for n in members:
                    flip = self._transform.mirror and draws[n, 1] % 2 == 1
                    self._warp(image, windows[n, 4:].astype(int).tolist(), flip, out[n])
            except MinicaffeError as error:
                raise type(error)(f"{self._where(windows[n])}: {error}") from error

        self._pool.map(fill, np.unique(windows[:, 0]).astype(int))
        return [out, windows[:, 2].astype(np.float32)]

    def _warp(self, image: np.ndarray, box: list[int], flip: bool, out: np.ndarray) -> None:
        """Whatever of the box and its context lies outside the image stays 0."""
        settings, crop = self._settings, self._transform.crop
        spans, sizes = [(box[1], box[3]), (box[0], box[2])], image.shape[:2]
        widened = settings.context_pad or settings.crop_mode == "square"
        problem = f"the window {box} does not lie in its {sizes[1]}x{sizes[0]} image"
        if any(last < first for first, last in spans):
            raise DataError(problem)
        if widened:
            factor = np.float32(crop) / np.float32(crop - 2 * settings.context_pad)
            spans = _with_context(spans, factor, settings.crop_mode == "square")
        sources, targets = [], []
        for (first, last), size, reverse in zip(spans, sizes, (False, flip), strict=True):
            before, after = max(0, -first), max(0, last + 1 - size)
            inside = last + 1 - first - before - after
            zoom = np.float32(crop) / np.float32(last + 1 - first)
            start = _round(np.float32(after if reverse else before) * zoom)
            stop = min(crop, start + _round(np.float32(inside) * zoom))
            if stop <= start or (before + after and not widened):
                raise DataError(problem)
            sources.append(slice(first + before, last + 1 - after))
            targets.append(slice(start, stop))
        warped = resize(image[tuple(sources)], *(part.stop - part.start for part in targets))
        region = (slice(None), *targets)
        out.fill(0)
        out[region] = warped[:, :: -1 if flip else 1].transpose(2, 0, 1)
        out[region] -= self._mean[region]
        out *= np.float32(settings.scale)


def _read_bytes(path: str) -> bytes:
    with files.reading(path, "image"):
        return Path(path).read_bytes()


def _central_mean(transform: Transform, channels: int) -> np.ndarray:
    """The mean for a warped window. Caffe takes both offsets from the mean image's width."""
    mean, crop = transform.mean, transform.crop
    if transform.has_mean_image:
        offset = max(0, mean.shape[2] - crop) // 2
        mean = mean[:, offset : offset + crop, offset : offset + crop]
    if len(mean) not in (1, channels) or (transform.has_mean_image and mean[0].size != crop**2):
        raise DataError(f"its mean does not cover a window of {channels}x{crop}x{crop}")
    return np.broadcast_to(mean, (channels, crop, crop))


def _with_context(
    spans: list[tuple[int, int]], factor: np.float32, square: bool
) -> list[tuple[int, int]]:
    """Grow a box about its centre, in float32 as Caffe does."""
    halves = [np.float32((last - first + 1) / 2) for first, last in spans]
    centres = [np.float32(first) + half for (first, _), half in zip(spans, halves, strict=True)]
    reaches = [(max(halves) if square else half) * factor for half in halves]
    return [(_round(c - r), _round(c + r)) for c, r in zip(centres, reaches, strict=True)]


def _round(value: np.floating) -> int:
    """Halves go away from zero."""
    return int(copysign(floor(abs(float(value)) + 0.5), value))
