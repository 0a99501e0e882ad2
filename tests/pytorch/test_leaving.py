"""An ONNX export becomes an ordinary PyTorch model, which needs nothing of ours."""

import sys
from importlib.util import find_spec
from types import ModuleType

import pytest

from minicaffe import to_torch
from tests.export import nets

torch = pytest.importorskip("torch")
for needed in ("onnx", "onnxruntime"):
    pytest.importorskip(needed)

NORMALISED = """
layer { name: "bn" type: "BatchNorm" bottom: "pool1" top: "pool1" }
layer { name: "scale" type: "Scale" bottom: "pool1" top: "pool1" scale_param { bias_term: true } }
"""


@pytest.fixture
def onnx2pytorch(monkeypatch):
    """It imports torchvision for operators that these nets lack, and PyPI's torchvision does not
    load beside a CPU build of PyTorch. So empty modules take its place where it is absent."""
    imported = {
        "torchvision": [],
        "torchvision.io": ["decode_image", "ImageReadMode"],
        "torchvision.ops": ["deform_conv2d", "roi_align", "roi_pool"],
    }
    with monkeypatch.context() as patch:
        for name, members in () if find_spec("torchvision") else imported.items():
            patch.setitem(sys.modules, name, ModuleType(name))
            vars(sys.modules[name]).update(dict.fromkeys(members))
        return pytest.importorskip("onnx2pytorch")


@pytest.mark.parametrize("middle", ["", NORMALISED], ids=["plain", "normalised"])
def test_a_converted_export_has_the_nets_outputs_and_gradients(middle, onnx2pytorch):
    from minicaffe.export import to_onnx

    net = nets.build((1, 3, 12, 12), nets.BODY + middle + nets.HEAD)
    converted, ours = onnx2pytorch.ConvertModel(to_onnx(net)).eval(), to_torch(net)
    x = torch.from_numpy(nets.noise(5, 3, 12, 12)).requires_grad_()
    torch.testing.assert_close(converted(x), ours(x))
    slopes = [torch.autograd.grad(model(x).square().sum(), x) for model in (converted, ours)]
    torch.testing.assert_close(*slopes)

    before = converted(x).square().sum()
    before.backward()
    torch.optim.SGD(converted.parameters(), 1e-4).step()
    assert converted(x).square().sum() < before
