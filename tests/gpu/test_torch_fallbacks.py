"""Machines on which Triton cannot run, and host programs with their own TF32 settings."""

import subprocess
import sys

import pytest

pytest.importorskip("torch")
import torch

from minicaffe.ops.formula import add
from minicaffe.ops.torch import TorchOps
from minicaffe.ops.torch.primitives import PLAIN, primitives_for


@pytest.fixture(autouse=True)
def undecided():
    primitives_for.cache_clear()
    yield
    primitives_for.cache_clear()


def no_compiler(*arguments):
    raise RuntimeError("Failed to find C compiler.")


@pytest.mark.parametrize(("run", "reason"), [(no_compiler, "C compiler"), (lambda *_: 0, "gave 0")])
def test_triton_that_does_not_work_is_left_out_and_named_once(run, reason, monkeypatch, caplog):
    pytest.importorskip("triton")
    import minicaffe.ops.torch.indexing  # noqa: F401  # before the interpreter could claim it

    monkeypatch.setattr("minicaffe.ops.torch.fused.run", run)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    for ops in (TorchOps("cpu"), TorchOps("cpu")):
        ops.map(add, ops.asarray([1, 2]), 3, out=(out := ops.zeros((2,))))
        assert out.tolist() == [4, 5]
    assert caplog.text.count("without Triton") == 1 and reason in caplog.text


def test_an_old_card_does_without_triton(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    assert primitives_for(torch.device("cuda:0")) is PLAIN
    assert "cuda:0 has 6.1" in caplog.text


SWITCHES = """
import torch
from torch import backends
from minicaffe.ops.torch import TorchOps
from minicaffe.ops.torch.precision import precision

def settings():
    return [each.fp32_precision for each in (backends.cudnn.conv, backends.cuda.matmul)]

def compute():
    before = settings()
    for tf32 in (False, True):
        with precision(tf32):
            assert [each == "tf32" for each in settings()] == [tf32, tf32]
    ops = TorchOps("cpu")
    ops.matmul(*ops.zeros((3, 2, 2)))
    assert settings() == before

compute()
assert backends.cudnn.allow_tf32 and not backends.cuda.matmul.allow_tf32
for value in ("tf32", "ieee", "none"):
    backends.fp32_precision = value
    compute()
    assert backends.cuda.matmul.fp32_precision == value
torch.set_float32_matmul_precision("medium")
compute()
assert torch.get_float32_matmul_precision() == "medium"
for switch, value in ((backends.cudnn.conv, "ieee"), (backends.cuda.matmul, "ieee")):
    switch.fp32_precision = value
    compute()
"""


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs fp32_precision")
def test_the_host_programs_precision_is_left_alone():
    subprocess.run([sys.executable, "-c", SWITCHES], check=True)
