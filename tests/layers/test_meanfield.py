"""MultiStageMeanfield, and its lattice."""

from pathlib import Path

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import DataError, NetError
from minicaffe.layers.vision.lattice import Lattice
from tests.harness import Case, layer_tests, uniform

THETAS = "theta_alpha: 4 theta_beta: 9 theta_gamma: 2"
WAVE = np.sin(np.arange(48, dtype=np.float32)).reshape(1, 2, 4, 6)
SYNTHETIC = {"u": WAVE, "first": -WAVE, "image": (np.arange(72) * 7 % 23).reshape(1, 3, 4, 6)}
MATRICES = np.reshape([3, 1, 0, 2, 5, 0, -1, 4, -1, 0.5, 0.25, -1], (3, 1, 1, 2, 2))
# Three iterations on those, filtered by the lattice code of torrvision/caffe.
RECORDED = """
     8.49849  9.33979  9.40733  8.63903  7.74108  7.53880  8.21901  9.15530  9.48743  8.90998
     7.95380  7.49786  7.96163  8.91843  9.48878  9.14821  8.20986  7.53638  7.74726  8.64813
     9.41109  9.33460  8.48888  7.65144 -3.90432 -3.13095 -2.23580 -2.04188 -2.72733 -3.66174
    -3.98672 -3.40263 -2.44696 -1.99831 -2.46910 -3.42639 -3.99028 -3.64209 -2.70211 -2.03448
    -2.25302 -3.15677 -3.91506 -3.83032 -2.98075 -2.14738 -2.09632 -2.87448
"""
BATCH = {"u": (2, 3, 5, 7), "first": (2, 3, 5, 7), "image": uniform((2, 3, 5, 7), -20, 20)}


def layer(fields):
    return f'type: "MultiStageMeanfield" multi_stage_meanfield_param {{ {fields} }}'


def plainly(u, start, images, spatial, bilateral, compatibility, iterations=3):
    """The layer's formula, with each filter written out as a matrix."""

    def matrix(features):
        unit = np.eye(features.shape[1])
        Lattice(features.astype(np.float32), unit.dtype).filter(unit, out := np.empty_like(unit))
        return out

    places, results = np.indices(u.shape[2:])[::-1].reshape(2, -1), []
    for unary, y, image in zip(
        *(x.reshape(*x.shape[:2], -1) for x in (u, start, images)), strict=True
    ):
        near, alike = matrix(places / 2), matrix(np.vstack([places / 4, image / 9]))
        for _ in range(iterations):
            q = np.exp(y) / np.exp(y).sum(-2, keepdims=True)
            y = unary - compatibility @ (spatial @ q @ near + bilateral @ q @ alike)
        results.append(y)
    return np.reshape(results, u.shape)


CASES = [
    Case(
        "recorded",
        layer(f"num_iterations: 3 {THETAS}"),
        SYNTHETIC,
        params=list(MATRICES),
        expected=lambda *_: np.array(RECORDED.split(), float).reshape(WAVE.shape),
    ),
    Case(
        "batch",
        layer(f"num_iterations: 3 {THETAS}"),
        BATCH,
        params=list(uniform((3, 1, 1, 3, 3), -1.5, 1.5)),
        expected=plainly,
    ),
    Case(
        "one-pixel-once",
        layer(THETAS),
        {"u": (1, 9, 1, 1), "first": (1, 9, 1, 1), "image": (1, 3, 1, 1)},
        expected=lambda *arrays: plainly(*arrays, iterations=1),
    ),
]
test_layer = layer_tests(CASES)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(fields, inputs=BATCH, backward=False):
    return Case("", "", inputs, backward=backward).text(layer(fields))


@pytest.mark.parametrize("dimensions", [2, 5])
def test_the_lattice_is_near_a_gaussian_of_unit_width(dimensions):
    features = uniform((dimensions, 1500), 0, 4)
    x, y = np.sin(features), np.empty_like(features)
    Lattice(features, x.dtype).filter(x, y)
    distances = ((features[:, None] - features[..., None]) ** 2).sum(0)

    def error(width):
        kernel = np.exp(-distances / (2 * width**2))
        return np.abs(y - x @ kernel / kernel.sum(0)).mean()

    assert error(1) < min(error(0.7), error(1.3), 0.05)


@pytest.mark.parametrize("backward", [False, True])
def test_it_follows_a_new_size(backward):
    fields = f"num_iterations: 3 {THETAS}"
    net = minicaffe.Net(text(fields, backward=backward))
    for shape in [(2, 3, 5, 7), (2, 3, 7, 5), (1, 3, 4, 4)]:
        arrays = {name: uniform(shape, -3, 3, seed) for seed, name in enumerate(BATCH)}
        for name in arrays:
            net.blobs[name].reshape(*shape)
        expected = plainly(*arrays.values(), *(blob.data for blob in net.params["layer"]))
        np.testing.assert_allclose(net.forward(**arrays)["y"], expected, atol=1e-5)


def test_where_the_first_weights_come_from():
    def starts(fields):
        Path("model/net.prototxt").write_text(text(fields))
        matrices = [blob.data[0, 0] for blob in minicaffe.Net("model/net.prototxt").params["layer"]]
        assert all(np.array_equal(m, np.diag(np.diag(m))) for m in matrices)
        return [np.diag(m).tolist() for m in matrices]

    Path("model").mkdir()
    fields = "spatial_filter_weight: 3 bilateral_filter_weight: 5"
    assert starts(fields) == [[3] * 3, [5] * 3, [-1] * 3]
    fields += ' spatial_filter_weights_str: "1 2 3"'
    assert starts(fields)[:2] == [[1, 2, 3], [5] * 3]
    Path("model/spatial.par").write_text("4 5 6 7\n")
    Path("model/bilateral.par").write_text("1\n1.5\n2\n")
    assert starts(fields)[:2] == [[4, 5, 6], [1, 1.5, 2]]
    Path("spatial.par").write_text("7 8 9")
    assert starts(fields)[0] == [7, 8, 9]


@pytest.mark.parametrize(
    ("fields", "shapes", "message"),
    [
        ("theta_beta: 0", {}, "theta_beta must be"),
        ("num_iterations: 0", {}, "num_iterations is 0"),
        ('bilateral_filter_weights_str: "1 2"', {}, "each of 3 classes"),
        ("", {"first": (2, 3, 5, 6)}, "differ in shape"),
        ("", {"image": (2, 1, 5, 7)}, "three-channel images"),
    ],
)
def test_refusals(fields, shapes, message):
    with pytest.raises(NetError, match=message):
        minicaffe.Net(text(fields, BATCH | shapes))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_wild_image_is_refused(value):
    with pytest.raises(DataError, match="check the image"):
        minicaffe.Net(text("")).forward(**dict.fromkeys(BATCH, np.full((2, 3, 5, 7), value)))


def test_backward_needs_a_forward():
    with pytest.raises(minicaffe.MinicaffeError, match="forward"):
        minicaffe.Net(text("", backward=True)).backward()
