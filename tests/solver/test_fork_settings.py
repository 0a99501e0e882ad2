"""The forks' rate policies, and published solvers' odd settings."""

import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minicaffe import get_solver
from minicaffe.errors import SolverError
from minicaffe.solver import settings
from minicaffe.solver.load import read_settings
from tests.solver.support import DATA, HEAD, context, learned, loss, on_each_provider, write_job

PLATEAU = 'lr_policy: "plateau" gamma: 0.5 plateau_winsize: [2, 3, 2] average_loss: 3'
T = np.arange(20)


def run(solver, steps):
    rates, losses = [], []
    for _ in range(steps):
        solver.step(1)
        rates.append(solver.last_rate)
        losses.append(solver.smoothed_loss)
    return rates, losses


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ('"poly"', np.full(25, 0.05)),
        ('"poly" power: 2 min_lr: 0.01', 0.01 + 0.04 * (1 - T / 20) ** 2),
        ('"exp" gamma: 0.5 min_lr: 0.01', np.maximum(0.05 * 0.5**T, 0.01)),
        ('"fixed" rampup_interval: 8 rampup_lr: 0.01', 0.01 + 0.04 * np.minimum(T / 8, 1) ** 2),
        ('"multifixed" stagelr: [0.1, 0.3, 0.2] stageiter: [1, 2, 3]', [0.1, 0.1, 0.3, 0.2, 0.2]),
    ],
)
def test_rates(policy, expected):
    write_job(policy=f"lr_policy: {policy}")
    assert_allclose(run(get_solver("solver.prototxt"), len(expected))[0], expected, 1e-6)


@on_each_provider
def test_plateau_follows_the_smoothed_loss(ops):
    write_job(policy=PLATEAU, settings="iter_size: 2")
    rates, losses = run(get_solver("solver.prototxt", context=context(ops)), 150)
    lowest, event, windows, expected = np.inf, 0, [2, 3, 2], []
    for t in range(150):
        if (smoothed := np.mean(losses[max(t - 2, 0) : t + 1])) < lowest:
            lowest, event = smoothed, t
        if windows and t - event >= windows[0]:
            windows, event = windows[1:], t
        expected.append(0.05 * 0.5 ** (3 - len(windows)))
    assert not windows
    assert_allclose(rates, expected, 1e-6)


@pytest.mark.parametrize("form", ["BINARYPROTO", "HDF5"])
def test_plateau_resumes_exactly(form):
    write_job(policy=PLATEAU, settings=f"snapshot: 5 snapshot_format: {form}")
    whole = get_solver("solver.prototxt")
    whole.step(60)
    assert whole.updater.drops == 3
    for start in range(5, 60, 5):
        resumed = get_solver("solver.prototxt")
        resumed.param.snapshot = 0
        resumed.restore(f"run_iter_{start}.solverstate" + ".h5" * (form == "HDF5"))
        resumed.step(60 - start)
        assert_array_equal(learned(resumed), learned(whole))


@pytest.mark.skipif(sys.platform != "linux", reason="as for the other tests of workers")
def test_two_workers_reach_a_plateau_with_one(tmp_path):
    pytest.importorskip("torch")
    from tests.gpu.test_workers import train

    changes = "lr_policy=plateau", "gamma=0.3", "plateau_winsize=4", "average_loss=3"
    flags = [f"--set={change}" for change in changes]
    one, two = train(tmp_path, "one", 16, 1, 30, *flags), train(tmp_path, "two", 8, 2, 30, *flags)
    assert np.linalg.norm(one - two) <= 1e-4 * np.linalg.norm(one)
    logs = [(tmp_path / f"{name}.log").read_text() for name in ("one", "two")]
    first, second = (re.findall("Plateau Status.*", log) for log in logs)
    assert first == second != []


def test_scoring_leaves_the_statistics_alone():
    norm = 'layer { name: "norm" type: "BatchNorm" bottom: "x" top: "x" }'
    write_job(DATA + norm + HEAD + loss(), "display: 1 test_iter: 1 test_interval: 9")
    param = read_settings("solver.prototxt")
    param.max_iter, param.lr_policy = 0, "poly"
    solver = get_solver(param)
    before = learned(solver)
    solver.solve()
    assert solver.tested[0] == 0 and solver.lr == pytest.approx(0.05)
    assert_array_equal(learned(solver), before)


@pytest.mark.parametrize(("field", "interval"), [("net", 0), ("train_net", 0), ("train_net", 5)])
def test_no_batches_and_no_test_net_is_no_test(command, tmp_path, field, interval):
    write_job(settings=f"test_iter: 0 test_interval: {interval}")
    path = tmp_path / "solver.prototxt"
    path.write_text(path.read_text().replace("net:", f"{field}:"))
    assert "Testing" not in command.train()


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ('"plateau" gamma: 0.1', "plateau_winsize"),
        ('"plateau" gamma: 0.1 plateau_winsize: [5, 0]', "plateau_winsize is 0"),
        ('"multifixed" stagelr: [1, 2] stageiter: 5', "2 stagelr for 1 stageiter"),
        ('"multifixed" stagelr: nan stageiter: 5', "stagelr is nan"),
        ('"fixed" min_lr: -1', "min_lr"),
        ('"fixed" eval_type: "detect"', "classification, detection"),
        ('"fixed" ap_version: "11Point"', 'did you mean "11point"'),
    ],
)
def test_refusals(text, naming):
    write_job(policy=f"lr_policy: {text}")
    with pytest.raises(SolverError, match=naming):
        get_solver("solver.prototxt")


def test_published_solvers_are_accepted(shared):
    owners = "facebookarchive", "sanghoon", "Xilinx", "gklz1982", "NVIDIA"
    paths = [p for owner in owners for p in shared.glob(f"census/{owner}+*/**/*solver*.prototxt")]
    paths.append(shared / "corpus/chuanqi305+MobileNet-SSD/solver_train.prototxt")
    assert len(paths) >= 9
    for path in paths:
        settings.check(read_settings(path), str(path))
