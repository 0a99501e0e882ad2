"""Public nets export and match in ONNX Runtime, and the trained ones in OpenCV 5 as well.

Nets and images are made smaller to save time, unless MINICAFFE_TEST_FULL is set.
MINICAFFE_OPENCV5 names a Python interpreter that has OpenCV 5.
"""

import os
import subprocess

import numpy as np
import pytest

import minicaffe
from minicaffe.cli import main
from minicaffe.compare import recorder
from minicaffe.compare.jobs import make_job, read_model
from minicaffe.compare.runners import MinicaffeRunner
from minicaffe.data.images import read_image
from minicaffe.data.resize import resize
from minicaffe.export import to_onnx
from minicaffe.export.difference import difference
from minicaffe.net.rewrite import inference_part, with_inputs
from minicaffe.schema import read_net
from tests.conftest import outside
from tests.test_corpus import FULL, each, manifest, python_modules, small_inputs

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

TRAINED = [row for row in manifest() if row["weights"]]
RUN_OPENCV = """
import sys, cv2, numpy as np
assert cv2.__version__.startswith("5"), cv2.__version__
net = cv2.dnn.readNetFromONNX("model.onnx")
for name, array in np.load("inputs.npz").items():
    net.setInput(array, name)
np.savez("outputs.npz", *net.forward(sys.argv[1:]))
"""


def lighter(definition):
    """Narrow the widest layers, and shrink the images of nets whose unpooling fixes a size."""
    for layer in definition.layer:
        for settings in (layer.convolution_param, layer.inner_product_param):
            if settings.num_output == 4096 and layer.name.startswith("fc"):
                settings.num_output = 64
        if layer.type == "Upsample":
            layer.ClearField("upsample_param")
            layer.upsample_param.scale = 2
            definition.layer[0].input_param.shape[0].dim[2:] = 64, 64
    return definition


@each("deploy")
def test_deploy_file_exports(row):
    if "template" in row["path"] or python_modules(read_net(row["file"])):
        pytest.skip("a template, or a net with a Python layer")
    definition = read_net(row["file"]) if FULL or row["weights"] else lighter(read_net(row["file"]))
    job = make_job(read_model(definition, row["weights"]), small_inputs(definition))
    model = to_onnx(recorder.build(MinicaffeRunner(), job))  # It raises if the numbers differ.
    batch = model.graph.input[0].type.tensor_type.shape.dim[0]
    assert batch.dim_param == "batch"


@pytest.mark.parametrize("row", TRAINED, ids=[row["path"] for row in TRAINED])
def test_trained_model_matches_in_opencv_5(row, shared, tmp_path):
    python, shapes = outside("MINICAFFE_OPENCV5"), {}
    command = ["export", row["file"], "-weights", *row["weights"], "-o", tmp_path / "model.onnx"]
    if row["kind"] == "train":
        shapes["data"] = (1, 3, 32, 32)
        command += ["--shape", "1,3,32,32"]
    assert main(list(map(str, command))) == 0

    definition = with_inputs(inference_part(read_net(row["file"])), shapes)
    net = minicaffe.Net(definition, weights=row["weights"][0])
    photo, inputs = read_image(shared / "voc/VOCdevkit/VOC2007/JPEGImages/000021.jpg"), {}
    for name in net.inputs:
        _, channels, *size = net.blobs[name].shape
        pixels = resize(photo, *size).transpose(2, 0, 1)[None, np.arange(channels) % 3]
        raw = "yuface" in row["path"] or "cifar" in row["path"]
        inputs[name] = (pixels - np.float32(117)) / (1 if raw else 128)
    expected = net.forward(**inputs)

    np.savez(tmp_path / "inputs.npz", **inputs)
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    subprocess.run([python, "-c", RUN_OPENCV, *expected], cwd=tmp_path, env=environment, check=True)
    with np.load(tmp_path / "outputs.npz") as found:
        for (name, ours), theirs in zip(expected.items(), found.values(), strict=True):
            assert ours.any() and not (why := difference(theirs, ours)), (name, why)
