"""Images whose pixels are labels: maps of classes, and maps of edges. Both come as (H, W)."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minicaffe import files
from minicaffe.data import png
from minicaffe.data.decoders import deep_colour, is_deep_colour, open_image
from minicaffe.data.images import decoding, upright
from minicaffe.errors import DataError

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

MapReader = Callable[[str], np.ndarray]


class _Stored(NamedTuple):
    """A file's samples (H, W, 1 or 3), the value of white, and the colours that they index."""

    samples: np.ndarray
    white: int
    palette: np.ndarray | None


def read_classes(path: str) -> np.ndarray:
    """Each pixel's stored number: its grey level, at any depth, or its index in a palette.

    A palette of greys is how optimisers pack a greyscale file, so there the level counts. One of
    just black and white is a mask, as a 1-bit file is.
    """
    samples, _, palette = _read(path)
    if palette is not None:
        is_grey = (palette == palette[:, :1]).all() and not np.isin(palette, (0, 255)).all()
        samples = palette[samples[..., 0]] if is_grey else samples
    return _one_channel(samples, path, "its class as a grey level, or as an index in a palette")


def read_edges(path: str) -> np.ndarray:
    """Each pixel's brightness as a byte."""
    samples, white, palette = _read(path)
    samples = samples if palette is None else palette[samples[..., 0]]
    levels = _one_channel(samples, path, "a grey level, white for an edge")
    brightest = levels.max()
    if not 0 <= levels.min() <= brightest <= white or 0 < brightest <= white // 255:
        raise DataError(
            f'the edge map "{path}" holds values from {levels.min()} to {brightest}; scale it so '
            f"that no edge is 0 and a sure edge is {white}"
        )
    return np.rint(levels * (255 / white)).astype(np.uint8)


def resize_nearest(labels: np.ndarray, height: int, width: int) -> np.ndarray:
    """OpenCV's INTER_NEAREST, which multiplies by the inverse of the rounded ratio of sizes."""
    for axis, new in enumerate((height, width)):
        if new != (old := labels.shape[axis]):
            sources = (np.arange(new) * (1 / (new / old))).astype(np.intp)
            labels = labels.take(sources, axis, mode="clip")
    return labels


def _one_channel(samples: np.ndarray, path: str, wanted: str) -> np.ndarray:
    if samples.shape[2] > 1 and (coloured := (samples != samples[..., :1]).any(axis=2)).any():
        row, column = np.argwhere(coloured)[0]
        raise DataError(
            f'the label image "{path}" is coloured: row {row}, column {column} is RGB '
            f"{tuple(samples[row, column].tolist())}. Give each pixel {wanted}"
        )
    return samples[..., 0]


def _read(path: str) -> _Stored:
    with files.reading(path, "label image"):
        data = Path(path).read_bytes()
    with decoding(f'"{path}"'):
        chunks = png.Chunks()
        if data.startswith(png.SIGNATURE):
            data, chunks = png.essentials(data)
        image = open_image(data)
        samples, white, palette = _decoded(image, data)
        as_bytes = np.ascontiguousarray(samples).view(np.uint8)
        turned = upright(as_bytes, chunks.get(b"eXIf") or image.info.get("exif"))
        return _Stored(turned.view(samples.dtype), white, palette)


def _decoded(image: "ImageFile", data: bytes) -> _Stored:
    if is_deep_colour(image):
        return _Stored(deep_colour(data)[..., 2::-1], 65535, None)
    if image.mode not in ("1", "L", "LA", "P", "PA", "F", "RGB", "RGBA") and image.mode[0] != "I":
        raise ValueError(f"its colours are {image.mode}; save it as greyscale")
    white = {"1": 1, "F": 1, "I": 65535}.get(image.mode[0], 255)
    if image.format == "PPM":
        white = _keep_numbers(image) or white
    samples = np.atleast_3d(np.asarray(image))[..., : 3 if image.mode.startswith("RGB") else 1]
    palette = None
    if image.mode.startswith("P"):
        colours = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
        palette = np.pad(colours, ((0, 256 - len(colours)), (0, 0)))
    # Pillow's booleans are bytes of 0 or 255.
    return _Stored(np.where(samples, 1, 0) if image.mode == "1" else samples, white, palette)


def _keep_numbers(image: "ImageFile") -> int | None:
    """Stop Pillow from stretching a PNM file's samples by their stated maximum, and return that."""
    tile = image.tile[0]
    if tile.codec_name == "raw" or image.mode == "1" or not isinstance(tile.args, tuple):
        return None
    most, full = tile.args[-1], 65535 if image.mode == "I" else 255
    if most > full:
        raise ValueError("it has 16-bit colours; save it as greyscale")
    image.tile[0] = tile._replace(args=(*tile.args[:-1], full))
    return int(most)
