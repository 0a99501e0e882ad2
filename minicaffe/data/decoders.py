"""Each image format's pixels as OpenCV gives them, from Pillow's decoders.

A decoder returns uint8 (H, W, C): grey, BGR or BGRA. `color` is as in `decode_image`.
"""

import io
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile
    from PIL.TiffImagePlugin import TiffImageFile

# Pillow knows more, but some of those run other programs.
FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000")

ORIENTATION = 0x0112  # a tag of TIFF and EXIF

Data = bytes | memoryview

_BITS, _PHOTOMETRIC, _EXTRA_SAMPLES = 258, 262, 338  # TIFF's tags
_LOOKAHEAD = 16  # bytes: more than libjpeg reads beyond those that it needs
_FLOATS = "its pixels are floating-point or 32-bit numbers; store such arrays in HDF5"


def open_image(data: Data) -> "ImageFile":
    from PIL import Image

    return Image.open(io.BytesIO(data), formats=FORMATS)


def turned(pixels: np.ndarray, orientation: int | None) -> np.ndarray:
    """Upright, from one of EXIF's eight orientations."""
    if orientation not in range(2, 9):
        return pixels
    whole = np.ascontiguousarray(pixels).view(f"V{pixels.shape[2]}")  # to move a pixel at a time
    whole = whole.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else whole
    down, across = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return whole[::down, ::across].copy().view(np.uint8)


def plain(image: "ImageFile", data: Data, color: bool | None) -> np.ndarray:
    image.load()
    if image.mode.startswith("I"):  # 16-bit grey keeps its high byte
        return (np.asarray(image) >> 8).astype(np.uint8)[..., None]
    if image.mode == "F":
        raise ValueError(_FLOATS)
    if image.mode in ("1", "L"):
        mode, order = "L", "L"
    elif image.has_transparency_data:
        mode, order = "RGBA", "BGRA"
    else:
        mode, order = "RGB", "BGR"
    data = (image if image.mode == mode else image.convert(mode)).tobytes("raw", order)
    return np.frombuffer(data, np.uint8).reshape(image.height, image.width, -1)


def _layout(image: "ImageFile") -> str:
    """Pillow's name for how the samples are stored, such as "RGB;16B", until they are loaded."""
    settings = image.tile[0][3] if image.tile else ""
    return str(settings[0] if isinstance(settings, tuple) else settings)


def _relabel(image: "ImageFile", change: Callable[[str], str]) -> None:
    """Have Pillow take the samples for another layout."""
    for index, tile in enumerate(image.tile):
        old = tile.args
        new = (change(old[0]), *old[1:]) if isinstance(old, tuple) else change(str(old))
        image.tile[index] = tile._replace(args=new)


def is_deep_colour(image: "ImageFile") -> bool:
    return bool(re.match(r"RGB.?;16", _layout(image)))


def deep_colour(data: Data) -> np.ndarray:
    """16-bit BGR or BGRA. Pillow keeps only high bytes, so the low ones are passed off as those."""
    halves = []
    for is_low in (False, True):
        image = open_image(data)
        _relabel(image, lambda layout: layout.replace("RGBa", "RGBA"))
        if is_low:
            is_big = _layout(image)[-1] == "B" or (
                _layout(image)[-1] == "N" and not np.little_endian
            )
            _relabel(image, (lambda old: old[:-1] + "L") if is_big else lambda old: old[:-1] + "B")
        halves.append(plain(image, data, None).astype(np.uint16))
    return halves[0] << 8 | halves[1]


def jpeg(image: "ImageFile", data: Data, color: bool | None) -> np.ndarray:
    try:
        return _jpeg(image, color)
    except OSError as error:
        # If only the end marker is missing, the decoder just lacks bytes to look ahead at. Then
        # their values make no difference, as they would in place of any pixel data.
        whole = bytes(data).removesuffix(b"\xff")
        first, second = (_jpeg(open_image(whole + b * _LOOKAHEAD), color) for b in (b"\0", b"\xd5"))
        if not np.array_equal(first, second):
            raise error
        return first


def _jpeg(image: "ImageFile", color: bool | None) -> np.ndarray:
    if color is False:
        image.draft("L", None)  # A JPEG's grey is its luma plane.
    if image.mode != "CMYK":
        return plain(image, b"", color)
    colours, white = _inks(image)
    return (white - (colours * white >> 8)).astype(np.uint8)


def _inks(image: "ImageFile") -> tuple[np.ndarray, np.ndarray]:
    """Yellow, magenta and cyan, and what the black leaves."""
    image.load()
    inks = np.asarray(image).astype(np.uint16)
    return inks[..., 2::-1], 255 - inks[..., 3:]


def tiff(image: "ImageFile", data: Data, color: bool | None) -> np.ndarray:
    """Pillow turns a TIFF that has no orientation as its XMP data says, so that is undone."""
    is_tagged = ORIENTATION in cast("TiffImageFile", image).tag_v2
    turn = 1 if is_tagged else image.getexif().get(ORIENTATION, 1)
    return turned(_tiff(image, data, color), {6: 8, 8: 6}.get(turn, turn))


def _tiff(image: "ImageFile", data: Data, color: bool | None) -> np.ndarray:
    """OpenCV has libtiff make 8-bit colours, multiplied by the alpha."""
    tags = dict(cast("TiffImageFile", image).tag_v2)
    if max(tags.get(_BITS, [1])) > 16:
        raise ValueError(_FLOATS)
    if image.mode == "LAB":
        raise ValueError("its colours are L*a*b*; save it as RGB")
    if image.mode == "CMYK":
        colours, white = _inks(image)
        pixels = ((255 - colours) * white // 255).astype(np.uint8)
        return np.dstack([pixels, np.full_like(pixels[..., 0], 255)])
    if is_deep_colour(image):
        pixels = ((deep_colour(data).astype(np.uint32) + 128) // 257).astype(np.uint8)
    else:
        _relabel(image, lambda layout: layout.replace("RGBa", "RGBA"))  # multiplied already
        pixels = plain(image, data, color)
    if image.mode == "LA":
        return pixels[..., :1]
    if image.mode.startswith("I") and tags.get(_PHOTOMETRIC) == 0:  # 0 is white
        return ~pixels
    if image.mode == "RGBA" and tags.get(_EXTRA_SAMPLES) == (2,):  # not multiplied yet
        colours = (pixels[..., :3].astype(np.uint16) * pixels[..., 3:] + 127) // 255
        return np.dstack([colours.astype(np.uint8), pixels[..., 3]])
    return pixels


def bmp(image: "ImageFile", data: Data, color: bool | None) -> np.ndarray:
    """OpenCV pads a sample of 5 or 6 bits with zeros, where Pillow stretches it."""
    green = {"BGR;15": 0xF8, "BGR;16": 0xFC}.get(_layout(image))
    pixels = plain(image, data, color)
    return pixels & np.array([0xF8, green, 0xF8], np.uint8) if green else pixels


def pnm(image: "ImageFile", data: Data, color: bool | None) -> np.ndarray:
    """Pillow stretches samples by the file's maximum. OpenCV does so only for 8-bit text."""
    codec, _, offset, settings = image.tile[0]
    if codec == "raw" or image.mode not in ("L", "I", "RGB") or not isinstance(settings, tuple):
        return plain(image, data, color)
    most, shape = settings[-1], (image.height, image.width, len(image.getbands()))
    count, body = shape[0] * shape[1] * shape[2], data[offset:]
    if codec == "ppm_plain":
        words = re.sub(rb"#[^\r\n]*", b"", body).split(None, count)[:count]
        values = np.array(list(map(int, words))).clip(0, most)
        values = values * 255 // most if most < 256 else values
    else:
        dtype = np.dtype("u1" if most < 256 else ">u2")
        values = np.frombuffer(body, dtype, min(count, len(body) // dtype.itemsize))
    if len(values) < count:
        raise ValueError("it is cut short")
    return (values if most < 256 else values >> 8).astype(np.uint8).reshape(shape)[..., ::-1]


def gif(image: "ImageFile", data: Data, color: bool | None) -> np.ndarray:
    """The background colour shows through transparent pixels."""
    pixels = plain(image, data, color).copy()
    if pixels.shape[2] == 4:
        at = 13 + 3 * image.info.get("background", 0)  # in the global palette
        behind = data[at : at + 3][::-1] if "background" in image.info else bytes(3)
        np.copyto(pixels[..., :3], np.array(list(behind), np.uint8), where=pixels[..., 3:] == 0)
    return pixels


def jpeg2000(image: "ImageFile", data: Data, color: bool | None) -> np.ndarray:
    """Pillow rounds deep colour to 8 bits, and the brightest samples wrap round to black."""
    depth = re.search(rb"(?s)\xff\x4f\xff\x51.{38}(.)", data)  # in the stream's header
    if len(image.getbands()) > 1 and depth and depth[1][0] & 127 > 7:
        raise ValueError("it is JPEG 2000 with over 8 bits a colour; save it as PNG or TIFF")
    return plain(image, data, color)


DECODERS = {
    "JPEG": jpeg,
    "MPO": jpeg,  # a JPEG with further pictures, as many cameras write
    "TIFF": tiff,
    "BMP": bmp,
    "PPM": pnm,
    "GIF": gif,
    "JPEG2000": jpeg2000,
}
