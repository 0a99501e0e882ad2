"""From an image or an array to what a net takes, as the flags and the data layer say."""

import argparse
import math
from pathlib import Path

import numpy as np
from PIL import Image

from minicaffe import files
from minicaffe.data.resize import resize
from minicaffe.errors import DataError, FormatError, format_shape
from minicaffe.ops import Shape
from minicaffe.schema import Message, read_blob


def load_array(path: files.PathLike) -> np.ndarray:
    """Map an .npy file of real numbers."""
    with files.reading(path, "array"):
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, EOFError) as error:
            raise FormatError(f'Cannot read "{path}" as an .npy array: {error}.') from None
    if array.dtype.kind not in "biuf" or not array.size or not array.ndim:
        raise DataError(f'"{path}" must hold an array of real numbers.')
    return array


def _numbers(text: str) -> np.ndarray | None:
    try:
        return np.array([float(word) for word in text.split(",")], np.float32)
    except ValueError:
        return None


def _read_mean(path: Path) -> np.ndarray:
    mean = np.array(load_array(path) if path.suffix == ".npy" else read_blob(path), np.float32)
    if mean.ndim == 1 or mean.size == max(mean.shape, default=1):
        return mean.reshape(-1)
    if mean.size != math.prod(mean.shape[-3:]):
        raise DataError(f'The mean in "{path}" is {format_shape(mean.shape)}, not one image.')
    return mean.reshape((1, *mean.shape)[-3:])


def _resize_smoothly(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(height, width, -1)


class Preprocessing:
    """Resize, crop the centre, and apply (x − mean)·scale/std.

    `source` is the layer that fed the net, whose settings are the defaults, and `shape` the shape
    of its top, or () if that is not known.
    """

    def __init__(
        self, args: argparse.Namespace, source: Message, shape: Shape, folder: Path
    ) -> None:
        settings, listed = source.transform_param, source.image_data_param
        self.mean = np.array(settings.mean_value or [0], np.float32)
        if args.mean is not None:
            values = _numbers(args.mean)
            self.mean = _read_mean(Path(args.mean)) if values is None else values
        elif settings.HasField("mean_file"):
            self.mean = _read_mean(files.resolve(settings.mean_file, folder))
        std = _numbers(args.std or "1")
        if std is None or not std.all():
            raise DataError(f'--std is "{args.std}"; give numbers other than 0, such as 58,57,57')
        self.gain = np.float32(settings.scale if args.scale is None else args.scale) / std
        if not (np.isfinite(self.gain).all() and np.isfinite(self.mean).all()):
            raise DataError("--mean, --scale and --std must be finite")
        self.resize = _resize_smoothly if args.antialias else resize
        self.rgb = args.channels == "rgb"
        grey = settings.force_gray or not listed.is_color or self.mean.shape[:-2] == (1,)
        self.channels = shape[1] if len(shape) == 4 else 1 if grey else 3
        self.crop: Shape = (settings.crop_size,) * 2 if settings.crop_size else ()
        stored = (listed.new_height, listed.new_width) if listed.new_height else self.mean.shape[1:]
        self.size: Shape = (self.crop or shape[2:] or stored) if args.size is None else args.size
        self.resized: Shape = args.resize or self.size
        if args.size is None and not args.resize and all(np.greater_equal(stored or 0, self.size)):
            self.resized = stored or self.size

    def image(self, pixels: np.ndarray) -> np.ndarray:
        """(1, C, H, W) from what `read_image` gives."""
        if self.resized:
            pixels = self.resize(pixels, *self.resized)
        if self.rgb:
            pixels = pixels[..., ::-1]
        return self._apply(pixels.transpose(2, 0, 1)[None], self.size)

    def arrays(self, batch: np.ndarray) -> np.ndarray:
        """Arrays are in the net's layout already, so they are never resized or reordered."""
        return self._apply(batch, self.crop if batch.ndim == 4 else ())

    def _apply(self, batch: np.ndarray, size: Shape) -> np.ndarray:
        mean = self._lined_up(self.mean, batch, "mean") if self.mean.ndim == 1 else self.mean
        if self.mean.ndim > 1 and mean.shape != batch.shape[1:]:
            if batch.ndim != 4 or len(mean) != batch.shape[1]:
                found = (
                    f"{format_shape(mean.shape)}, and a sample is {format_shape(batch.shape[1:])}"
                )
                raise DataError(f"the mean image is {found}")
            mean = mean.mean(axis=(1, 2), keepdims=True)  # Its pixels no longer line up.
        centred = np.subtract(batch, mean, dtype=np.float32)
        if size:
            spare = np.subtract(batch.shape[2:], size)
            if spare.min() < 0:
                found = format_shape(batch.shape[2:])
                raise DataError(f"cannot crop {format_shape(size)} from an image of {found}")
            top, left = spare // 2
            centred = centred[..., top : top + size[0], left : left + size[1]]
        centred *= self._lined_up(self.gain, batch, "std")
        return centred

    @staticmethod
    def _lined_up(values: np.ndarray, batch: np.ndarray, name: str) -> np.ndarray:
        channels = batch.shape[1] if batch.ndim > 1 else 1
        if len(values) not in (1, channels):
            raise DataError(
                f"the {name} has {len(values)} values, and the input has {channels} channel(s); "
                "give one value, or one for each channel"
            )
        return values.reshape(-1, *[1] * (batch.ndim - 2))
