"""Training on the PyTorch provider, with recorded steps, against the CPU provider."""

import gc

import numpy as np
import pytest

from minicaffe import Net, get_solver
from minicaffe.errors import DataError, NumericError
from minicaffe.layers import Context
from minicaffe.ops import Ops
from minicaffe.ops.cpu import CpuOps
from minicaffe.ops.cpu.provider import _LOWERINGS
from minicaffe.random import Random
from minicaffe.runtime import Device
from minicaffe.solver.solver import CHECK_EVERY

pytest.importorskip("torch")
from minicaffe.ops.torch.kernels import Kernels
from tests.gpu.stand_in import device_ops

FILL = 'weight_filler { type: "xavier" }'
SOURCES = {
    "inputs": 'input: ["x", "label"] input_shape { dim: [6, 3, 9, 9] } input_shape { dim: 6 }',
    "random": """layer { name: "d" type: "DummyData" top: "x" top: "label" dummy_data_param {
        shape { dim: [6, 3, 9, 9] } shape { dim: 6 }
        data_filler { type: "gaussian" } data_filler { value: 2 } } }""",
}
BODY = f"""
layer {{ name: "c" type: "Convolution" bottom: "x" top: "c"
         convolution_param {{ num_output: 4 kernel_size: 3 bias_term: false {FILL} }} }}
layer {{ name: "n" type: "BatchNorm" bottom: "c" top: "c" }}
layer {{ name: "s" type: "Scale" bottom: "c" top: "c" scale_param {{ bias_term: true }} }}
layer {{ name: "t" type: "TanH" bottom: "c" top: "c" }}
layer {{ name: "p" type: "Pooling" bottom: "c" top: "p"
         pooling_param {{ kernel_size: 2 stride: 2 }} }}
layer {{ name: "o" type: "Dropout" bottom: "p" top: "p" include {{ stage: "dropout" }} }}
layer {{ name: "f" type: "InnerProduct" bottom: "p" top: "f"
         inner_product_param {{ num_output: 5 {FILL} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "f" bottom: "label" top: "loss" }}
"""


def solver_on(ops, settings="momentum: 0.9", source="inputs"):
    text = f"""net_param {{ {SOURCES[source]} {BODY} }} random_seed: 3 base_lr: 0.01
        lr_policy: "inv" gamma: 0.3 power: 1 weight_decay: 0.01 average_loss: 3 {settings}"""
    solver = get_solver(text, context=Context(device=Device(ops), stream=Random()))
    if source == "inputs":
        feed(solver, 6)
    return solver


def feed(solver, count, seed=0):
    rng = np.random.default_rng(seed)
    x, label = rng.standard_normal((count, 3, 9, 9)), rng.integers(5, size=count)
    solver.net.set_inputs({"x": x, "label": label})


def assert_same_training(train, *arguments):
    solvers = [solver_on(ops, *arguments) for ops in (device_ops(), CpuOps())]
    for solver in solvers:
        train(solver)
    ops = solvers[0].context.device.ops
    assert ops.captures and ops.replays > ops.graphs > 0
    assert solvers[0].smoothed_loss == pytest.approx(solvers[1].smoothed_loss, rel=1e-4)
    for found, expected in zip(*(solver.net.learnables for solver in solvers), strict=True):
        error = np.linalg.norm(found.blob.data - expected.blob.data)
        assert error <= 1e-4 * np.linalg.norm(expected.blob.data), found.blob.name


def test_each_provider_has_every_operation():
    common = {"map", "copy", "fill", "check", "host", "submit", "zeros", "asarray"}
    names = {name for name in vars(Ops) if not name.startswith("_")} - common
    only_when_frozen = {name for name in _LOWERINGS if name.startswith("packed_")}
    assert names == set(_LOWERINGS) - only_when_frozen and names <= set(vars(Kernels))


@pytest.mark.parametrize(
    "settings",
    [
        *(f'type: "{kind}" momentum: 0.9' for kind in ("SGD", "Nesterov", "AdaDelta", "Adam")),
        *(f'type: "{kind}"' for kind in ("AdaGrad", "RMSProp")),
        'iter_size: 2 clip_gradients: 0.5 regularization_type: "ElasticNet"',
        'train_state { stage: "dropout" }',
    ],
)
def test_every_solver_matches_the_cpu(settings):
    assert_same_training(lambda solver: solver.step(12), settings, "random")


def test_edits_between_recorded_steps_take_effect():
    def train(solver):
        for step in range(30):
            feed(solver, 6 if step < 12 else 10, step)
            if step == 9:
                solver.net.params["f"][0].data[...] *= 0.5
                solver.param.base_lr = 0.03
            if step == 24:
                solver.param.momentum = 0.2
            solver.step(1)

    assert_same_training(train)


def test_a_bad_label_in_a_recorded_step_is_still_reported():
    solver = solver_on(device_ops())
    solver.step(8)
    solver.net.blobs["label"].data[4] = 7
    with pytest.raises(DataError, match=r'layer "loss".*label 7'):
        solver.step(10 * CHECK_EVERY)
    assert solver.iter <= 8 + CHECK_EVERY


def test_broken_weights_are_not_saved(tmp_path):
    solver = solver_on(device_ops(), f'snapshot: 10 snapshot_prefix: "{tmp_path.as_posix()}/run"')
    solver.step(8)
    solver.net.blobs["x"].data[0, 0, 0, 0] = np.nan
    with pytest.raises(NumericError, match='first blob affected is "x"'):
        solver.step(5)
    assert not list(tmp_path.iterdir())


def test_a_net_follows_a_change_of_mode():
    device = Device(CpuOps())
    net = Net(SOURCES["inputs"] + BODY, 0, context=Context(device=device))
    net.blobs["x"].data = np.random.default_rng(0).standard_normal((6, 3, 9, 9))
    losses = []
    for ops in (device.ops, device_ops(), CpuOps()):
        device.ops = ops
        losses.append(float(net.forward()["loss"]))
    assert losses == pytest.approx(losses[:1] * 3, rel=1e-5)


def test_a_held_data_set_moves_to_the_device_once(tmp_path):
    rows = np.arange(70, dtype=np.float32).reshape(10, 7)
    np.savez(tmp_path / "data.npz", x=rows)
    ops = device_ops()
    text = f"""layer {{ name: "d" type: "HDF5Data" top: "x" hdf5_data_param {{
                       source: "{tmp_path.as_posix()}/data.npz" batch_size: 4 }} }}
        layer {{ name: "p" type: "Power" bottom: "x" top: "y" power_param {{ scale: 2 }} }}"""
    net = Net(text, 0, context=Context(device=Device(ops)))
    for start in range(0, 28, 4):
        expected = 2 * rows.take(range(start, start + 4), 0, mode="wrap")
        np.testing.assert_array_equal(net.forward()["y"], expected)
    assert len(ops._upload.resident) == 1
    del net
    gc.collect()
    assert not ops._upload.resident
