"""SSD's augmentation of a picture and its boxes, up to the final crop."""

import numpy as np

from minicaffe.data.annotated import CORNERS
from minicaffe.data.effects import Distortion, Noise, check_range
from minicaffe.data.resize import Canvas
from minicaffe.data.resizing import Resizing, colour
from minicaffe.data.samplers import Samplers, jittered, moved
from minicaffe.errors import DataError
from minicaffe.schema import pb

_LEAST_EXPANSION, _MOST_EXPANSION = 1.01, 100


class Augmentation:
    """Distort, expand, take a window, resize, and add noise.

    The geometry comes first, and gives the row and column of the picture behind each pixel of the
    window. So only the part that shows is distorted, and the expanded canvas is never made.
    """

    def __init__(
        self,
        transform: pb.TransformationParameter,
        own: pb.AnnotatedDataParameter,
        fill: np.ndarray,
    ) -> None:
        """`fill` is the colour round an expanded picture."""
        has, expand = transform.HasField, transform.expand_param
        self._distortion = Distortion(transform.distort_param) if has("distort_param") else None
        self._noise = Noise(transform.noise_param) if has("noise_param") else None
        self.emit = transform.emit_constraint if has("emit_constraint") else None
        overlap, ratio = transform.emit_constraint.emit_overlap, expand.max_expand_ratio
        check_range("emit_overlap", overlap, overlap, 0, 1)
        check_range("expand_param's prob", expand.prob, expand.prob, 0, 1)
        check_range("max_expand_ratio", ratio, ratio, 1, _MOST_EXPANSION)
        self._expand, self._fill = expand if ratio >= _LEAST_EXPANSION else None, fill
        self._samplers = Samplers(own.batch_sampler) if own.batch_sampler else None
        self._jitter = own.yolo_data_jitter if own.yolo_data_type and not self._samplers else 0
        check_range("yolo_data_jitter", self._jitter, self._jitter, 0, 1)

    def apply(
        self,
        image: np.ndarray,
        boxes: np.ndarray,
        resizing: Resizing | None,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A new picture (H, W, C), and its boxes."""
        if image.dtype != np.uint8 and (self._distortion or self._noise or resizing):
            raise DataError(
                "it holds float_data, but distort_param, resize_param and noise_param need bytes"
            )
        rows, columns = np.arange(image.shape[0]), np.arange(image.shape[1])
        if self._expand is not None and random.random() < self._expand.prob:
            ratio = random.uniform(1, self._expand.max_expand_ratio)
            rows, columns = (_expanded(len(axis), ratio, random) for axis in (rows, columns))
            ends = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])
            boxes = moved(boxes, ends / (image.shape[1::-1] * 2), self.emit)
        window = self._samplers.window(boxes, random) if self._samplers else None
        if self._jitter:
            window = jittered(self._jitter, bool(resizing and resizing.pads), random)
        if window is not None:
            rows, columns = _part(rows, *window[1::2]), _part(columns, *window[::2])
            boxes = moved(boxes, window, self.emit)
        canvas = self._canvas(image, rows, columns, random)
        image = resizing.apply(canvas, random) if resizing else canvas.pixels()
        if resizing:
            factors, offsets = resizing.box_map(canvas.size, image.shape[:2])
            boxes = boxes.copy()
            boxes[:, CORNERS] = boxes[:, CORNERS].clip(0, 1) * factors + offsets
        return self._noise.apply(image, random) if self._noise else image, boxes

    def _canvas(
        self, image: np.ndarray, rows: np.ndarray, columns: np.ndarray, random: np.random.Generator
    ) -> Canvas:
        """The part that shows, distorted, in a frame of one pixel that stands for all the rest."""
        height, width, channels = image.shape
        top, bottom = min(max(rows[0], 0), height), min(max(rows[-1] + 1, 0), height)
        left, right = min(max(columns[0], 0), width), min(max(columns[-1] + 1, 0), width)
        framed = np.zeros((bottom - top + 2, right - left + 2, channels), image.dtype)
        framed[1:-1, 1:-1] = image[top:bottom, left:right]
        if self._distortion:
            self._distortion.apply(framed, random)
        if self._expand is not None:
            fill = colour(self._fill, channels, "the mean")
            framed[0] = framed[-1] = framed[:, 0] = framed[:, -1] = fill
        rows = (rows - top + 1).clip(0, bottom - top + 1)
        return Canvas(framed, rows, (columns - left + 1).clip(0, right - left + 1))


def _expanded(size: int, ratio: float, random: np.random.Generator) -> np.ndarray:
    """The picture's index at each place along the canvas, running on past both its ends."""
    length = int(size * ratio)
    return np.arange(length) - int(random.random() * (length - size))


def _part(indices: np.ndarray, start: float, end: float) -> np.ndarray:
    """The start and the length are each rounded down, but at least one pixel is left."""
    first = min(int(start * len(indices)), len(indices) - 1)
    return indices[first : first + max(int((end - start) * len(indices)), 1)]
