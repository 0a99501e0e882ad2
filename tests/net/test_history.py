"""A result never depends on how often a net has run, or on who has looked at its blobs."""

import numpy as np
import pytest

import minicaffe
from minicaffe import get_solver, register_layer
from minicaffe.errors import DataError, NetError
from minicaffe.layers import registry
from minicaffe.layers.activation.relu import ReLU
from minicaffe.layers.base import OpsLayer
from minicaffe.layers.pointwise import Pointwise
from minicaffe.ops import Slot
from tests.net.nets import INPUT, build, dense, layer, squares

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


def runs(net):
    """How often each program of the forward pass has run."""
    return [each.program.runs for each in net.passes.get("forward", 0, len(net.steps)).stretches]


def traced_gain(register):
    @register
    class Gain(Pointwise):
        traced = True
        formula = staticmethod(lambda x, gain: x * gain)
        gain = 1.0

        def operands(self, bottom):
            return (self.gain,)

    net = build(layer("g", "Mine", "x", "y"))
    net.blobs["x"].data = 1
    return net, net.layers[1]


def test_a_traced_layer_is_traced_again_when_an_attribute_is_set(register):
    net, mine = traced_gain(register)
    for turn in range(PASSES):
        mine.gain = turn
        assert [net.forward()["y"][0, 0] for _ in range(PASSES)] == [turn] * PASSES
        assert runs(net) == [PASSES]


def test_a_slot_is_read_on_every_run_of_one_program(register):
    net, mine = traced_gain(register)
    mine.gain = Slot()
    for turn in range(PASSES):
        mine.gain.value = turn
        assert net.forward()["y"][0, 0] == turn
    assert runs(net) == [PASSES]


def test_a_traced_layer_can_follow_the_solvers_iteration(register):
    _, mine = traced_gain(register)
    type(mine).operands = lambda self, bottom: (self.context.iteration,)
    solver = solver_of(
        SUM.replace('bottom: "x"', 'bottom: "y"').replace(
            "\n", "\n" + layer("g", "Mine", "x", "y"), 1
        )
    )
    assert moves(solver) == [0.25 * turn for turn in range(PASSES)]


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, bottom, top: top[0].value.__setitem__(..., 2 * bottom[0].value),
        lambda self, bottom, top: np.exp(bottom[0].value),
        lambda self, bottom, top: bottom[0].data,
        lambda self, bottom, top: self.ops.copy(np.ones(4), top[0].value),
    ],
)
def test_numpy_in_a_traced_layer_is_refused_at_once(register, forward):
    register(type("Mine", (Pointwise,), {"traced": True, "forward": forward}))
    with pytest.raises(NetError, match=r'layer "g".*traced layer'):
        build(layer("g", "Mine", "x", "y")).forward()


def test_a_replaced_parameter_is_used_and_a_wrong_one_refused():
    net, other = (build(dense("fc", "x")) for _ in range(2))
    for _ in range(PASSES):
        net.forward()
    other.params["fc"][0].data = 0
    net.params["fc"][0] = other.params["fc"][0]
    assert (net.forward()["fc"] == net.params["fc"][1].data).all()
    with pytest.raises(NetError, match=r"\.data\[\.\.\.\] = values"):
        net.params["fc"][0] = np.zeros((4, 4))
    net.params["fc"][0] = other.params["fc"][1]
    with pytest.raises(NetError, match=r'layer "fc".*shapes 4x4, 4, and now have 4, 4'):
        net.forward()


def test_backward_after_a_reshape_asks_for_a_forward_pass():
    net = build(dense("fc", "x") + squares("fc"))
    both_ways(net)
    net.blobs["x"].reshape(9, 4)
    with pytest.raises(NetError, match=r'"x" \(9x4\) has changed shape.*run forward'):
        net.backward()
    both_ways(net)


def test_looks_dropout_and_other_nets_leave_a_solvers_program_in_place(tmp_path):
    np.savez(tmp_path / "rows.npz", x=np.ones((40, 2), np.float32))
    source = f'hdf5_data_param {{ source: "{tmp_path.as_posix()}/rows.npz" batch_size: 4 }}'
    text = layer("data", "HDF5Data", "", "x", source) + dense("fc", "x")
    solvers = [
        solver_of(
            text + layer("d", "Dropout", "fc", "fc") + squares("fc", more="loss_weight: 0.01")
        )
        for _ in range(2)
    ]
    for turn in range(PASSES):
        for solver in solvers:
            solver.param.weight_decay = 0.01 * (turn + 1)
            solver.step(1)
            assert solver.net.blobs["x"].data.all()
            solver.net.clear_param_diffs()
            solver.net.forward(end="fc")
    for solver in solvers:
        (stretch,) = solver._iteration.stretches
        assert stretch.program.runs == PASSES


def test_a_step_that_meets_a_bad_label_leaves_the_diffs_cleared():
    text = INPUT + 'input: "y" input_shape { dim: 3 } ' + dense("fc", "x")
    solver = solver_of(text + layer("loss", "SoftmaxWithLoss", "fc y", "loss"))
    solver.net.blobs["x"].data = 1
    solver.step(PASSES)
    solver.net.blobs["y"].data = 9
    with pytest.raises(DataError, match="label 9"):
        solver.step(1)
    assert not solver.net.params["fc"][0].diff.any()


def test_a_settled_net_follows_the_thread_count():
    net, before = build(dense("fc", "x")), minicaffe.get_num_threads()
    for _ in range(PASSES):
        net.forward()
    try:
        minicaffe.set_num_threads(before + 1)
        net.forward()
        assert runs(net) == [1]
    finally:
        minicaffe.set_num_threads(before)


def test_a_batch_is_the_same_whether_or_not_a_view_of_it_is_held():
    text = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
    for hold in (False, True):
        net, data = (
            minicaffe.Net(layer("m", "MemoryData", "", "x y", text)),
            np.ones((2, 1, 1, 1), "f4"),
        )
        view = net.blobs["x"].data if hold else None
        net.set_input_arrays(data, data)
        net.run_forward()
        data *= 5
        assert (net.blobs["x"].data == 1).all() and (view is None or (view == 1).all())
