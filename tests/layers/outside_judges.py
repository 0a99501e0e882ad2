"""A Case run by OpenCV 4, or set against a function in PyTorch."""

import numpy as np
import pytest

from tests.harness import uniform
from tests.layers.small_nets import build


def in_opencv(case, folder):
    """The outputs of the case's layer, which has no weights."""
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("OpenCV 5 does not read Caffe models")
    (folder / "net.prototxt").write_text(case.text(case.layer.replace('dialect: "opencv"', "")))
    net = cv2.dnn.readNetFromCaffe(str(folder / "net.prototxt"))
    for name, array in case.arrays.items():
        net.setInput(array, name)
    return net.forwardAndRetrieve(["layer"])[0]


def assert_matches_torch(text, inputs, function, constant=()):
    """The top and every gradient equal those of `function(*inputs, *params)` on tensors."""
    torch = pytest.importorskip("torch")
    net = build(text, **inputs)
    params = net.params.get("layer", [])
    for blob in params:
        blob.data = uniform(blob.shape, -1, 1)
    blobs = [net.blobs[name] for name in inputs] + list(params)
    tensors = [torch.tensor(blob.data, dtype=torch.float64, requires_grad=True) for blob in blobs]
    expected = function(*tensors)
    np.testing.assert_allclose(net.forward()["y"], expected.detach(), rtol=1e-5, atol=1e-5)
    dy = uniform(expected.shape, -1, 1, seed=1)
    net.backward(y=dy)
    expected.backward(torch.tensor(dy))
    for blob, tensor in zip(blobs, tensors, strict=True):
        if blob.name not in constant:
            np.testing.assert_allclose(blob.diff, tensor.grad, rtol=1e-5, atol=1e-5)
