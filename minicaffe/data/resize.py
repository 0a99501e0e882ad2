"""Three ways to resize an image. Each gives the numbers of another program.

`resize` is OpenCV's, which Caffe's data layers and tools use. `resize_like_pillow` suits weights
that were trained in PyTorch. `resize_image` is pycaffe's, from scikit-image and SciPy.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, factorial

import numpy as np

from minicaffe.data.interpolation import bilinear_taps, filter_for
from minicaffe.errors import DataError, format_shape
from minicaffe.schema.limits import MAX_COUNT

_left_for_numpy = 2**22  # values, which is about thirty pictures
_NO_FILTER = np.ones(1)
_PREFILTER_REACH = 24  # The slowest prefilter, of order 5, has fallen to 2e-9 by then.


def resize(image: np.ndarray, height: int, width: int, *, mode: str = "LINEAR") -> np.ndarray:
    """OpenCV's resize of (H, W) or (H, W, C) bytes, by LINEAR, AREA, NEAREST, CUBIC or LANCZOS4.

    The bilinear one is bit for bit, and does not antialias.
    """
    if image.dtype != np.uint8 or image.ndim not in (2, 3) or not image.size:
        raise DataError(
            f"Expected an 8-bit image to resize, found {format_shape(image.shape)} {image.dtype}."
        )
    if image.shape[:2] == (height, width):
        return image
    out = Canvas.of(np.atleast_3d(image)).resized(height, width, mode)
    return out.reshape(height, width, *image.shape[2:])


def check_size(height: int, width: int, channels: int) -> None:
    if min(height, width) < 1 or height * width * channels > MAX_COUNT:
        raise DataError(f"Cannot resize an image to {height}x{width}.")


@dataclass(frozen=True)
class Canvas:
    """A picture that is not stored: its pixel (y, x) is image[rows[y], columns[x]].

    `image` is (H, W, C). Each entry of `rows` and `columns` is the one before, or one more.
    """

    image: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    @staticmethod
    def of(image: np.ndarray) -> "Canvas":
        return Canvas(image, np.arange(image.shape[0]), np.arange(image.shape[1]))

    @property
    def size(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def pixels(self) -> np.ndarray:
        return self.image.take(self.rows, axis=0).take(self.columns, axis=1)

    def resized(self, height: int, width: int, mode: str) -> np.ndarray:
        """As `resize` gives it. The image must be bytes."""
        channels, rows, columns = self.image.shape[2], self.rows, self.columns
        check_size(height, width, channels)
        image, out = np.ascontiguousarray(self.image), np.empty((height, width, channels), np.uint8)
        if mode == "LINEAR" or (mode == "AREA" and (height > len(rows) or width > len(columns))):
            sides = (rows, height), (columns, width)
            _bilinear(image, *[bilinear_taps(*side, mode == "AREA") for side in sides], out=out)
        else:
            from minicaffe.data.kernels.resize import resize_filtered

            down, across, gain, bias = filter_for(mode, self.size, (height, width))
            taps = (down.places(rows), down.weights, across.places(columns), across.weights)
            resize_filtered(image, *taps, gain, bias, out)
        return out


def _bilinear(image: np.ndarray, down: np.ndarray, across: np.ndarray, *, out: np.ndarray) -> None:
    """The first few pictures would not repay loading Numba, and NumPy gives the same bytes."""
    global _left_for_numpy
    _left_for_numpy -= out.size
    if _left_for_numpy < 0:
        from minicaffe.data.kernels.resize import resize_bilinear

        lines, target = image.reshape(len(image), -1), out.reshape(len(out), -1)
        return resize_bilinear(lines, image.shape[2], down, across, target)
    left, right = (image[down[:2]].take(side, axis=2).astype(np.int32) for side in across[:2])
    above, below = (left * 2048 + (right - left) * across[2, :, None]) >> 4
    weights = down[2, :, None, None]
    out[...] = (((2048 - weights) * above >> 16) + (weights * below >> 16) + 2) >> 2


def resize_like_pillow(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Pillow's bilinear resize of (H, W, 3) or (H, W, 1) bytes, which antialiases."""
    from PIL import Image

    picture = Image.fromarray(image if image.shape[2] == 3 else image[..., 0])
    resized = picture.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(height, width, -1)


def resize_image(
    im: np.ndarray, new_dims: Sequence[int] | np.ndarray, interp_order: int = 1
) -> np.ndarray:
    """Resize an (H, W, K) image to `new_dims`, (height, width), and return it as float32.

    `interp_order` is 0 for nearest, 1 for bilinear, and up to 5. As in pycaffe, images of 1 or 3
    channels are blurred before they shrink, and others are sampled from corner to corner.

    Every step (blur, spline prefilter, interpolation) is a symmetric filter on an axis that is
    mirrored at its ends. So they fold into one short list of weights for each output row or column.
    """
    im = np.asarray(im)
    sizes = [int(size) for size in new_dims]
    if im.ndim != 3 or not im.size:
        raise ValueError(f"expected a (height, width, channels) image, found shape {im.shape}")
    if len(sizes) != 2 or min(sizes) < 1:
        raise ValueError(f"expected a positive (height, width) to resize to, found {sizes}")
    if interp_order not in range(6):
        raise ValueError(f"interp_order must be 0 to 5, not {interp_order!r}")
    image = im.astype(np.float32)
    if im.shape[2] in (1, 3):
        return _like_scikit_image(image, sizes, interp_order)
    for axis, size in enumerate(sizes):
        points = np.linspace(0, im.shape[axis] - 1, size)
        image = _sample(image, axis, *_spline_taps(points, interp_order))
    if im.dtype.kind in "iu":  # SciPy returns the type that it was given.
        limits = np.iinfo(im.dtype)
        image = np.trunc(image + np.copysign(0.5, image)).clip(limits.min, limits.max)
    return image


def _like_scikit_image(image: np.ndarray, sizes: list[int], order: int) -> np.ndarray:
    factors = [old / new for old, new in zip(image.shape, sizes, strict=False)]
    blurs = [_gaussian((factor - 1) / 2) for factor in factors]
    if order > 1:  # These overshoot, and are held to the range of the blurred image.
        for axis, blur in enumerate(blurs):
            image = _sample(image, axis, *_spline_taps(np.arange(image.shape[axis]), 0), blur)
        blurs = [_NO_FILTER] * 2
    lowest, highest = image.min(), image.max()
    for axis, size in enumerate(sizes):
        points = (np.arange(size) + 0.5) * factors[axis] - 0.5
        taps = _catmull_rom_taps(points) if order == 3 else _spline_taps(points, order)
        image = _sample(image, axis, *taps, blurs[axis])
    return image.clip(lowest, highest, out=image)


def _sample(
    image: np.ndarray,
    axis: int,
    first: np.ndarray,
    weights: np.ndarray,
    blur: np.ndarray = _NO_FILTER,
) -> np.ndarray:
    """Along an axis, out[i] = sum over j of weights[i, j] * blurred[first[i] + j]."""
    first, weights = _fold(first, weights, blur)
    last = image.shape[axis] - 1
    rows = np.ascontiguousarray(image.swapaxes(0, axis))
    result = np.zeros((len(first), *rows.shape[1:]), np.float32)
    for offset, column in enumerate(weights.T.astype(np.float32)):
        mirrored = last - abs((first + offset) % max(2 * last, 1) - last)
        if column.any():
            taken = rows[mirrored]
            taken *= column[:, None, None]
            result += taken
    return np.ascontiguousarray(result.swapaxes(0, axis))


def _fold(
    first: np.ndarray, weights: np.ndarray, kernel: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The taps that have the effect of filtering with `kernel` and then applying these."""
    folded = np.zeros((len(first), weights.shape[1] + len(kernel) - 1))
    for offset, column in enumerate(weights.T):
        folded[:, offset : offset + len(kernel)] += np.outer(column, kernel)
    return first - len(kernel) // 2, folded


def _gaussian(sigma: float) -> np.ndarray:
    reach = int(4 * sigma + 0.5)
    if reach < 1:
        return _NO_FILTER
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return kernel / kernel.sum()


def _catmull_rom_taps(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first = np.floor(points).astype(int) - 1
    d = abs(points[:, None] - first[:, None] - np.arange(4))
    return first, np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)


def _spline_taps(points: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """The first pixel that each point reads, and the weights from there on."""
    first = np.floor(points + (1 - order) / 2).astype(int)
    if order == 0:
        return first, np.ones((len(points), 1))
    weights = _b_spline(points[:, None] - first[:, None] - np.arange(order + 1), order)
    if order == 1:
        return first, weights
    # A spline passes through the pixels only after the inverse of its own smoothing.
    grid = np.arange(-_PREFILTER_REACH, _PREFILTER_REACH + 1)
    response = np.fft.fft(np.fft.ifftshift(_b_spline(grid, order)))
    return _fold(first, weights, np.fft.fftshift(np.fft.ifft(1 / response).real))


def _b_spline(x: np.ndarray, order: int) -> np.ndarray:
    inside = (order + 1) / 2 - abs(x)
    terms = [
        (-1) ** k * comb(order + 1, k) * np.maximum(inside - k, 0) ** order
        for k in range(order + 1)
    ]
    return np.sum(terms, axis=0) / factorial(order)
