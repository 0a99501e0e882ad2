"""A result never depends on how often a net has run, or on who has looked at its blobs."""

import numpy as np
import pytest

from minicaffe import get_solver, register_layer
from minicaffe.layers import registry
from minicaffe.layers.activation.relu import ReLU
from minicaffe.layers.base import OpsLayer
from minicaffe.layers.pointwise import Pointwise
from tests.net.nets import build, dense, layer

PASSES = 12

# Its loss is w·(1, 1) + b, so each backward pass adds 1 to every parameter's diff.
ONES = "dummy_data_param { shape { dim: [1, 2] } data_filler { value: 1 } }"
SUM = (
    layer("x", "DummyData", "", "x", ONES)
    + layer("fc", "InnerProduct", "x", "fc", "inner_product_param { num_output: 1 }")
    + layer("loss", "Reduction", "fc", "loss", "loss_weight: 1")
)


def solver_of(net=SUM, settings=""):
    return get_solver(f'base_lr: 0.25 lr_policy: "fixed" {settings} net_param {{ {net} }}')


def moves(solver, steps=PASSES):
    """How far the first weight falls in each step."""
    weights, found = solver.net.params["fc"][0], []
    for _ in range(steps):
        before = weights.data.flat[0]
        solver.step(1)
        found.append(before - weights.data.flat[0])
    return found


def both_ways(net):
    net.forward()
    net.backward()


def test_gradients_from_a_callback_count_in_every_iteration():
    solver = solver_of()
    solver.add_callback(lambda: both_ways(solver.net), lambda: None)
    assert moves(solver) == [0.5] * PASSES


def test_a_backward_pass_after_a_step_that_raised_has_its_gradient():
    solver = solver_of()
    for _ in range(PASSES):
        both_ways(solver.net)
    solver.add_callback(lambda: 1 / 0, lambda: None)
    with pytest.raises(ZeroDivisionError):
        solver.step(1)
    both_ways(solver.net)
    assert solver.net.params["fc"][0].diff.tolist() == [[1, 1]]


def test_clearing_each_diff_by_hand_leaves_one_gradient():
    net = solver_of().net
    for _ in range(PASSES):
        for blob in net.params["fc"]:
            blob.clear_diff()
        both_ways(net)
    assert net.params["fc"][0].diff.tolist() == [[1, 1]]


@pytest.fixture
def register():
    """Registers a class as the type "Mine", for one test."""
    yield register_layer("Mine")
    del registry._factories["Mine"]


def test_a_users_operands_are_asked_for_on_every_pass(register):
    @register
    class Gain(Pointwise):
        formula = staticmethod(lambda x, gain: x * gain)
        gradient = staticmethod(lambda dy, x, y, gain: dy * gain)
        passes = 0

        def operands(self, bottom):
            self.passes += 1
            return (self.passes,)

    net = build("force_backward: true " + layer("g", "Mine", "x", "y"))
    for turn in range(1, PASSES):
        assert (net.forward(x=np.ones((3, 4)))["y"] == turn).all()
        assert (net.backward(y=np.ones((3, 4)))["x"] == turn).all()


def test_a_users_subclass_may_use_numpy_on_value(register):
    @register
    class Twice(OpsLayer):
        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].value[...] = 2 * bottom[0].value

    net = build(layer("twice", "Mine", "x", "y"))
    for turn in range(PASSES):
        assert (net.forward(x=np.full((3, 4), turn))["y"] == 2 * turn).all()


def test_a_subclass_of_relu_runs_its_own_forward(register):
    @register
    class Capped(ReLU):
        def forward(self, bottom, top):
            super().forward(bottom, top)
            top[0].data.clip(max=0.5, out=top[0].data)

    net = build(dense("fc", "x") + layer("capped", "Mine", "fc", "fc"))
    assert [net.forward()["fc"].max() for _ in range(PASSES)] == [0.5] * PASSES


def test_a_setting_changed_after_a_step_holds_from_the_next():
    def weights(one_call):
        solver = solver_of(settings="momentum: 0.5")

        def decay_later():
            solver.param.weight_decay = 0.5 * (solver.iter >= PASSES)

        solver.after_step.append(decay_later)
        for steps in [2 * PASSES] if one_call else [1] * 2 * PASSES:
            solver.step(steps)
        return solver.net.params["fc"][0].data.tolist()

    assert weights(one_call=True) == weights(one_call=False)


def test_backward_meets_the_batch_of_the_last_forward(tmp_path):
    weight = np.arange(40, dtype=np.float32)
    np.savez(tmp_path / "rows.npz", x=np.ones((40, 2), np.float32), weight=weight)
    source = f'hdf5_data_param {{ source: "{tmp_path.as_posix()}/rows.npz" batch_size: 4 }}'
    net = solver_of(
        layer("data", "HDF5Data", "", "x weight", source)
        + dense("fc", "x", outputs=1)
        + layer("scale", "Scale", "fc weight", "y", "scale_param { axis: 0 }")
        + layer("loss", "Reduction", "y", "loss", "loss_weight: 1")
    ).net
    gradient = net.params["fc"][1].diff
    for batch in range(2 * PASSES):
        net.forward()
        if batch >= PASSES:
            gradient[...] = 0
            net.backward()
            assert gradient == weight.reshape(-1, 4)[batch % 10].sum()


def test_a_loss_weight_written_into_a_diff_holds():
    solver = solver_of(SUM.replace("loss_weight: 1", "loss_weight: 1 reduction_param { axis: 1 }"))
    assert moves(solver) == [0.25] * PASSES
    solver.net.blobs["loss"].diff[...] = 0.5
    assert moves(solver) == [0.125] * PASSES


def test_a_relu_takes_its_mask_from_the_blob_as_it_was_edited():
    net = build(
        "force_backward: true "
        + layer("scale", "Scale", "x", "h")
        + layer("relu", "ReLU", "h", "h")
        + layer("sum", "Reduction", "h", "sum", "loss_weight: 1")
    )
    for _ in range(PASSES):
        net.forward(x=np.ones((3, 4)))
        net.blobs["h"].data[:, 0] = 0
        net.forward(start="sum")
        assert net.backward()["x"].tolist() == [[0, 1, 1, 1]] * 3
