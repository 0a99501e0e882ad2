"""Memory goes when its net does, stays bounded, and can run out without lasting harm."""

import gc
import tracemalloc
import weakref
from contextlib import suppress

import numpy as np
import pytest

from minicaffe import Net, get_solver, system
from minicaffe.errors import LimitError, NumericError
from minicaffe.ops.cpu.jit import workspace
from tests.net.nets import INPUT, dense, layer, squares

CONVOLUTION = "convolution_param { num_output: 8 kernel_size: 3 weight_filler { value: 1 } }"
IMAGE_NET = (
    'input: "x" input_shape { dim: [1, 1, 300, 300] } '
    + layer("c", "Convolution", "x", "c", CONVOLUTION)
    + layer("p", "Pooling", "c", "p", "pooling_param { kernel_size: 2 }")
)


@pytest.mark.parametrize(
    "settings", ["", "debug_info: true display: 2 test_iter: 1 test_interval: 2"]
)
def test_a_dropped_solver_is_freed_without_the_collector(settings):
    net = INPUT + dense("fc", "x")
    net += "".join(
        layer(kind, kind, "fc", "fc") for kind in ("BatchNorm", "Scale", "ReLU", "Dropout")
    )
    gc.disable()
    try:
        solver = get_solver(
            f'base_lr: 0.1 lr_policy: "fixed" {settings} net_param {{ {net + squares("fc")} }}'
        )
        solver.step(8)
        solver.net.forward()
        solver.net.params["fc"][0].data = np.nan
        with suppress(NumericError):
            solver.step(1)
        blobs = [*solver.net.blobs.values(), *solver.net.params["fc"], *solver.updater.history]
        alive = [weakref.ref(blob.data_storage) for blob in blobs]
        alive.append(weakref.ref(solver.net.passes.provider.workspace))
        del solver, blobs
        assert not any(reference() for reference in alive)
    finally:
        gc.enable()


def test_plans_for_many_sizes_stay_bounded_and_go_with_the_net(monkeypatch):
    monkeypatch.setattr(workspace, "PLAN_BYTES", 2**22)
    Net(IMAGE_NET).forward()
    tracemalloc.start()
    try:
        net, held = Net(IMAGE_NET), []
        for side in range(300, 240, -1):
            net.forward(x=np.zeros((1, 1, side, side)))
            held.append(tracemalloc.get_traced_memory()[0])
        del net
        assert max(held) < held[0] + 2**22
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()


def test_many_partial_passes_keep_a_bounded_number_of_programs():
    net = Net(INPUT + "".join(dense(f"f{i}", f"f{i - 1}" if i else "x") for i in range(30)))
    for name in net.layer_dict:
        net.forward(end=name)
    assert sum(kept.length for kept in net.passes._kept.values()) <= 9 * len(net.steps)


@pytest.mark.parametrize(("batch", "blamed"), [(100, 'layer "p"'), (4000, 'blob "x"')])
def test_a_smaller_batch_works_after_running_out_of_memory(batch, blamed, monkeypatch):
    gc.collect()
    limit = sum(array.size for array in system._large.values()) + 4 * 10**8
    monkeypatch.setattr(system, "memory_limit", lambda: limit)
    net = Net(IMAGE_NET)
    net.blobs["x"].reshape(batch, 1, 300, 300)
    with pytest.raises(LimitError, match=f"{blamed}.*GB.*smaller batch"):
        net.forward(x=1)
    assert (net.forward(x=np.ones((50, 1, 300, 300)))["p"] == 9).all()


def test_frozen_parameters_take_no_memory_for_diffs_until_one_is_touched():
    net = INPUT + dense("a", "x", more="param { lr_mult: 0 }") + dense("b", "a") + squares("b")
    solver = get_solver(f'base_lr: 0.001 lr_policy: "fixed" net_param {{ {net} }}')
    solver.step(8)
    frozen = solver.net.params["a"][0]
    assert not frozen.diff_storage.is_allocated
    frozen.diff = 1
    solver.step(1)
    assert not frozen.diff.any()
