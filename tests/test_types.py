"""What a user's type checker sees."""

import subprocess
import sys
from inspect import getsource
from pathlib import Path

import pytest

import minicaffe
from minicaffe.layers.base import OpsLayer
from minicaffe.schema import pb

# An ignore that is not needed is an error, so each one marks a mistake that must be found.
SCRIPT = """
import numpy as np
from typing_extensions import assert_type

import minicaffe
from minicaffe.layers.base import Blobs
from minicaffe.layers.pointwise import Pointwise
from minicaffe.ops import Array, Operand
from minicaffe.ops.formula import Term, where
from minicaffe.pycaffe.proto import caffe_pb2

net = minicaffe.Net("deploy.prototxt", "model.caffemodel", minicaffe.TEST)
assert_type(net.forward(data=np.zeros(3))["prob"], np.ndarray)
assert_type(net.params["fc"][0].data, np.ndarray)
assert_type(net.definition.layer[0].relu_param.negative_slope, float)
net.params["fc"][0].data = 0
minicaffe.Net(caffe_pb2.NetParameter(layer=[{"name": "a"}]), caffe_pb2.TRAIN)
minicaffe.Net(caffe_pb2.SolverParameter())  # type: ignore[arg-type]

solver = minicaffe.get_solver(caffe_pb2.SolverParameter(base_lr=0.1), fused=False)
solver.step(1)
assert_type(solver.net, minicaffe.Net)
solver.step("1")  # type: ignore[arg-type]
solver.param.base_rate = 0.1  # type: ignore[attr-defined]


@minicaffe.register_layer("Leaky")
class Leaky(Pointwise):
    param_blocks = ("relu_param",)
    settings: caffe_pb2.ReLUParameter

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        assert_type(bottom[0].value, Array)
        return (self.settings.negative_slope,)

    @staticmethod
    def formula(x: Term, slope: Term) -> Term:
        return assert_type(where(x > 0, x, slope * x), Term)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, slope: Term) -> Term:
        return dy.clip(0, 1)  # type: ignore[attr-defined]
"""


def test_a_script_is_checked(tmp_path, monkeypatch):
    pytest.importorskip("mypy")
    (tmp_path / "script.py").write_text(SCRIPT)
    skipped = "torch.*, onnx.*, matplotlib.*, numba.*, llvmlite.*"  # large, and beside the point
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nwarn_unused_ignores = True\nfollow_imports = silent\n"
        f"[mypy-{skipped}]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
    )
    monkeypatch.setenv("MYPYPATH", str(Path(minicaffe.__file__).parents[1]))
    command = [sys.executable, "-m", "mypy", "script.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]


def test_each_layer_declares_the_message_that_its_settings_are():
    for kind in descendants(OpsLayer):
        is_derived = kind.settings is not OpsLayer.settings  # A property gives its own type.
        if kind.__module__.startswith("minicaffe.") and kind.param_blocks and not is_derived:
            block = getattr(pb.LayerParameter(), kind.param_blocks[0])
            declared = (vars(each).get("__annotations__", {}) for each in kind.__mro__)
            found = next((each["settings"] for each in declared if "settings" in each), None)
            assert isinstance(block, found) if found else "self.settings" not in getsource(kind)
