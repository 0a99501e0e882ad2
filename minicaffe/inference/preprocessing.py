"""From an image or an array to what a net takes, as the user and the data layer say."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, prod
from pathlib import Path
from typing import Literal

import numpy as np

from minicaffe import files
from minicaffe.data.arrays import ArrayFile
from minicaffe.data.resize import resize, resize_like_pillow
from minicaffe.data.transform import Transform
from minicaffe.errors import (
    DataError,
    MinicaffeError,
    channels_last_hint,
    format_axes,
    format_shape,
)
from minicaffe.ops import Shape
from minicaffe.schema import pb, read_blob


@dataclass(frozen=True, kw_only=True, eq=False)
class Preprocessing:
    """The net gets (pixel − mean)·scale/std, from pixels of 0 to 255.

    What is left as None comes from the data layer's `transform_param`, if the net has one.
    """

    mean: float | Sequence[float] | np.ndarray | files.PathLike | None = None
    """A value, one for each channel in the net's order, a (C, H, W) image, or its file."""
    scale: float | None = None
    std: float | Sequence[float] | None = None
    channels: Literal["bgr", "rgb"] | None = None
    """The net's order, by default "bgr"."""
    size: int | tuple[int, int] | Literal["own"] | None = None
    """The height and width that the net gets, by default its input's. "own" keeps each image's."""
    resize: int | tuple[int, int] | None = None
    """Resize to this and crop the centre. The default is the mean image's size, or no crop."""
    antialias: bool = False
    """Resize as Pillow does, and not as OpenCV and Caffe do."""


class Preprocessor:
    """Resizes, crops the centre, and applies the mean and scale of a `Transform`.

    `source` is the layer that fed the net, `shape` the shape of its top, or () if that is not
    known, and `folder` where the net's file lies.

    Attributes:
        channels: how many the net takes.
        rgb: whether red comes first.
        size: the height and width that it gets, or () for each image's own.
        resized: the size before the crop.
        mean, gain: what is subtracted, as (C, H, W) or (C, 1, 1), and then each channel's factor.
    """

    def __init__(
        self, options: Preprocessing, source: pb.LayerParameter, shape: Shape, folder: Path | None
    ) -> None:
        if options.channels not in (None, "bgr", "rgb"):
            raise DataError(f'channels must be "bgr" or "rgb", not {options.channels!r}')
        transform = _transform(options, source, folder)
        std = np.array(1 if options.std is None else options.std, np.float32).reshape(-1)
        if not (std.all() and np.isfinite(std).all()):
            raise DataError(f"--std is {options.std}; give numbers other than 0, such as 58,57,57")
        self.mean, self.gain = transform.mean, transform.scale / std
        self.antialias = options.antialias or source.image_data_param.antialias
        self._resize = resize_like_pillow if self.antialias else resize
        self.rgb = options.channels == "rgb"
        self._crop: Shape = transform.crop_shape if all(transform.crop_shape) else ()

        listed = source.image_data_param
        mean_size = self.mean.shape[1:] if self.mean[0].size > 1 else ()
        grey = transform.color is False or not listed.is_color
        grey |= bool(mean_size) and len(self.mean) == 1
        self.channels = shape[1] if len(shape) == 4 else 1 if grey else 3
        stored = (listed.new_height, listed.new_width) if listed.new_height else mean_size
        self.size: Shape = self._crop or shape[2:] or stored
        if options.size is not None:
            self.size = () if options.size == "own" else _sides(options.size, "size")
        self.resized = self.size
        if options.resize is not None:
            self.resized = _sides(options.resize, "resize")
        elif options.size is None and stored and all(np.greater_equal(stored, self.size)):
            self.resized = stored  # as in training, which cropped from images of this size
        is_own = options.size is None and options.resize is None and transform.resizings
        self._fitting = transform if is_own else None

    def image(self, pixels: np.ndarray) -> np.ndarray:
        """(1, C, H, W) from what `read_image` gives."""
        if self._fitting:
            pixels = self._fitting.resized(pixels.transpose(2, 0, 1), 0, 0, str).transpose(1, 2, 0)
        elif self.resized:
            pixels = self._resize(pixels, *self.resized)
        if self.rgb:
            pixels = pixels[..., ::-1]
        return self._apply(pixels.transpose(2, 0, 1)[None], self.size)

    def arrays(self, batch: np.ndarray) -> np.ndarray:
        """Arrays are in the net's layout already, so they are never resized or reordered."""
        return self._apply(batch, self._crop if batch.ndim == 4 else ())

    def undo(self, planes: np.ndarray) -> np.ndarray:
        """Pixels of 0 to 255, from (C, H, W) in the input's units and order of channels."""
        mean, gain = self.mean, self.gain.reshape(-1, 1, 1)
        if mean.shape[1:] != planes.shape[1:]:
            mean = mean.mean(axis=(1, 2), keepdims=True)
        if len(planes) == 1:
            mean, gain = mean.mean(axis=0), gain.mean(axis=0)
        return planes / gain + mean

    def _apply(self, batch: np.ndarray, size: Shape) -> np.ndarray:
        """In NumPy, since a few pictures would not repay compiling `Transform.apply`."""
        centred = np.subtract(batch, self._mean_for(batch), dtype=np.float32)
        if size:
            spare = np.subtract(batch.shape[2:], size)
            if spare.min() < 0:
                found = format_shape(batch.shape[2:])
                raise DataError(f"cannot crop {format_shape(size)} from an image of {found}")
            top, left = spare // 2
            centred = centred[..., top : top + size[0], left : left + size[1]]
        centred *= _along_channels(self.gain, batch, "std")
        return centred

    def _mean_for(self, batch: np.ndarray) -> np.ndarray:
        mean = self.mean
        if mean[0].size == 1:
            return _along_channels(mean.reshape(-1), batch, "mean")
        if mean.shape == batch.shape[1:]:
            return mean
        if batch.ndim != 4 or len(mean) != batch.shape[1]:
            raise DataError(
                f"the mean image is {format_shape(mean.shape)}, "
                f"and a sample is {format_axes(batch.shape[1:], 'CHW')}"
                f"{channels_last_hint(mean.shape, batch.shape)}"
            )
        return mean.mean(axis=(1, 2), keepdims=True)  # Its pixels no longer line up.


def _transform(options: Preprocessing, source: pb.LayerParameter, folder: Path | None) -> Transform:
    """The layer's own, in the TEST phase, with the user's mean and scale in place of its."""
    settings = pb.TransformationParameter()
    settings.CopyFrom(source.transform_param)
    mean = None
    if options.mean is not None:
        settings.ClearField("mean_file")
        settings.ClearField("mean_value")
        mean = _mean_image(options.mean)
    elif settings.HasField("mean_file"):
        mean = _mean_image(files.resolve(settings.mean_file, folder))
    if options.scale is not None:
        settings.scale = options.scale
    if not isfinite(options.scale or 0) or (mean is not None and not np.isfinite(mean).all()):
        raise DataError("--mean and --scale must be finite")
    try:
        return Transform(settings, False, mean)
    except MinicaffeError as error:
        error.args = (f'layer "{source.name}": {error}',)
        raise


def _mean_image(given: float | Sequence[float] | np.ndarray | files.PathLike) -> np.ndarray:
    """An image, or (C, 1, 1) for a row of values, however that is stored."""
    if isinstance(given, str | os.PathLike):
        is_npy = Path(given).suffix == ".npy"
        given = ArrayFile(given, "mean").read("mean") if is_npy else read_blob(given)
    mean = np.array(given, np.float32)
    is_row = mean.size == max(mean.shape, default=1)
    if not mean.size or not (is_row or mean.size == prod(mean.shape[-3:])):
        raise DataError(f"the mean is {format_shape(mean.shape)}, not one image")
    return mean.reshape(-1, 1, 1) if is_row else mean


def _sides(size: int | Sequence[int], name: str) -> Shape:
    sides = np.array(size, ndmin=1)
    if sides.dtype.kind not in "iu" or sides.shape not in ((1,), (2,)) or sides.min() < 1:
        raise DataError(f"{name} must be a side, or a height and a width; found {size!r}")
    return int(sides[0]), int(sides[-1])


def _along_channels(values: np.ndarray, batch: np.ndarray, name: str) -> np.ndarray:
    channels = batch.shape[1] if batch.ndim > 1 else 1
    if len(values) not in (1, channels):
        raise DataError(
            f"the {name} has {len(values)} values, and the input has {channels} channel(s); "
            "give one value, or one for each channel"
        )
    return values.reshape(-1, *[1] * (batch.ndim - 2))
