"""Images as OpenCV reads them: uint8 arrays (H, W, C), in BGR order."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.data import png
from minicaffe.data.decoders import (
    DECODERS,
    FORMATS,
    ORIENTATION,
    deep_colour,
    is_deep_colour,
    open_image,
    plain,
    turned,
)
from minicaffe.errors import FormatError, LimitError


def read_image(path: files.PathLike, color: bool | None = True) -> np.ndarray:
    """Read an image file, as `decode_image` does its bytes."""
    with files.reading(path, "image"):
        data = Path(path).read_bytes()
    return decode_image(data, color, f'"{path}"')


def decode_image(
    data: bytes | memoryview, color: bool | None = True, name: str = "the image"
) -> np.ndarray:
    """Decode to 3 channels, or with `color=False` to 1, turned upright as its EXIF data says.

    `color=None` keeps the image as it is stored: 1 channel, 3, or 4 with alpha, and not turned.
    """
    with decoding(name):
        return _decoded(data, color)


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Turn a decoder's failure into an error that names the image."""
    from PIL import Image

    try:
        yield
    except Image.DecompressionBombError as error:
        raise LimitError(f"Cannot decode {name}: {error}") from error
    except Image.UnidentifiedImageError as error:
        raise FormatError(f"Cannot decode {name}: it is none of {', '.join(FORMATS)}.") from error
    except MemoryError as error:
        raise LimitError(f"Cannot decode {name}: it is too large for the memory.") from error
    except Exception as error:  # Pillow reports damage under many classes.
        raise FormatError(f"Cannot decode {name}: {error}.") from error


def _decoded(data: bytes | memoryview, color: bool | None) -> np.ndarray:
    chunks = png.Chunks()
    if data[:8] == png.SIGNATURE:
        data, chunks = png.essentials(data)
    image = open_image(data)
    kind = image.format or ""
    if kind == "PNG" and color is False and is_deep_colour(image):
        pixels = deep_colour(data)
    else:
        pixels = DECODERS.get(kind, plain)(image, data, color)
    if color is None:
        return pixels.copy()
    pixels = pixels[..., :3]
    if not color and pixels.shape[2] > 1:
        pixels = (png.grey(pixels, chunks) if kind == "PNG" else to_grey(pixels, kind))[..., None]
    pixels = upright(pixels, chunks.get(b"eXIf") or image.info.get("exif"))
    return pixels.repeat(3, axis=2) if color and pixels.shape[2] == 1 else pixels.copy()


def to_grey(pixels: np.ndarray, kind: str | None = None) -> np.ndarray:
    """OpenCV's older decoders have weights of their own, and the newer ones use cvtColor's."""
    is_newer = kind in (None, "WEBP", "JPEG2000", "GIF")
    weights, bits = ((3735, 19235, 9798), 15) if is_newer else ((1868, 9617, 4899), 14)
    sums = np.einsum("hwc,c", pixels, np.array(weights, np.int32))  # which widens no whole copy
    sums += 2 ** (bits - 1)
    sums >>= bits
    return sums.astype(np.uint8)


def upright(pixels: np.ndarray, exif: bytes | memoryview | None) -> np.ndarray:
    """Only EXIF counts. Pillow's own `getexif` would add what the XMP data says."""
    from PIL import Image

    if not exif:
        return pixels
    tags = Image.Exif()
    try:
        tags.load(bytes(exif))
        turn = tags.get(ORIENTATION)
    except (SyntaxError, ValueError, struct.error):
        return pixels
    return turned(pixels, turn)


def encode_image(image: np.ndarray, extension: str) -> bytes:
    """Compress to the format of a file extension, such as "png", at OpenCV's JPEG quality."""
    from PIL import Image

    kind = Image.registered_extensions().get(f".{extension.lower().lstrip('.')}")
    if kind not in FORMATS:
        raise FormatError(f'Cannot encode images as "{extension}"; choose png or jpg.')
    stream = io.BytesIO()
    pixels = image[..., 0] if image.shape[2] == 1 else image[..., ::-1]
    Image.fromarray(pixels).save(stream, kind, quality=95)
    return stream.getvalue()
