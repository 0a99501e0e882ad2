"""Tiny nets learn with each margin and with CTC, on synthetic data, and resume exactly."""

import numpy as np
import pytest

from minicaffe import get_solver
from minicaffe.layers.base import Context
from tests.layers.small_nets import layer

FILLER = 'weight_filler { type: "xavier" }'
ANGLE = f"num_output: 4 type: QUADRUPLE base: 100 gamma: 0.2 lambda_min: 2 {FILLER}"
SOFTMAX = layer("SoftmaxWithLoss", "scores label", "loss")


def product(bottom, top, outputs, fields=""):
    fields = f"inner_product_param {{ num_output: {outputs} {FILLER} {fields} }}"
    return layer("InnerProduct", bottom, top, fields, top)


def on_cosines(kind, fields):
    """MVN gives the 8 features a length of sqrt(8)."""
    return (
        layer("MVN", "f", "standard", "mvn_param { across_channels: true }")
        + layer("Power", "standard", "unit", "power_param { scale: 0.3535 }")
        + product("unit", "cosines", 4, "normalize: true bias_term: false")
        + layer(kind, "cosines label", "cosines", fields)
        + layer("Power", "cosines", "scores", "power_param { scale: 10 }", "sharpen")
    )


HEADS = {
    "sphere": layer(
        "MarginInnerProduct", "f label", "scores lambda", f"margin_inner_product_param {{{ANGLE}}}"
    ),
    "l-softmax": layer(
        "LargeMarginInnerProduct",
        "f label",
        "scores lambda",
        f"largemargin_inner_product_param {{ {ANGLE} }}",
    ),
    "am": on_cosines(
        "LabelSpecificAdd",
        "label_specific_add_param { bias_base: 0 bias_gamma: -0.01 bias_min: -0.35 }",
    ),
    "arc": on_cosines("CosinAddm", ""),
    "center": layer("Insanity", "f", "f")
    + product("f", "scores", 4)
    + layer("CenterLoss", "f label", "far", "loss_weight: 0.1 center_loss_param {num_output: 4}"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def solver_for(net, settings="", **options):
    data = 'hdf5_data_param { source: "data.npz" batch_size: 16 }'
    net = layer("HDF5Data", "", "x label", data) + net
    return get_solver(
        f'net_param {{ {net} }} base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" random_seed: 1 '
        f'solver_mode: CPU snapshot_prefix: "run" {settings}',
        **options,
    )


def face_solver(head, settings="", **options):
    rng, label = np.random.default_rng(0), np.arange(80) % 4
    np.savez("data.npz", x=2 * np.eye(6)[label] + rng.normal(0, 0.2, (80, 6)), label=label)
    return solver_for(product("x", "f", 8) + HEADS[head] + SOFTMAX, settings, **options)


def weights(solver):
    return np.concatenate([each.blob.data.ravel() for each in solver.net.learnables])


@pytest.mark.parametrize("head", HEADS)
def test_a_face_net_learns(head):
    solver = face_solver(head)
    solver.step(1)
    blobs, first = solver.net.blobs, solver.smoothed_loss
    solver.step(300)
    assert solver.smoothed_loss < first / 5
    assert (blobs["scores"].data.argmax(axis=1) == blobs["label"].data).all()


@pytest.mark.parametrize("head", HEADS)
def test_a_face_net_resumes_exactly_and_tests_do_not_disturb_it(head):
    whole = face_solver(head, "iter_size: 2 snapshot: 3")
    whole.step(8)
    tests = "test_iter: 2 test_interval: 2" * (head != "center")
    resumed = face_solver(head, f"iter_size: 2 {tests}")
    resumed.restore("run_iter_3.solverstate")
    resumed.step(5)
    assert np.array_equal(weights(whole), weights(resumed))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("rank", [0, 1])
def test_every_worker_counts_each_pass(rank, fused):
    solver = face_solver("sphere", "iter_size: 3", context=Context(rank=rank, world=2), fused=fused)
    solver.step(4)
    assert solver.net.blobs["lambda"].data == pytest.approx(100 / (1 + 0.2 * 12))


def test_a_schedule_goes_on_with_another_number_of_workers():
    face_solver("sphere", "snapshot: 5").step(5)
    solver = face_solver("sphere", context=Context(rank=1, world=2))
    solver.restore("run_iter_5.solverstate")
    solver.step(1)
    assert solver.net.blobs["lambda"].data == pytest.approx(100 / (1 + 0.2 * 6))


@pytest.mark.parametrize("kind", ["WarpCTCLoss", "CtcLoss"])
def test_a_net_learns_to_read(kind):
    rng = np.random.default_rng(0)
    label, shown = rng.integers(0, 4, (70, 3)), np.zeros((70, 9), int)
    for row, symbols in zip(shown, label, strict=True):
        row[3 * np.arange(3) + rng.integers(0, 2, 3)] = symbols
    np.savez("data.npz", x=np.eye(4)[shown] + rng.normal(0, 0.05, (70, 9, 4)), label=label)
    swap = "permute_param { order: 1 order: 0 }"
    solver = solver_for(
        product("x", "rows", 4, "axis: 2")
        + layer("Permute", "rows", "scores", swap)
        + layer(kind, "scores label", "loss")
        + layer("CTCGreedyDecoder", "scores label", "read")
        + layer("LabelsequenceAccuracy", "rows label", "exact"),
        "test_iter: 4 test_interval: 1000",
    )
    solver.step(1)
    assert solver.tested[1][0].outputs["exact"] < 0.5
    solver.step(100)
    solver.test_all()
    scores = solver.tested[1][0].outputs
    assert [*scores["read"], *scores["exact"]] == [1, 1, 1]
