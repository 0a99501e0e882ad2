"""`readNetFromCaffe`, alone and beside OpenCV 4's."""

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import NetError, WeightsError
from tests.export import nets
from tests.export.nets import CLASSIFIER, DETECTOR, noise

SHAPE = (1, 3, 12, 12)
BRANCHES = """
layer { name: "cut" type: "Slice" bottom: "fc7" top: "left" top: "right" }
layer { name: "flat" type: "Reshape" bottom: "left" top: "row"
        reshape_param { shape { dim: -1 } } }
layer { name: "bend" type: "TanH" bottom: "right" top: "right" }
"""


@pytest.fixture
def opencv4():
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("this OpenCV cannot read Caffe models")
    return cv2.dnn.readNetFromCaffe


def saved(folder, layers):
    net, (model, _, weights) = nets.save(folder, SHAPE, layers)
    return net, (model, weights)


def assert_same(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_paths_and_buffers(tmp_path):
    net, paths = saved(tmp_path, CLASSIFIER)
    x = noise(2, 3, 12, 12)
    expected = net.forward(data=(x - np.reshape([1, 2, 3], (3, 1, 1))) / 2)["prob"]
    buffers = [np.fromfile(path, np.uint8) for path in paths]
    for sources in (paths, buffers, map(bytes, buffers)):
        ours = minicaffe.readNetFromCaffe(*sources)
        ours.setPreferableBackend(0)
        ours.setInput(x, scalefactor=0.5, mean=(1, 2, 3))
        first = ours.forward()
        ours.setInput(-x)
        ours.forward()
        assert not ours.empty()
        assert_same(first, expected)


def test_a_layer_gives_its_own_result_and_a_blob_its_last(tmp_path):
    ours = minicaffe.readNetFromCaffe(*saved(tmp_path, CLASSIFIER + BRANCHES)[1])
    ours.setInput(noise(*SHAPE))
    relu, conv, bent, right = ours.forward(["relu1", "conv1", "bend", "right"])
    assert conv.min() < 0
    assert_same(relu, conv.clip(0))
    assert_same(right, bent)


def test_mistakes(tmp_path):
    model, weights = saved(tmp_path, CLASSIFIER)[1]
    with pytest.raises(WeightsError, match="conv1"):
        bare = minicaffe.readNetFromCaffe(model)
        bare.setInput(noise(*SHAPE))
        bare.forward()
    ours = minicaffe.readNetFromCaffe(model, weights)
    with pytest.raises(NetError, match="call setInput"):
        ours.forward()
    with pytest.raises(NetError, match="blobFromImage"):
        ours.setInput(noise(12, 12, 3))
    ours.setInput(noise(*SHAPE))
    with pytest.raises(NetError, match='did you mean "prob"'):
        ours.forward("probs")


@pytest.mark.parametrize(
    "layers",
    [
        CLASSIFIER + BRANCHES,
        DETECTOR,
        DETECTOR.replace("confidence_threshold: 0.4", "confidence_threshold: 1"),
        DETECTOR.replace("min_size: 7", "min_size: 6.9 clip: false"),
    ],
    ids=["branches", "detector", "no detections", "fractional priors"],
)
def test_every_layer_as_in_opencv_4(tmp_path, opencv4, layers):
    paths = saved(tmp_path, layers)[1]
    ours, theirs = minicaffe.readNetFromCaffe(*paths), opencv4(*paths)
    for method in ("getLayerNames", "getUnconnectedOutLayersNames", "getUnconnectedOutLayers"):
        assert list(getattr(ours, method)()) == list(getattr(theirs, method)())
    for name in ("", *theirs.getLayerNames()):
        theirs = opencv4(*paths)  # OpenCV fuses layers differently for each request.
        for net in (ours, theirs):
            net.setInput(noise(2, 3, 12, 12), "data", 2.0, (0.5, 0.25))
        found, expected = ours.forward(name), theirs.forward(name)
        if found.shape[-1] == 7:  # OpenCV's order of classes varies.
            found, expected = (x[:, :, np.lexsort(-x[0, 0, :, :3].T)] for x in (found, expected))
        assert_same(found, expected)
