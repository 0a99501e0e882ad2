"""`resize_param`: a picture's new size, its interpolation and its padding."""

from math import isfinite

import numpy as np

from minicaffe.data.images import to_grey
from minicaffe.data.resize import Canvas, check_size
from minicaffe.errors import DataError, NetError
from minicaffe.schema import pb

_P = pb.ResizeParameter
_BORDER = 2  # pixels that `center_object` keeps


class Resizing:
    """WARP gives `size`. FIT_LARGE_SIZE_AND_PAD keeps the shape of the picture, and pads it to
    `size`. FIT_SMALL_SIZE keeps the shape and covers `size`. With `multiscale` the size is a
    square of `min_sz` to `max_sz`, drawn for each picture."""

    def __init__(self, settings: pb.ResizeParameter) -> None:
        self.settings = settings
        self.size = (settings.height, settings.width)
        if settings.multiscale:
            self.size = (settings.min_sz, settings.min_sz)
            if not 0 < settings.min_sz <= settings.max_sz:
                raise NetError(
                    "multiscale needs 0 < min_sz <= max_sz, "
                    f"found {settings.min_sz} and {settings.max_sz}"
                )
        if not all(self.size):
            raise NetError("resize_param needs a height and a width of at least 1")
        if settings.max_angle:
            raise NetError(f"max_angle is {settings.max_angle:g}; only 0 is implemented")
        if bool(settings.height_scale) != bool(settings.width_scale):
            raise NetError("give both height_scale and width_scale, or neither")
        if not all(map(isfinite, settings.pad_value)):
            raise NetError("its pad_value must be finite")
        self._modes = [_P.Interp_mode.Name(mode) for mode in settings.interp_mode] or ["LINEAR"]
        self.is_random = settings.multiscale or len(self._modes) > 1
        self.pads = settings.resize_mode == _P.FIT_LARGE_SIZE_AND_PAD
        self.covers = settings.resize_mode == _P.FIT_SMALL_SIZE

    def apply(self, canvas: Canvas, random: np.random.Generator) -> np.ndarray:
        """The new picture (H, W, C)."""
        settings, size = self.settings, self.size
        if settings.center_object:
            canvas = Canvas.of(trimmed(canvas.pixels()))
        if settings.multiscale:
            size = (int(random.integers(settings.min_sz, settings.max_sz + 1)),) * 2
        mode = self._modes[random.integers(len(self._modes))]
        image = canvas.resized(*self._fitted(canvas.size, size), mode)
        return self._padded(image, size) if self.pads else image

    def box_map(self, old: tuple[int, int], new: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The factors and then the offsets that take unit corners (x1, y1, x2, y2) along."""
        settings, factors = self.settings, np.ones(2)
        if self.pads:
            ratio = old[1] / old[0] / (new[1] / new[0])
            factors = np.tile([min(ratio, 1), min(1 / ratio, 1)], 2)
            return factors, (1 - factors) / 2
        if self.covers and settings.width_scale:
            factors = np.divide(new[::-1], (settings.width_scale, settings.height_scale))
        return np.tile(factors, 2), np.zeros(4)

    def _fitted(self, old: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
        """In float32, which decides where the fork rounds down."""
        if not (self.pads or self.covers):
            return size
        height, width = np.float32(size[0]), np.float32(size[1])
        ratio = np.float32(old[1]) / np.float32(old[0])
        keeps_width = ratio > width / height if self.pads else ratio < width / height
        fitted = (int(width / ratio), size[1]) if keeps_width else (size[0], int(ratio * height))
        limited = np.clip(fitted, 1, size) if self.pads else np.maximum(fitted, size)
        return int(limited[0]), int(limited[1])

    def _padded(self, image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        (height, width, channels), mode = image.shape, self.settings.pad_mode
        check_size(*size, channels)
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        margins = ((top, size[0] - height - top), (left, size[1] - width - left), (0, 0))
        if mode == _P.MIRRORED:
            return np.pad(image, margins, "reflect")
        if mode == _P.REPEAT_NEAREST:
            return np.pad(image, margins, "edge")
        out = np.empty((*size, channels), np.uint8)
        out[0] = colour(np.array(self.settings.pad_value or [0]), channels, "pad_value")
        out[1:] = out[0]
        out[top : top + height, left : left + width] = image
        return out


def colour(values: np.ndarray, channels: int, name: str) -> np.ndarray:
    """A field's values, rounded to bytes."""
    if len(values) not in (1, channels):
        raise DataError(
            f"the image has {channels} channel(s), but {name} has {len(values)} values; "
            "give one, or one for each channel"
        )
    return np.rint(values).clip(0, 255).astype(np.uint8)


def grey(image: np.ndarray) -> np.ndarray:
    """(H, W), as OpenCV's cvtColor gives it."""
    return to_grey(image[..., :3]) if image.shape[2] > 2 else image[..., 0]


def trimmed(image: np.ndarray) -> np.ndarray:
    """`center_object`: cut off a margin that lies wholly on one side of Otsu's threshold.

    As in the fork, the last row and column are not looked at, and the window starts two pixels
    early and grows by two, each only where there is room.
    """
    if min(image.shape[:2]) < 2:
        return image
    shades = grey(image)
    light = shades[:-1, :-1] > _otsu(shades)
    marked = light != light[0, 0]
    if not marked.any() or marked[[0, -1]].any() or marked[:, [0, -1]].any():
        return image
    spans = []
    for axis in (0, 1):
        first, last = np.flatnonzero(marked.any(axis=1 - axis))[[0, -1]]
        start, length = first - _BORDER * (first > _BORDER), last + 2 - first
        length += _BORDER * (start + length + _BORDER < image.shape[axis])
        spans.append(slice(start, start + length))
    return image[spans[0], spans[1]]


def _otsu(shades: np.ndarray) -> int:
    """The threshold with the greatest variance between the two sides."""
    shares = np.bincount(shades.ravel(), minlength=256) / shades.size
    below, moment = np.cumsum(shares), np.cumsum(shares * np.arange(256))
    spread = below * (1 - below)
    variance = (moment[-1] * below - moment) ** 2 / np.where(spread > 1e-7, spread, np.inf)
    return int(variance.argmax())
