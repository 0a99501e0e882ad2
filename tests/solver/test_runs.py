"""A run's log, its best weights, and the warning that it cannot learn."""

import logging
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minicaffe
from minicaffe.cli import output
from minicaffe.solver.logs import LOSS, Curve, read_runs
from tests.solver.support import DATA, HEAD, arrays, loss, weights, write_job
from tests.solver.test_commands import EXAMPLE
from tests.solver.test_scoring import layer

BEST = "run_best.caffemodel"


def worsening_job():
    """The test's labels are wrong, so training is best early on."""
    write_job(settings="snapshot: 5 test_interval: 2 display: 1")
    np.savez("val.npz", **{**arrays(), "label": (arrays()["label"] + 1) % 3})
    return {"solver": "solver.prototxt", "test_data": "val.npz", "keep_best": True}


def test_the_best_weights_are_those_of_the_best_test(command):
    run = minicaffe.train(**worsening_job())
    curve = read_runs(["run.log"])[0].curves[Curve("test", "accuracy")]
    assert run.best.iteration == max(curve, key=curve.get) < 10
    again = minicaffe.evaluate("net.prototxt", "val.npz", weights=BEST)
    assert again.figure == run.best.figure and again.figure.beats(run.evaluation.figure)
    command.train("--test-data", "val.npz", "--keep-best")
    assert f"at iteration {run.best.iteration}, saved to {BEST}" in command.out
    command.refuses("train", "solver.prototxt", "--keep-best", naming=["--test-data"])


def test_the_best_outlasts_resuming_and_other_runs():
    job = worsening_job()
    first, kept = minicaffe.train(**job), weights(BEST)
    resumed = minicaffe.train(**job, snapshot="run_iter_10.solverstate")
    assert (resumed.best, resumed.earlier) == (first.best, None)
    other = minicaffe.train(**job, assignments=["base_lr=0.01"])
    assert_array_equal(weights(other.earlier / BEST), kept)
    assert not np.array_equal(weights(BEST), kept)
    assert minicaffe.train(**job, snapshot=other.earlier / first.state).best == first.best
    assert_array_equal(weights(BEST), kept)


def test_without_classes_the_lowest_loss_is_best():
    write_job(DATA + HEAD.replace(": 3", ": 1") + loss("EuclideanLoss"), "test_interval: 7")
    run = minicaffe.train("solver.prototxt", test_data="data.h5", keep_best=True)
    tests = read_runs(["run.log"])[0].curves[Curve("test", "loss")]
    assert run.best.figure.value == pytest.approx(min(*tests.values(), run.evaluation.loss), 1e-5)


def test_the_log_is_whole_is_appended_to_and_is_never_lost(command, monkeypatch):
    write_job(settings="display: 1 snapshot: 10")
    command.train()
    first = Path("run.log").read_text()
    assert first == command.err
    command.train("-snapshot", "run_iter_10.solverstate")
    both = Path("run.log").read_text()
    assert both == first + command.err
    command("train", "solver.prototxt", "--set", "net=absent", status=1)
    assert Path("run.log").read_text() == both
    monkeypatch.setattr(output, "on_terminal", lambda: True)
    assert "Iteration" not in command.train("-minloglevel=1")
    assert Path("run_earlier_1/run.log").read_text() == both
    assert [len(run.curves[LOSS]) for run in read_runs(["."])] == [21]


def test_a_program_sees_no_more_of_the_log_than_it_asked_for(caplog):
    write_job(settings="display: 1")
    library, steps = logging.getLogger("minicaffe"), []
    before = library.level, library.propagate, [*library.handlers]
    run = minicaffe.train("solver.prototxt", progress=lambda *done: steps.append(done))
    assert "Iteration 19" in run.log.read_text() and not caplog.text
    assert steps == [(done, 20) for done in range(21)]
    with pytest.raises(minicaffe.MinicaffeError):
        minicaffe.train("solver.prototxt", assignments=["base_lr=1e38"])
    assert "Stopped at iteration" in run.log.read_text() and "Moved" in caplog.text
    assert (library.level, library.propagate, library.handlers) == before


def test_stderr_may_be_sent_to_the_logs_own_name():
    write_job()
    with open("run.log", "w") as log:
        words = [sys.executable, "-m", "minicaffe", "train", "solver.prototxt"]
        subprocess.run(words, stderr=log, check=True)
    assert Path("run.log").read_text().count("Optimization Done") == 1
    assert not list(Path().glob("*earlier*"))


def test_the_examples_test_loss_falls():
    minicaffe.train(EXAMPLE)
    losses = [*read_runs(["fc8voc.log"])[0].curves[Curve("test", "loss")].values()]
    assert losses == sorted(losses, reverse=True) and len(losses) == 4


RANDOM, EQUAL = 'weight_filler { type: "xavier" }', "weight_filler { value: 0.1 }"


def dense(bottom, top, filler="", width=6):
    return layer(
        "InnerProduct", bottom, top, f"inner_product_param {{ num_output: {width} {filler} }}"
    )


def hidden(first, kind, last):
    return dense("x", "h", first) + layer(kind, "h", "a") + dense("a", "fc", last, 3)


RESIDUAL = dense("x", "h", RANDOM) + layer("ReLU", "h", "a") + dense("a", "branch")
RESIDUAL += layer("Eltwise", "x branch", "sum") + layer("ReLU", "sum", "b")


@pytest.mark.parametrize(
    "body",
    [
        hidden("", "ReLU", ""),
        hidden("", "ReLU", RANDOM),
        hidden("", "Sigmoid", ""),
        hidden(EQUAL, "TanH", EQUAL),
    ],
    ids=["zero", "dead", "sigmoid", "equal"],
)
def test_equal_weights_are_named_and_the_advice_works(command, body):
    write_job(DATA + body + loss(), "test_iter: 1 test_interval: 200 momentum: 0.9")
    advice = re.search(r"cannot learn.* of (.*) start.* Put (.*) beside", command.train())
    rows = weights("run_iter_20.caffemodel")[:36].reshape(6, 6)
    assert np.allclose(rows, rows[0])
    for name in re.findall(r'"\w+"', advice[1]):
        body = re.sub(rf"(name: {name}.*num_output: \d).*", rf"\1 {advice[2]} }} }}", body)
    Path("net.prototxt").write_text(DATA + body + loss())
    assert "cannot learn" not in command.train("--set", "max_iter=200")
    assert float(re.search(r"accuracy = (\S+)", command.out)[1]) > 0.85


@pytest.mark.parametrize(
    "body",
    [
        dense("x", "fc", "", 3),
        hidden(RANDOM, "ReLU", ""),
        hidden("", "Sigmoid", RANDOM),
        RESIDUAL + dense("b", "fc", "", 3),
    ],
    ids=["linear", "last", "parted", "residual"],
)
def test_zeros_that_learn_raise_no_alarm(command, body):
    write_job(DATA + body + loss(), "test_iter: 1 test_interval: 200 momentum: 0.9")
    assert "cannot learn" not in command.train("--set", "max_iter=200")
    assert float(re.search(r"accuracy = (\S+)", command.out)[1]) > 0.8


def test_loaded_weights_raise_no_alarm(command):
    write_job(DATA + hidden("", "ReLU", "") + loss())
    assert "cannot learn" in command.train()
    assert "cannot learn" not in command.train("-weights", "run_iter_20.caffemodel")


def test_rates_of_zero_are_named(command):
    write_job()
    assert "because base_lr is 0" in command.train("--set", "base_lr=0")
    for count in 1, 2:
        frozen = HEAD.replace("inner_p", "param { lr_mult: 0 } " * count + "inner_p")
        write_job(DATA + frozen + loss())
        assert ("every lr_mult is 0" in command.train()) == (count == 2)
