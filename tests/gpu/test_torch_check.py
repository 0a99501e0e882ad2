"""`device_query --check`, with CPU tensors in place of a GPU."""

import pytest

pytest.importorskip("torch")
from minicaffe import runtime
from minicaffe.cli.main import main
from minicaffe.compare.device import OPERATIONS, _Arrays, check_device
from minicaffe.ops import Ops
from minicaffe.ops.cpu import CpuOps
from minicaffe.ops.formula import trace
from minicaffe.program import Tracer
from tests.gpu.stand_in import Capturing

KERNELS = [name for name in OPERATIONS if name not in ("check", "host")]


def submitted(name):
    with (tracer := Tracer(CpuOps())).trace() as (ops, _):
        OPERATIONS[name](tracer, _Arrays())
    return ops


def test_it_covers_every_operation():
    not_operations = {"submit", "zeros", "asarray", "copy", "fill"}
    assert set(OPERATIONS) == {name for name in vars(Ops) if name[0] != "_"} - not_operations
    assert all(name in {op.name for op in submitted(name)} for name in OPERATIONS)


def test_it_covers_every_operator_of_formulas():
    pytest.importorskip("triton")
    from minicaffe.ops.torch.fused import _CALLS, _INFIX

    (op,) = submitted("map")
    assert {name for name, _ in trace(op.settings[0], 3).nodes} == {*_CALLS, *_INFIX}


class Faulty(Capturing):
    """One element of one operation's result is a little off."""

    def __init__(self, name):
        super().__init__()
        self.name = name

    def call(self, op):
        function = super().call(op)

        def spoilt():
            function()
            result = (op.outputs + op.totals)[0]
            result[(0,) * result.ndim] += 0.1

        return spoilt if op.name == self.name else function


@pytest.mark.parametrize("name", KERNELS[1:])
def test_it_names_a_planted_fault(name):
    outcomes = zip(KERNELS, check_device(Faulty(name)), strict=False)
    assert [outcome.name for _, outcome in outcomes if not outcome.passed] == [name]


def query(ops, monkeypatch, capsys):
    monkeypatch.setattr(runtime, "gpu_count", lambda: int(ops is not None))
    monkeypatch.setattr(runtime, "gpu_ops", lambda index: ops)
    return main(["device_query", "--check"]), *capsys.readouterr()


def test_a_sound_device_passes_with_graphs(monkeypatch, capsys):
    status, out, _ = query(ops := Capturing(), monkeypatch, capsys)
    assert status == 0 and out.count(" ok ") == len(OPERATIONS) + 2
    assert ops.graphs == 2 and ops.replays > 4


def test_a_fault_fails_the_command(monkeypatch, capsys):
    status, _, error = query(Faulty("map"), monkeypatch, capsys)
    assert status == 1 and "map on GPU 0" in error and "training on GPU 0" in error


def test_an_exception_is_a_failure_of_that_operation(monkeypatch, capsys):
    (ops := Capturing()).kernels.lrn = lambda *_: 1 / 0
    status, out, error = query(ops, monkeypatch, capsys)
    assert status == 1 and "ZeroDivisionError" in out and ": lrn on GPU 0." in error


def test_having_no_gpu_is_no_pass(monkeypatch, capsys):
    status, _, error = query(None, monkeypatch, capsys)
    assert status == 1 and "no GPU to check" in error
