"""Decoding and resizing, judged by OpenCV where it is installed."""

import io

import numpy as np
import pytest
from PIL import Image

from minicaffe.data.images import decode_image, read_image
from minicaffe.data.resize import resize
from minicaffe.errors import DataError, FileError, FormatError
from tests.data.samples import pixels


def saved(mode, kind, **options):
    image = Image.fromarray(pixels(1, 19, 23, 4)[0])
    if mode == "I;16":
        image = Image.fromarray(pixels(1, 19, 23, 2)[0].view(np.uint16)[..., 0])
    elif mode == "CMYK":
        image = Image.frombytes(mode, image.size, image.tobytes())
    else:
        image = (image if mode.endswith("A") else image.convert("RGB")).convert(mode)
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def turned(orientation, kind="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved("RGB", kind, exif=exif)


MODES = {
    "JPEG": ["RGB", "L", "CMYK"],
    "PNG": ["RGB", "RGBA", "L", "LA", "P", "1", "I;16"],
    "BMP": ["RGB", "L", "P", "1"],
    "PPM": ["RGB", "L", "I;16"],
    "TIFF": ["RGB", "RGBA", "L", "P", "I;16", "CMYK"],
}
FILES = {f"{kind} {mode}": saved(mode, kind) for kind, modes in MODES.items() for mode in modes}
FILES |= {f"JPEG turned {n}": turned(n) for n in range(1, 9)}
FILES |= {f"{kind} turned": turned(6, kind) for kind in ("PNG", "TIFF")}
FILES |= {f"PNG clear {mode}": saved(mode, "PNG", transparency=3) for mode in "PL"}


def opencv_decode(data, color):
    cv2 = pytest.importorskip("cv2")
    flags = {True: cv2.IMREAD_COLOR, False: cv2.IMREAD_GRAYSCALE, None: cv2.IMREAD_UNCHANGED}
    return np.atleast_3d(cv2.imdecode(np.frombuffer(data, np.uint8), flags[color]))


@pytest.mark.parametrize("color", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_decoding_is_opencvs(name, color):
    expected = opencv_decode(FILES[name], color)
    np.testing.assert_array_equal(decode_image(FILES[name], color), expected, strict=True)


@pytest.mark.parametrize("name", [n for n in FILES if n[:3] in ("JPE", "PNG") and "16" not in n])
def test_decoding_as_stored_is_opencvs(name):
    expected = opencv_decode(FILES[name], None)
    np.testing.assert_array_equal(decode_image(FILES[name], None), expected, strict=True)


@pytest.mark.parametrize("channels", [3, 4])
def test_sixteen_bit_colour_keeps_its_high_bytes(channels):
    cv2 = pytest.importorskip("cv2")
    data = cv2.imencode(".png", pixels(1, 5, 7, 2 * channels)[0].view(np.uint16))[1].tobytes()
    np.testing.assert_array_equal(decode_image(data), opencv_decode(data, True))


def test_colour_is_bgr_and_alpha_is_dropped():
    np.testing.assert_array_equal(
        decode_image(FILES["PNG RGBA"]), pixels(1, 19, 23, 4)[0, ..., 2::-1]
    )


def test_resizing_is_opencvs_bit_for_bit():
    cv2, random = pytest.importorskip("cv2"), np.random.RandomState(0)
    sizes = [*random.randint(1, 70, (300, 4)), (40, 60, 20, 30), (375, 500, 224, 224)]
    for index, (height, width, new_height, new_width) in enumerate(sizes):
        image = pixels(1, height, width, (1, 3, 4)[index % 3], index)[0]
        expected = np.atleast_3d(cv2.resize(image, (new_width, new_height)))
        np.testing.assert_array_equal(resize(image, new_height, new_width), expected)


def test_resizing_takes_pixel_centres_and_does_not_antialias():
    assert resize(np.array([[0, 100]], np.uint8), 1, 4).tolist() == [[0, 25, 75, 100]]
    assert resize(np.array([[255, 7, 255]], np.uint8), 1, 1).tolist() == [[7]]
    with pytest.raises(DataError, match="8-bit"):
        resize(np.zeros((2, 2)), 1, 1)


def test_bad_files_are_named(here):
    with pytest.raises(FileError, match=r"gone\.png"):
        read_image("gone.png")
    for data in (b"", b"<html>", FILES["PNG RGB"][:200], FILES["JPEG RGB"][:700]):
        (here / "bad.png").write_bytes(data)
        with pytest.raises(FormatError, match=r"bad\.png"):
            read_image("bad.png")
