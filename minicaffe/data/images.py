"""Images as OpenCV reads them: uint8 arrays (H, W, C), in BGR order."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from minicaffe import files
from minicaffe.errors import FormatError, LimitError

if TYPE_CHECKING:
    from PIL import Image

# Pillow knows more, but some of those run other programs.
FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000")
_EXIF_ORIENTATION = 0x0112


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
    from PIL import Image, ImageOps

    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        kind = image.format
        if color is False:
            image.draft("L", None)  # A JPEG's grey is its luma plane.
        image.load()
        if color is not None and "exif" in image.info and _EXIF_ORIENTATION in image.getexif():
            ImageOps.exif_transpose(image, in_place=True)
        pixels = _pixels(image, color)
    except Image.DecompressionBombError as error:
        raise LimitError(f"Cannot decode {name}: {error}") from error
    except Image.UnidentifiedImageError as error:
        raise FormatError(f"Cannot decode {name}: it is none of {', '.join(FORMATS)}.") from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow reports damage under many classes.
        raise FormatError(f"Cannot decode {name}: {error}.") from error
    if color and pixels.shape[2] == 1:
        return pixels.repeat(3, axis=2)
    return _grey(pixels, kind) if color is False and pixels.shape[2] > 1 else pixels


def _pixels(image: "Image.Image", color: bool | None) -> np.ndarray:
    from PIL import Image

    if image.mode.startswith("I"):  # 16-bit grey keeps its high byte
        return (np.asarray(image) >> 8).astype(np.uint8)[..., None]
    if image.mode == "F":
        raise ValueError("its pixels are floating-point numbers; store such arrays in HDF5")
    if image.mode == "CMYK":
        inks = np.asarray(image).astype(np.uint16)
        colours, white = inks[..., 2::-1], 255 - inks[..., 3:]
        if image.format == "JPEG":
            return np.ascontiguousarray(white - (colours * white >> 8), np.uint8)
        return np.ascontiguousarray((255 - colours) * white // 255, np.uint8)
    if image.mode == "RGBA" and image.format == "TIFF":  # libtiff multiplies by the alpha
        image = Image.frombytes("RGBA", image.size, image.convert("RGBa").tobytes())
    if image.mode in ("1", "L"):
        mode, order = "L", "L"
    elif image.mode.endswith("A") or "transparency" in image.info:
        mode, order = "RGBA", "BGRA"
    else:
        mode, order = "RGB", "BGR"
    data = (image if image.mode == mode else image.convert(mode)).tobytes("raw", order)
    pixels = np.frombuffer(data, np.uint8).reshape(image.height, image.width, -1)
    return pixels[..., : None if color is None else 3].copy()


def _grey(pixels: np.ndarray, kind: str | None) -> np.ndarray:
    """OpenCV leaves a PNG's grey to libpng, which truncates, and rounds the others itself."""
    if kind == "PNG":
        grey = pixels @ np.array([3737, 19234, 9797], np.int32) >> 15
    else:
        grey = pixels @ np.array([1868, 9617, 4899], np.int32) + 2**13 >> 14
    return grey.astype(np.uint8)[..., None]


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
