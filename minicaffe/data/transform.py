"""`transform_param`: crop, mirror, subtract the mean, and scale."""

from collections.abc import Callable
from math import isfinite, prod

import numpy as np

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


class Transform:
    """(pixel - mean) * scale. The crop is random in training and central otherwise; the mirror
    is random in both. A mean image has the uncropped size, and is cropped and mirrored too."""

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
        self.mirror: bool = settings.mirror
        self.scale = np.float32(settings.scale)
        self.color = True if settings.force_color else False if settings.force_gray else None
        self.random_crop = training and self.crop > 0
        self.draws = self.mirror + 2 * self.random_crop
        """How many random values each image takes."""
        self.has_mean_image = mean_image is not None
        if mean_image is None:
            mean_image = np.array(settings.mean_value or [0], np.float32).reshape(-1, 1, 1)
        elif not mean_image.size or mean_image.size != np.prod(mean_image.shape[-3:]):
            raise DataError(f"its mean_file is {format_shape(mean_image.shape)}, not one image")
        self.mean = mean_image.reshape((1, 1, 1, *mean_image.shape)[-3:])

    def shape(self, image: Shape, where: Callable[[], str], expected: Shape = ()) -> Shape:
        """What an image (C, H, W) becomes, which must be `expected` if that is given."""
        channels, height, width = image
        result = (channels, self.crop or height, self.crop or width)
        if self.has_mean_image and self.mean.shape != image:
            problem = f"the mean_file is {format_shape(self.mean.shape)}; they must be equal"
            problem += channels_last_hint(self.mean.shape, image)
        elif len(self.mean) not in (1, channels):
            problem = f"there are {len(self.mean)} mean_values; give one, or one for each channel"
        elif self.crop > min(height, width):
            problem = f"crop_size is {self.crop}; resize the images or crop less"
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


def batch_array(shape: Shape, spare: np.ndarray | None) -> np.ndarray:
    """Room for a batch: the spare array if it fits."""
    if spare is not None and spare.shape == shape:
        return spare
    if prod(shape) > MAX_COUNT:
        raise LimitError(f"a batch of {format_shape(shape)} is over {MAX_COUNT:,} values")
    return aligned_zeros(prod(shape), np.float32).reshape(shape)
