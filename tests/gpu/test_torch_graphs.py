"""When a graph is trusted, what it takes in, and how it is captured."""

import gc
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torch")
import torch

from minicaffe import Net, set_tf32
from minicaffe.layers import Context
from minicaffe.ops import Op
from minicaffe.ops.cpu import CpuOps
from minicaffe.ops.torch import TorchOps
from minicaffe.ops.torch.kernels import Kernels
from minicaffe.ops.torch.provider import WARM_UP
from minicaffe.ops.torch.trial import Trial
from minicaffe.program import Tracer
from minicaffe.program.hoisting import hoist_draws
from minicaffe.runtime import Device
from tests.gpu.stand_in import Capturing, device_ops
from tests.gpu.test_torch_solver import BODY, SOURCES, solver_on

DROPOUT = 'momentum: 0.9 train_state { stage: "dropout" }'


def trained(ops):
    solver = solver_on(ops, DROPOUT, "random")
    solver.step(8)
    weights = [each.blob.data.copy() for each in solver.net.learnables]
    return [*weights, solver.smoothed_loss, solver.context.random.state()]


def assert_trains_as_without_graphs(ops):
    for found, expected in zip(trained(ops), trained(TorchOps("cpu")), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_trial_leaves_no_trace_and_masks_do_not_cut_the_graph():
    ops = Capturing()
    assert_trains_as_without_graphs(ops)
    assert (ops.graphs, ops.replays) == (1, 1 + 8 - WARM_UP)


def emptied(tape):
    tape.calls.clear()


def cut_short(tape):
    del tape.calls[len(tape.calls) * 4 // 5 :]


def doubled(tape):
    tape.calls *= 2


def refused(tape):
    raise RuntimeError("operation not permitted when stream is capturing\nand so on")


def failing_midway(tape):
    tape.calls.insert(len(tape.calls) - 9, (refused, (tape,), {}, None))


@pytest.mark.parametrize("spoil", [emptied, cut_short, doubled, refused, failing_midway])
def test_a_bad_graph_is_dropped_and_named_once(spoil, caplog):
    ops = Capturing()
    ops.spoil = spoil
    for _ in range(2):
        assert_trains_as_without_graphs(ops)
    assert not ops.graphs and ops.replays <= 1
    assert caplog.text.count("without CUDA graphs") == 1


def inference(ops, seeds):
    net = Net(SOURCES["inputs"] + BODY, 0, context=Context(device=Device(ops)))
    for each in net.learnables:
        each.blob.data = np.random.default_rng(0).uniform(0.1, 0.2, each.blob.shape)
    images = (np.random.default_rng(seed).standard_normal((6, 3, 9, 9)) for seed in seeds)
    return [net.forward(x=x, label=np.arange(6) % 5, blobs=["f"])["f"].copy() for x in images]


def test_inference_is_replayed():
    ops = device_ops()
    np.testing.assert_allclose(inference(ops, range(7)), inference(CpuOps(), range(7)), atol=1e-5)
    assert (ops.graphs, ops.replays) == (1, 1 + 7 - WARM_UP)


def test_an_empty_graph_cannot_pass_on_the_last_runs_results():
    x, y = (tracer := Tracer(ops := Capturing())).asarray([1, 2]), tracer.zeros((2,))
    ops.spoil = emptied
    with tracer.trace() as (recorded, _):
        tracer.copy(x, y)
    executable = ops.compile(recorded)
    for _ in range(WARM_UP + 1):
        executable.run()
    assert not ops.captures and y.read().tolist() == [1, 2]


@pytest.mark.parametrize(("offset", "agrees"), [(0, True), (1e-4, False), (np.nan, False)])
def test_a_trial_allows_for_the_noise_of_plain_runs_and_no_more(offset, agrees):
    noise, random = torch.zeros(5000), torch.Generator().manual_seed(0)

    def step(shift=0):
        noise.copy_(1e-8 * torch.randn(5000, generator=random))
        noise[4000] += shift

    assert Trial([], [noise]).agree(lambda: step(offset), step) == agrees


def test_a_change_of_precision_captures_anew(monkeypatch):
    monkeypatch.setattr(Kernels, "tf32", False)
    solver = solver_on(ops := device_ops())
    solver.step(6)
    set_tf32(True)
    solver.step(6)
    assert ops.graphs == 2


def test_draws_keep_their_order_and_wait_for_what_uses_their_array():
    a, b, c = (Tracer(CpuOps()).zeros((1,)) for _ in range(3))
    use_a, use_c, reading = Op("map", (a,)), Op("map", (c,)), Op("host", (c,))
    draw_a, draw_b = (Op("host", (), (each,)) for each in (a, b))
    assert hoist_draws([use_c, draw_a, use_a, draw_b]) == [draw_a, draw_b, use_c, use_a]
    assert hoist_draws([use_a, use_c, draw_a]) == [use_a, draw_a, use_c]
    assert hoist_draws([use_c, reading, use_a, draw_b]) == [use_c, reading, draw_b, use_a]


@pytest.fixture
def driver(monkeypatch):
    """PyTorch's own `graph` class, over a driver that only keeps the current device and stream."""
    now = SimpleNamespace(device=torch.device("cuda:0"), stream=None, fails=False)

    def switch(name):
        @contextmanager
        def block(value):
            before = getattr(now, name)
            setattr(now, name, value)
            try:
                yield
            finally:
                setattr(now, name, before)

        return block

    def capture_end():
        if now.fails:
            raise RuntimeError("operation failed due to a previous error during capture")

    def nothing(*arguments, **options):
        pass

    stubs = {"device": switch("device"), "stream": switch("stream")}
    stubs["Stream"] = lambda device=None: SimpleNamespace(device=device or now.device)
    stubs["CUDAGraph"] = lambda: SimpleNamespace(
        capture_begin=nothing, capture_end=capture_end, replay=nothing
    )
    for name, stub in (stubs | {"synchronize": nothing, "empty_cache": nothing}).items():
        monkeypatch.setattr(torch.cuda, name, stub)
    monkeypatch.setattr(torch._C, "_host_emptyCache", nothing, raising=False)
    monkeypatch.setattr(torch.cuda.graph, "default_capture_stream", None)
    return now


def on_gpu(index):
    ops = TorchOps("cpu")
    ops.device, ops.cuda = torch.device("cuda", index), True
    return ops


def test_each_gpu_captures_on_its_own_stream_with_the_collector_paused(driver):
    seen = []
    for index in (1, 0, 2):
        on_gpu(index).capture(
            lambda: seen.append((driver.device.index, driver.stream.device.index, gc.isenabled()))
        )
    assert seen == [(1, 1, False), (0, 0, False), (2, 2, False)] and gc.isenabled()


def test_a_failed_capture_gives_the_stream_back(driver):
    driver.fails = True
    with pytest.raises(RuntimeError, match="during capture") as kept:
        on_gpu(1).capture(lambda: None)
    assert kept.traceback and driver.stream is None and gc.isenabled()
