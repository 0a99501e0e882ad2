"""`transform_param`: crop, mirror, subtract the mean, and scale."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import isfinite, prod

import numpy as np

from minicaffe.data.resize import Canvas
from minicaffe.data.resizing import Resizing
from minicaffe.data.streams import generator_at
from minicaffe.errors import (
    DataError,
    LimitError,
    NetError,
    channels_last_hint,
    format_axes,
    format_shape,
)
from minicaffe.ops import Shape
from minicaffe.schema import pb
from minicaffe.schema.limits import MAX_COUNT
from minicaffe.system import aligned_zeros

PIXEL_FIELDS = ("scale", "mean_file", "mean_value", "force_color", "force_gray")
"""Those that leave each pixel in its place."""
CAFFE_FIELDS = (*PIXEL_FIELDS, "mirror", "crop_size")
CROP_FIELDS = ("crop_h", "crop_w", "crop_height", "crop_width")


class Transform:
    """(pixel - mean) * scale. The crop is random in training and central otherwise; the mirror
    is random in both. A mean image has the uncropped size, and is cropped and mirrored too.

    `resized` is a step of its own, which comes first.
    """

    def __init__(
        self, settings: pb.TransformationParameter, training: bool, mean_image: np.ndarray | None
    ) -> None:
        if settings.HasField("mean_file") and settings.mean_value:
            raise NetError("it has both mean_file and mean_value; keep one")
        if settings.force_color and settings.force_gray:
            raise NetError("it has both force_color and force_gray; keep one")
        if not all(map(isfinite, [settings.scale, *settings.mean_value])):
            raise NetError("its scale and mean_value must be finite")
        self.crop: int = settings.crop_size
        self.crop_shape = crop_shape(settings)
        """The crop's height and width, in whichever spelling. An axis with 0 is not cropped."""
        self.resizings = [Resizing(each) for each in settings.resize_param]
        for each in settings.resize_param:
            if each.multiscale and each.min_sz < max(self.crop_shape):
                raise NetError(f"min_sz is {each.min_sz}, which is less than the crop; raise it")
        self.mirror: bool = settings.mirror
        self.scale = np.float32(settings.scale)
        self.color = True if settings.force_color else False if settings.force_gray else None
        self.random_crop = training and any(self.crop_shape)
        self.draws = self.mirror + 2 * self.random_crop
        """How many random values each image takes."""
        self.is_random = bool(self.draws) or any(each.is_random for each in self.resizings)
        self.has_mean_image = mean_image is not None
        if mean_image is None:
            mean_image = np.array(settings.mean_value or [0], np.float32).reshape(-1, 1, 1)
        elif not mean_image.size or mean_image.size != np.prod(mean_image.shape[-3:]):
            raise DataError(f"its mean_file is {format_shape(mean_image.shape)}, not one image")
        self.mean = mean_image.reshape((1, 1, 1, *mean_image.shape)[-3:])

    def resized(
        self, image: np.ndarray, seed: int, position: int, where: Callable[[], str]
    ) -> np.ndarray:
        """The image (C, H, W) at a position, after the first `resize_param`."""
        if not self.resizings:
            return image
        with naming(where()):
            if image.dtype != np.uint8:
                raise DataError("it holds float_data, but resize_param needs bytes")
            canvas = Canvas.of(image.transpose(1, 2, 0))
            return self.resizings[0].apply(canvas, generator_at(seed, position)).transpose(2, 0, 1)

    def first_shape(self, image: np.ndarray, where: Callable[[], str]) -> Shape:
        """The shape of a record before any batch, going by an image (C, H, W)."""
        return self.shape(self.resized(image, 0, 0, where).shape, where)

    def shape(self, image: Shape, where: Callable[[], str], expected: Shape = ()) -> Shape:
        """What an image (C, H, W) becomes, which must be `expected` if that is given."""
        channels, height, width = image
        result = (channels, self.crop_shape[0] or height, self.crop_shape[1] or width)
        if self.has_mean_image and self.mean.shape != image:
            problem = f"the mean_file is {format_shape(self.mean.shape)}; they must be equal"
            problem += channels_last_hint(self.mean.shape, image)
        elif len(self.mean) not in (1, channels):
            problem = f"there are {len(self.mean)} mean_values; give one, or one for each channel"
        elif result[1] > height or result[2] > width:
            is_square = self.crop_shape == (self.crop, self.crop)
            crop = (
                f"crop_size is {self.crop}"
                if is_square
                else f"the crop is {format_shape(result[1:])}"
            )
            problem = f"{crop}; resize the images or crop less"
        elif expected and result != expected:
            cure = "set force_color" if channels != expected[0] else "resize or crop the images"
            problem = f"its batch began with {format_shape(expected)}; {cure}, or use batch_size 1"
        else:
            return result
        raise DataError(f"{where()}: the image is {format_axes(image, 'CHW')}, but {problem}")

    def apply(
        self,
        values: np.ndarray,
        places: np.ndarray,
        draws: np.ndarray,
        out: np.ndarray,
        interleaved: bool = False,
    ) -> None:
        """Fill `out` (N, C, H, W) from images in flat `values`, whose shapes `shape` has passed.

        `places` (N, 3) gives each one's start, height and width, and `draws` its random values.
        """
        from minicaffe.data.kernels.transform import transform

        flags = (interleaved, self.mirror, self.random_crop)
        transform(values, places, np.ascontiguousarray(draws), self.mean, self.scale, *flags, out)

    def apply_one(
        self, image: np.ndarray, draws: np.ndarray, out: np.ndarray, where: Callable[[], str]
    ) -> None:
        """Fill `out` (C, H, W) from one image (C, H, W), which must give that shape."""
        self.shape(image.shape, where, out.shape)
        interleaved = not image.flags.c_contiguous
        values = (image.transpose(1, 2, 0) if interleaved else image).reshape(-1)
        self.apply(values, np.array([[0, *image.shape[1:]]]), draws[None], out[None], interleaved)

    def window(self, size: Shape, draws: np.ndarray) -> tuple[np.ndarray, bool]:
        """What `apply` takes from an image of (H, W), as fractions (x1, y1, x2, y2), and whether
        it mirrors that."""
        crop = np.array([side or whole for side, whole in zip(self.crop_shape, size, strict=True)])
        spare = size - crop
        corner = draws[-2:] % (spare + 1) if self.random_crop else spare // 2
        window = np.array([corner, corner + crop]) / size
        return window[:, ::-1].ravel(), self.mirror and bool(draws[0] % 2)


def crop_shape(settings: pb.TransformationParameter) -> tuple[int, int]:
    """crop_height and crop_width each override crop_size. crop_h and crop_w come as a pair."""
    size, pair = settings.crop_size, (settings.crop_h, settings.crop_w)
    shape = (settings.crop_height or size, settings.crop_width or size)
    if any(pair) and not all(pair):
        raise NetError("give both crop_h and crop_w, or neither")
    if any(pair) and any(shape) and pair != shape:
        raise NetError(
            f"crop_h and crop_w say {format_shape(pair)}, but crop_size, crop_height and "
            f"crop_width say {format_shape(shape)}; keep one crop"
        )
    return pair if any(pair) else shape


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Put a record's name in front of an error about it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{where}: {error}") from error


def batch_array(shape: Shape, spare: np.ndarray | None) -> np.ndarray:
    """Room for a batch: the spare array if it fits."""
    if spare is not None and spare.shape == shape:
        return spare
    if prod(shape) > MAX_COUNT:
        raise LimitError(f"a batch of {format_shape(shape)} is over {MAX_COUNT:,} values")
    return aligned_zeros(prod(shape), np.float32).reshape(shape)
