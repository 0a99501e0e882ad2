"""Interpolations, padding, distortion and noise, with OpenCV as the judge."""

import numpy as np
import pytest
from google.protobuf import text_format

from minicaffe.data.effects import Noise
from minicaffe.data.resize import Canvas, resize
from minicaffe.data.resizing import Resizing, _otsu, trimmed
from minicaffe.schema import pb
from tests.data.samples import pixels

MODES = ["LINEAR", "AREA", "NEAREST", "CUBIC", "LANCZOS4"]
RANDOM = np.random.default_rng(0)


@pytest.fixture
def cv2():
    """Without Intel's library, which has a cubic interpolation of its own."""
    cv2 = pytest.importorskip("cv2")
    was = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    yield cv2
    cv2.ipp.setUseIPP(was)


def sizes():
    yield from [(60, 80, 30, 40), (60, 80, 20, 40), (60, 80, 15, 20), (9, 9, 9, 9), (1, 1, 5, 4)]
    yield from [(7, 9, 1, 1), (30, 40, 60, 80), (30, 40, 30, 13), (375, 500, 300, 300)]
    yield from np.random.default_rng(1).integers(1, 150, (60, 4)).tolist()


@pytest.mark.parametrize("mode", MODES)
def test_resizing_is_opencvs(cv2, mode):
    """OpenCV finishes most of a cubic row in float32, so a near tie may round the other way."""
    wrong = total = 0
    for index, (height, width, rows, columns) in enumerate(sizes()):
        image = pixels(1, height, width, (3, 1, 4)[index % 3])[0]
        expected = cv2.resize(image, (columns, rows), interpolation=getattr(cv2, f"INTER_{mode}"))
        difference = resize(image, rows, columns, mode=mode).astype(int) - np.atleast_3d(expected)
        assert abs(difference).max() <= (mode == "CUBIC"), (height, width, rows, columns)
        wrong, total = wrong + np.count_nonzero(difference), total + difference.size
    assert wrong < total / 1000


@pytest.mark.parametrize("mode", MODES)
def test_a_canvas_resizes_as_its_pixels_do(mode):
    rows, columns = np.arange(-70, 190).clip(0, 89), np.arange(5, 200).clip(0, 60)
    canvas = Canvas(pixels(1, 90, 61)[0], rows, columns)
    for size in ((5, 7), (65, 65), (77, 50), (300, 200)):
        assert np.array_equal(
            canvas.resized(*size, mode), resize(canvas.pixels(), *size, mode=mode)
        )


@pytest.mark.parametrize(
    ("mode", "border"),
    [("CONSTANT", "CONSTANT"), ("MIRRORED", "REFLECT101"), ("REPEAT_NEAREST", "REPLICATE")],
)
def test_padding_is_opencvs(cv2, mode, border):
    text = f"resize_mode: FIT_LARGE_SIZE_AND_PAD height: 21 width: 20 pad_mode: {mode}"
    resizing = Resizing(text_format.Parse(f"{text} pad_value: [1, 2, 3]", pb.ResizeParameter()))
    for shape, size, margins in [
        ((8, 40), (20, 4), (8, 9, 0, 0)),
        ((42, 30), (15, 21), (0, 0, 2, 3)),
    ]:
        image, kind = pixels(1, *shape)[0], getattr(cv2, f"BORDER_{border}")
        expected = cv2.copyMakeBorder(cv2.resize(image, size), *margins, kind, value=(1, 2, 3))
        assert np.array_equal(resizing.apply(Canvas.of(image), RANDOM), expected)


def distorted(image, brightness=None, early=None, saturation=None, hue=None, late=None):
    from minicaffe.data.kernels.distort import distort

    image = image.copy()
    distort(image, np.array([brightness, early, saturation, hue, late], np.float32), np.arange(3))
    return image


def to_bytes(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("channels", [1, 3])
def test_brightness_and_contrast_each_round_and_limit(channels):
    image = pixels(1, channels=channels)[0]
    expected = to_bytes(to_bytes(to_bytes(image + 30.25) * 1.375) * 0.625)
    assert np.array_equal(distorted(image, 30.25, 1.375, late=0.625), expected)


@pytest.mark.parametrize(("gain", "turn"), [(0.625, None), (1.5, None), (None, 17.3), (None, -9.6)])
def test_saturation_and_hue_go_through_opencvs_hsv(cv2, gain, turn):
    """The way back is judged unrounded, since OpenCV's vector and scalar code round apart."""
    image = pixels(1, 200, 200)[0]
    image[0] = image[0, :, :1]
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV).astype(np.float32)
    hsv[..., 0] = np.rint(hsv[..., 0] + (turn or 0)) % 180 * 2
    hsv[..., 1] = to_bytes(hsv[..., 1] * (gain or 1)) / 255
    expected = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)
    assert abs(distorted(image, saturation=gain, hue=turn) - expected).max() < 0.501


def test_red_turns_both_ways():
    red = np.array([[[0, 0, 255]]], np.uint8)
    assert distorted(red, hue=30).tolist() == [[[0, 255, 255]]]
    assert distorted(red, hue=-30).tolist() == [[[255, 0, 255]]]


def test_noise_is_opencvs(cv2):
    image = pixels(1, 20, 30)[0]
    expected = {
        "decolorize": cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[..., None].repeat(3, axis=2),
        "erode": cv2.erode(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))),
        "inverse": cv2.bitwise_not(image),
        "posterize": np.array([32, 96, 160, 224])[image >> 6],
    }
    for name, result in expected.items():
        assert np.array_equal(Noise(pb.NoiseParameter(**{name: True})).apply(image, RANDOM), result)


def test_salt_covers_its_fraction():
    specks = {"fraction": 0.1, "value": [1, 2, 3]}
    noise = Noise(pb.NoiseParameter(saltpepper=True, saltpepper_param=specks))
    image = noise.apply(np.zeros((50, 40, 3), np.uint8), np.random.default_rng(0))
    colours, counts = np.unique(image.reshape(-1, 3), axis=0, return_counts=True)
    assert colours.tolist() == [[0, 0, 0], [1, 2, 3]] and 175 < counts[1] <= 200


def test_the_threshold_is_opencvs(cv2):
    for image in pixels(20, channels=1)[..., 0]:
        assert _otsu(image) == cv2.threshold(image, 0, 255, cv2.THRESH_OTSU)[0]


def test_only_a_plain_margin_is_trimmed():
    image = 255 - pixels(1, 30, 40)[0] // 32
    image[10:15, 2:20] = 9
    assert np.array_equal(trimmed(image), image[8:16, 2:23])
    image[0, 7] = 9
    assert trimmed(image) is image
    assert trimmed(np.zeros((5, 5, 1), np.uint8)).shape == (5, 5, 1)
