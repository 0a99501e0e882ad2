"""`restore_caffe`, on OpenCV 4 and on OpenCV 5."""

import os
import subprocess
import sys

import numpy as np
import pytest

from minicaffe.cli import main
from minicaffe.pycaffe.opencv import restore_caffe
from tests.export import nets

PROGRAM = """
import sys
import numpy as np
sys.path.insert(0, sys.argv[1])  # OpenCV 5, beside this Python's other packages
import cv2
sys.path.remove(sys.argv[1])
import minicaffe

assert not hasattr(cv2.dnn, "readNetFromCaffe")
minicaffe.restore_caffe(cv2)
files, x = ("deploy.prototxt", "deploy.caffemodel"), np.load("x.npy")
for net in (cv2.dnn.readNetFromCaffe(*files), cv2.dnn.readNet(*files), cv2.dnn.readNet("m.onnx")):
    net.setInput(x)
    np.testing.assert_allclose(net.forward(), np.load("y.npy"), atol=1e-5)
assert isinstance(net, cv2.dnn.Net) and "numba" not in sys.modules

picture, found = (x[0].transpose(1, 2, 0) % 1 * 9).astype(np.uint8), []
for source in (files, [cv2.dnn.readNet(*files)], ["m.onnx"], [net]):
    model = cv2.dnn_ClassificationModel(*source)
    model.setInputSize(12, 12)
    found.append(model.classify(picture))
assert isinstance(model, cv2.dnn.ClassificationModel)
np.testing.assert_allclose(found, [found[-1]] * 4, atol=1e-5)

class Negate:
    def __init__(self, params, blobs): pass
    def getMemoryShapes(self, inputs): return inputs
    def forward(self, inputs): return [-inputs[0]]

cv2.dnn_registerLayer("Softmax", Negate)
for is_registered in (True, False):
    net = cv2.dnn.readNet(*files)
    net.setInput(x)
    scores, last = net.forward(["fc8", "prob"])
    assert np.array_equal(last, -scores) == is_registered
    cv2.dnn_unregisterLayer("Softmax")
try:
    cv2.dnn.readNet("absent.prototxt")
except cv2.error as error:
    print(error)
"""


def test_an_opencv_that_reads_caffe_is_left_alone():
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("this OpenCV cannot read Caffe models")
    before = dict(vars(cv2)), dict(vars(cv2.dnn))
    restore_caffe(cv2)
    assert (vars(cv2), vars(cv2.dnn)) == before


def test_opencv_5_reads_caffe_again_and_keeps_its_own_formats(tmp_path):
    pytest.importorskip("onnxruntime")
    if not (python := os.environ.get("MINICAFFE_OPENCV5")):
        pytest.skip("MINICAFFE_OPENCV5 is not set")
    net, arguments = nets.save(tmp_path, (1, 3, 12, 12), nets.CLASSIFIER)
    assert main(["export", *arguments, "-o", str(tmp_path / "m.onnx")]) == 0
    np.save(tmp_path / "x.npy", x := nets.noise(1, 3, 12, 12))
    np.save(tmp_path / "y.npy", net.forward(data=x)["prob"])
    where = "import cv2, os; print(os.path.dirname(os.path.dirname(cv2.__file__)))"
    site = subprocess.check_output([python, "-c", where], text=True).strip()
    program = [sys.executable, "-c", PROGRAM, site]
    assert "absent.prototxt" in subprocess.check_output(program, cwd=tmp_path, text=True)
