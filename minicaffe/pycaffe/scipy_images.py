"""The image functions that `scipy.misc` had until SciPy 1.2. They were thin layers over Pillow."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from minicaffe.files import PathLike

__all__ = ["bytescale", "imread", "imresize", "imsave", "toimage"]


def bytescale(
    data: np.ndarray,
    cmin: float | None = None,
    cmax: float | None = None,
    high: float = 255,
    low: float = 0,
) -> np.ndarray:
    """Stretch cmin..cmax, by default the data's range, to low..high. Bytes stay as they are."""
    if data.dtype == np.uint8:
        return data
    start = float(data.min() if cmin is None else cmin)
    span = float(data.max() if cmax is None else cmax) - start
    stretched = (data - start) * ((high - low) / (span or 1)) + low
    return (stretched.clip(low, high) + 0.5).astype(np.uint8)


def toimage(
    arr: np.ndarray,
    high: float = 255,
    low: float = 0,
    cmin: float | None = None,
    cmax: float | None = None,
    mode: str | None = None,
    channel_axis: int | None = None,
) -> Image.Image:
    """An image of a 2-D array, or of a 3-D one whose first axis of 3, or else 4, is colour."""
    data = np.asarray(arr)
    if data.ndim == 2 and mode == "F":
        return Image.fromarray(data.astype(np.float32))
    if data.ndim == 3:
        if channel_axis is None:
            channel_axis = data.shape.index(3 if 3 in data.shape else 4)
        data = np.moveaxis(data, channel_axis, 2)
    image = Image.fromarray(bytescale(data, cmin, cmax, high, low))
    return image.convert(mode) if mode else image


def imread(name: PathLike, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    with Image.open(name) as file:
        colours = "RGBA" if "transparency" in file.info else "RGB"
        image = file.convert(mode or {"P": colours, "1": "L"}.get(file.mode, file.mode))
    return np.array(image.convert("F") if flatten else image)


def imsave(name: PathLike, arr: np.ndarray, format: str | None = None) -> None:
    toimage(arr, channel_axis=2).save(name, format)


def imresize(
    arr: np.ndarray, size: float | Sequence[int], interp: str = "bilinear", mode: str | None = None
) -> np.ndarray:
    """`size` is (height, width), a fraction, or as a whole number a percentage."""
    image = toimage(arr, mode=mode)
    given = np.asarray(size)
    if given.ndim:
        height, width = given[:2]
    else:
        width, height = np.array(image.size) * (given if given.dtype.kind == "f" else given / 100)
    method = Image.Resampling["BICUBIC" if interp == "cubic" else interp.upper()]
    return np.array(image.resize((int(width), int(height)), method))
