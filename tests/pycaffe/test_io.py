import io
import subprocess
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import numpy as np
import pytest
from PIL import Image

import minicaffe.pycaffe as caffe
from minicaffe.schema import pb

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (12, 9, 3), np.uint8)
RESIZE_IN_CAFFE = """
import caffe, numpy as np
cases = np.load("cases.npz")
np.savez("out.npz", *[caffe.io.resize_image(cases["arr_%d" % i], size[:2], size[2])
                      for i, size in enumerate(cases["sizes"].tolist())],
         photo=caffe.io.load_image("photo.jpg"), grey=caffe.io.load_image("photo.jpg", False))
"""


def test_random_resizes_and_a_rotated_photo_match_real_caffe(real_caffe, tmp_path):
    rng = np.random.default_rng(1)
    images = [rng.normal(size=(*rng.integers(1, 60, 2), rng.choice([1, 3]))) for _ in range(150)]
    # Order 0 is left to the tour: where a point falls between two pixels, rounding noise decides.
    sizes = [(*rng.integers(2, 60, 2), rng.choice([1, 1, 1, 3])) for _ in images]
    np.savez(tmp_path / "cases.npz", *images, sizes=sizes)
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "photo.jpg", exif=exif, subsampling=0)
    subprocess.run([real_caffe, "-c", RESIZE_IN_CAFFE], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as expected:
        for index, (image, (*size, order)) in enumerate(zip(images, sizes, strict=True)):
            found = caffe.io.resize_image(image, size, order)
            np.testing.assert_allclose(found, expected[f"arr_{index}"], atol=1e-5)
        for name, colour in (("photo", True), ("grey", False)):
            found = caffe.io.load_image(tmp_path / "photo.jpg", colour)
            np.testing.assert_allclose(found, expected[name], atol=1e-6)


@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_resize_keeps_constants_and_unchanged_sizes(order, channels):
    image = RNG.random((7, 5, channels), np.float32)
    np.testing.assert_allclose(caffe.io.resize_image(image, (7, 5), order), image, atol=1e-6)
    flat = caffe.io.resize_image(np.full((1, 30, channels), 3.5), (4, 1), order)
    assert flat.shape == (4, 1, channels) and flat.dtype == np.float32
    np.testing.assert_allclose(flat, 3.5, rtol=1e-6)


@pytest.mark.parametrize(
    ("image", "size", "words"),
    [(PIXELS[0], (4, 4), "found shape"), (PIXELS, (0, 4), "positive"), (PIXELS, (4,), "positive")],
)
def test_resize_refuses(image, size, words):
    with pytest.raises(ValueError, match=words):
        caffe.io.resize_image(image, size)


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "TIFF"), ("LA", "PNG"), ("1", "PNG")])
def test_other_colour_modes_load_as_rgb(mode, kind):
    file, image = io.BytesIO(), Image.fromarray(PIXELS).convert(mode)
    image.save(file, kind)
    np.testing.assert_allclose(caffe.io.load_image(file) * 255, image.convert("RGB"), atol=1e-4)


def test_an_image_loads_from_a_url(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.handle_request, daemon=True).start()
        image = caffe.io.load_image(f"http://127.0.0.1:{server.server_port}/a.png")
    np.testing.assert_allclose(image * 255, PIXELS, atol=1e-4)


def test_a_bad_image_is_an_ioerror_that_names_it(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:100])
    (tmp_path / "text.png").write_text("hello")
    for name in ("cut.png", "text.png", "lost.png"):
        with pytest.raises(OSError, match=f"Cannot read the image.*{name}"):
            caffe.io.load_image(tmp_path / name)


def transformer(*shape):
    made = caffe.io.Transformer({"data": [1, *shape]})
    made.set_transpose("data", (2, 0, 1))
    made.set_raw_scale("data", 255)
    return made


def test_preprocess_leaves_its_argument_alone_and_deprocess_undoes_it():
    grey, image = transformer(1, 4, 5), RNG.random((4, 5, 1), np.float32)
    grey.set_mean("data", np.array([100]))
    before = image.copy()
    ready = grey.preprocess("data", image)
    np.testing.assert_array_equal(image, before)
    np.testing.assert_allclose(grey.deprocess("data", ready), image, atol=1e-6)


def test_a_mean_of_another_size_is_resized():
    colour = transformer(3, 4, 5)
    colour.set_mean("data", np.arange(3.0).reshape(3, 1, 1) * np.ones((3, 16, 16)))
    np.testing.assert_allclose(colour.mean["data"][:, 3, 4], [0, 1, 2], atol=1e-6)
    for shape in ((4,), (2, 4, 5), (1, 3, 4, 5)):
        with pytest.raises(ValueError, match="one value for each channel"):
            colour.set_mean("data", np.zeros(shape))


def test_messages_that_hold_no_array_are_refused():
    with pytest.raises(ValueError, match="has 2 values"):
        caffe.io.blobproto_to_array(pb.BlobProto(data=[1, 2]))
    with pytest.raises(ValueError, match="image file"):
        caffe.io.datum_to_array(pb.Datum(data=b"x", encoded=True))
    with pytest.raises(ValueError, match="whole number"):
        caffe.io.array_to_datum(PIXELS, 0.5)
    with pytest.raises(ValueError, match="resize the image"):
        caffe.io.oversample([PIXELS], (10, 10))


@pytest.fixture
def detector():
    """Its output is its input."""
    net = 'input: "data" input_shape { dim: 2 dim: 3 dim: 8 dim: 8 }'
    return caffe.Detector(net, None, mean=np.array([51, 102, 153]), raw_scale=255, context_pad=2)


def test_context_surrounds_the_window_and_is_the_mean_outside_the_image(detector, tmp_path):
    image = np.zeros((40, 40, 3), np.uint8)
    image[:16, :16] = 255
    Image.fromarray(image).save(tmp_path / "a.png")
    (found,) = detector.detect_windows(zip([tmp_path / "a.png"], [[[0, 0, 15, 15]]], strict=True))
    red = found["prediction"][0]
    np.testing.assert_allclose([red[:2], red[:, :2].T], 0, atol=1e-4)
    assert red[3, 3] == pytest.approx(255 - 51, abs=1) and red[7, 7] == pytest.approx(-51, abs=1)
    assert detector.detect_windows([(tmp_path / "a.png", [])]) == []
    with pytest.raises(ValueError, match="holds no pixel"):
        detector.crop(image, [90, 90, 99, 99])


def test_python_2_idioms_and_bytes_for_names(detector, tmp_path):
    assert detector.blobs.keys()[0] == "data" == detector.forward().items()[-1][0]
    assert dict(detector.blobs.iteritems()) == {"data": detector.blobs.values()[0]}
    net = caffe.layers.InnerProduct(caffe.layers.Input(shape={"dim": [1, 2]}), num_output=1)
    first, path = caffe.Net(net.to_proto(), caffe.TEST), bytes(tmp_path / "w.caffemodel")
    first.params.values()[0][0].data.flat = [3, 4]
    first.save(path)
    loaded = caffe.Net(net.to_proto(), path, caffe.TEST)
    assert loaded.params.has_key("InnerProduct1")
    assert loaded.params["InnerProduct1"][0].data.tolist() == [[3, 4]]


def test_several_solvers_are_refused_with_the_command_to_use():
    for call in (caffe.NCCL.new_uid, lambda: caffe.set_solver_count(2)):
        with pytest.raises(RuntimeError, match="-gpu 0,1"):
            call()
