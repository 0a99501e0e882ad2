"""The solver from Python."""

import gc
import logging
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import NumericError, SolverError
from minicaffe.schema import read_solver
from minicaffe.solver import get_solver
from minicaffe.solver.metrics import precision_of
from tests.solver.support import (
    DATA,
    HEAD,
    NET,
    arrays,
    context,
    learned,
    loss,
    on_each_provider,
    write_job,
)


def test_comes_from_a_file_a_text_or_a_message():
    write_job(settings='type: "Adam"')
    path = Path("solver.prototxt")
    solvers = [get_solver(source) for source in (path, path.read_text(), read_solver(path))]
    for solver in solvers:
        solver.step(3)
        assert type(solver) is minicaffe.AdamSolver
        assert np.array_equal(learned(solver), learned(solvers[0]))


def test_a_class_overrides_the_files_type_and_says_so(caplog):
    write_job(settings='type: "Adam"')
    assert minicaffe.SGDSolver("solver.prototxt").param.type == "SGD"
    assert "Adam" in caplog.text


@on_each_provider
def test_elastic_net(ops):
    settings = 'weight_decay: 0.1 regularization_type: "ElasticNet" elastic_net_beta: 3'
    write_job(NET.replace('top: "fc"', 'top: "fc" param { lr_mult: 2 decay_mult: 0.5 }'), settings)
    solver = get_solver("solver.prototxt", context=context(ops))
    blob = solver.net.params["fc"][0]
    blob.data[0, 0] = 0
    blob.diff = 0.25
    w = blob.data.copy()
    solver.apply_update()
    step = 0.05 * 2 * (0.25 + 0.1 * 0.5 * (2 * 3 * w + np.sign(w)))
    np.testing.assert_allclose(blob.diff, step, rtol=1e-6)
    np.testing.assert_allclose(blob.data, w - step, rtol=1e-6, atol=1e-8)
    assert solver.iter == 1


def test_a_step_by_hand_equals_step():
    write_job(settings="momentum: 0.9", policy='lr_policy: "exp" gamma: 0.9')
    automatic, manual = get_solver("solver.prototxt"), get_solver("solver.prototxt")
    automatic.step(4)
    for _ in range(4):
        manual.net.clear_param_diffs()
        manual.net.forward()
        manual.net.backward()
        manual.apply_update()
    assert np.array_equal(learned(manual), learned(automatic))
    assert manual.lr == pytest.approx(0.05 * 0.9**4)


def test_callbacks_surround_the_gradients_and_may_change_the_rate():
    write_job()
    solver, seen = get_solver("solver.prototxt"), []
    before = learned(solver)

    def look():
        seen.append(bool(solver.net.params["fc"][0].diff.any()))
        solver.param.base_lr = 0

    solver.add_callback(look, look)
    solver.step(2)
    assert seen == [False, True, False, True]
    assert np.array_equal(learned(solver), before)


@on_each_provider
def test_the_smoothed_loss_is_the_mean_of_a_window(ops):
    write_job(settings="average_loss: 3")
    solver, losses = get_solver("solver.prototxt", context=context(ops)), []
    solver.after_step.append(lambda: losses.append(solver.net.loss()))
    solver.step(7)
    assert solver.smoothed_loss == pytest.approx(np.mean(losses[-3:]))


def test_test_nets_follow_their_states_and_share_the_weights():
    accuracy = loss("Accuracy", 'include { stage: "b" }').replace('"loss"', '"accuracy"')
    states = 'test_state { stage: "a" } test_state { stage: "b" }'
    write_job(NET + accuracy, f"test_iter: [1, 1] test_interval: 99 {states}")
    solver = get_solver("solver.prototxt")
    solver.step(2)
    assert [net.outputs for net in solver.test_nets] == [["loss"], ["accuracy", "loss"]]
    for net in solver.test_nets:
        assert np.array_equal(net.params["fc"][0].data, solver.net.params["fc"][0].data)


def test_paths_fall_back_to_the_file_that_names_them(monkeypatch):
    write_job(settings='weights: "start.caffemodel"')
    net = minicaffe.Net("net.prototxt", minicaffe.TRAIN)
    net.params["fc"][0].data[...] = 0.5
    net.save("start.caffemodel")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert (get_solver("../solver.prototxt").net.params["fc"][0].data == 0.5).all()


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ('lr_policy: "Step"', 'did you mean "step"'),
        ('lr_policy: "step" gamma: 0.1 stepsize: 0', "stepsize"),
        ('lr_policy: "exp"', "gamma"),
        ('lr_policy: "inv" gamma: 0.1', "power"),
        ('lr_policy: "multistep" gamma: 0.1 stepsize: 5', "stepvalue"),
        ('lr_policy: "sigmoid" gamma: -1 stepsize: 5', "gamma"),
        ('lr_policy: "fixed" type: "adam"', 'did you mean "Adam"'),
        ('lr_policy: "fixed" type: "RMSProp" momentum: 0.9', "no momentum"),
        ('lr_policy: "fixed" type: "Adam" momentum2: 1', "momentum2"),
        ('lr_policy: "fixed" regularization_type: "L3"', "ElasticNet"),
        ('lr_policy: "fixed" iter_size: 0', "iter_size"),
        ('lr_policy: "fixed" average_loss: 0', "average_loss"),
        ('lr_policy: "fixed" weight_decay: nan', "weight_decay"),
        ('lr_policy: "fixed" train_net: "net.prototxt"', "net and train_net"),
        ('lr_policy: "fixed" test_net: "net.prototxt"', "test_iter"),
        ('lr_policy: "fixed" test_iter: 1', "test_interval"),
    ],
)
def test_meaningless_settings_are_refused(text, naming):
    write_job(policy=text)
    with pytest.raises(SolverError, match=f"solver.prototxt: .*{naming}"):
        get_solver("solver.prototxt")


def test_poly_has_no_rate_past_max_iter():
    write_job(policy='lr_policy: "poly" power: 1')
    with pytest.raises(SolverError, match="max_iter 20"):
        get_solver("solver.prototxt").step(30)


def test_a_nan_that_pooling_hides_from_the_loss_still_stops_the_run():
    x = np.ones((50, 1, 2, 2), np.float32)
    x[10, 0, 1, 1] = np.nan
    layers = """
        layer { name: "scale" type: "Scale" bottom: "x" top: "scaled" }
        layer { name: "pool" type: "Pooling" bottom: "scaled" top: "pooled"
                pooling_param { kernel_size: 2 } }"""
    write_job(DATA + layers + HEAD.replace('"x"', '"pooled"') + loss(), x=x)
    with pytest.raises(NumericError, match=r'(?s)iteration 1:.*"x".*nan in row 2'):
        get_solver("solver.prototxt").solve()
    assert not list(Path().glob("run*"))


@on_each_provider
def test_a_loss_that_no_layer_checks_stops_the_run(ops):
    log = 'layer { name: "log" type: "Log" bottom: "fc" top: "log" loss_weight: 1 }'
    write_job(DATA + HEAD + log)
    with pytest.raises(NumericError, match="not finite"):
        get_solver("solver.prototxt", context=context(ops)).solve()
    assert not list(Path().glob("run*"))


def test_broken_weights_are_never_saved():
    write_job()
    solver = get_solver("solver.prototxt")
    solver.net.params["fc"][1].data[2] = np.inf
    with pytest.raises(NumericError, match='blob 1 of layer "fc"'):
        solver.snapshot()
    assert not list(Path().glob("run*"))


def test_the_library_leaves_signals_alone():
    write_job()
    solver, before, during = get_solver("solver.prototxt"), signal.getsignal(signal.SIGINT), []
    solver.after_step.append(lambda: during.append(signal.getsignal(signal.SIGINT)))
    solver.solve()
    assert set(during) == {before}


def test_debug_info(caplog):
    write_job(settings="debug_info: true display: 10")
    solver = get_solver("solver.prototxt")
    with caplog.at_level(logging.INFO):
        solver.step(5)
    size = np.abs(arrays()["x"][:8]).mean()
    assert caplog.text.count("top blob x data") == caplog.text.count(f"x data: {size:g}") == 1
    assert "[Backward] Layer fc, param blob 0 diff" in caplog.text


def test_steps_keep_no_objects():
    write_job(settings="average_loss: 5 display: 7 test_iter: 1 test_interval: 50")
    solver, counts = get_solver("solver.prototxt"), []
    for _ in range(2):
        solver.step(2000)
        gc.collect()
        counts.append(sys.getallocatedblocks())
    assert counts[1] - counts[0] < 200


@pytest.mark.parametrize(
    ("values", "ignore", "left_out"),
    [((0, 1), None, None), ((-1, 0, 1), None, 0), ((-1, 0, 1), -1, -1), ((0, 1, 255), 255, 255)],
)
def test_average_precision_equals_scikit_learns(values, ignore, left_out):
    score = pytest.importorskip("sklearn.metrics").average_precision_score
    random = np.random.RandomState(0)
    scores, labels = random.randn(200, 4).round(1), random.choice(values, (200, 4))
    expected = [
        score(y[y != left_out] > 0, s[y != left_out])
        for s, y in zip(scores.T, labels.T, strict=True)
    ]
    np.testing.assert_allclose(precision_of(scores, labels, ignore).by_class, expected)


def test_a_class_without_positives_is_left_out_of_the_mean():
    found = precision_of(np.array([[1.0, 0], [2, 0]]), np.array([[1, 0], [0, 0]]))
    assert found.mean == 0.5
