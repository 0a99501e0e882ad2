"""A result never depends on how often a net has run, or on who has looked at its blobs."""

import pytest

from minicaffe import get_solver
from tests.net.nets import layer

PASSES = 12

# Its loss is w·(1, 1) + b, so each backward pass adds 1 to every parameter's diff.
SUM = (
    layer(
        "x",
        "DummyData",
        "",
        "x",
        "dummy_data_param { shape { dim: [1, 2] } data_filler { value: 1 } }",
    )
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
