"""Decoding and resizing, judged by OpenCV where it is installed."""

import numpy as np
import pytest

from minicaffe.data.images import decode_image, read_image
from minicaffe.data.resize import resize
from minicaffe.errors import DataError, FileError, FormatError
from tests.data.image_files import COLOUR_PNGS, FILES, GAMMAS, deep, pnm, saved, with_chunks
from tests.data.samples import pixels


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


@pytest.mark.parametrize("color", [True, False])
@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_opencvs_own_files_decode_as_it_decodes_them(suffix, dtype, channels, color):
    data = pytest.importorskip("cv2").imencode(suffix, deep(channels).astype(dtype))[1].tobytes()
    np.testing.assert_array_equal(decode_image(data, color), opencv_decode(data, color))


@pytest.mark.parametrize("chunks", GAMMAS)
@pytest.mark.parametrize("name", COLOUR_PNGS)
def test_a_pngs_grey_follows_its_gamma(name, chunks):
    data = with_chunks(COLOUR_PNGS[name], GAMMAS[chunks])
    np.testing.assert_array_equal(decode_image(data, False), opencv_decode(data, False))


@pytest.mark.parametrize("options", [{"subsampling": 0}, {"restart_marker_blocks": 1}, {}])
def test_a_jpeg_may_lack_its_end_marker_and_nothing_more(options):
    data = saved("RGB", "JPEG", **options)
    for cut in (1, 2):
        np.testing.assert_array_equal(decode_image(data[:-cut]), decode_image(data))
    for cut in range(4, len(data)):
        with pytest.raises(FormatError):
            decode_image(data[:-cut])


def test_a_progressive_jpeg_cut_between_scans_is_refused():
    data = saved("RGB", "JPEG", progressive=True)
    with pytest.raises(FormatError, match="truncated"):
        decode_image(data[: data.rindex(b"\xff\xc4")])


def test_what_would_come_out_wrong_is_refused():
    whole = FILES["PNG RGB"]
    for data, message in [
        (whole[:-13] + bytes([whole[-13] ^ 1]) + whole[-12:], "damaged"),
        (pnm("6", 4095)[:-1], "cut short"),
        (pnm("2", 15)[:-9], "cut short"),
        (saved("I", "TIFF"), "32-bit"),
        (saved("LAB", "TIFF"), "save it as RGB"),
    ]:
        with pytest.raises(FormatError, match=message):
            decode_image(data)


def test_deep_colour_jpeg_2000_is_refused():
    data = pytest.importorskip("cv2").imencode(".jp2", np.full((64, 64, 3), 65535, np.uint16))[1]
    with pytest.raises(FormatError, match="save it as PNG"):
        decode_image(data.tobytes())


def test_colour_is_bgr_and_alpha_is_dropped():
    np.testing.assert_array_equal(
        decode_image(FILES["PNG RGBA"]), pixels(1, 19, 23, 4)[0, ..., 2::-1]
    )


@pytest.mark.parametrize("left_for_numpy", [0, 10**9])
def test_resizing_is_opencvs_bit_for_bit(left_for_numpy, monkeypatch):
    monkeypatch.setitem(resize.__globals__, "_left_for_numpy", left_for_numpy)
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
