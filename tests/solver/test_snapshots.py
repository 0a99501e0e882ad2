"""Snapshots, exact resume, signals and kills."""

import os
import random
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from minicaffe.errors import FileError, SolverError, WeightsError
from minicaffe.schema import read_state, read_weights, write_state
from minicaffe.solver import get_solver, snapshots
from tests.solver.parity import TYPES
from tests.solver.support import (
    NET,
    RANDOM_NET,
    context,
    learned,
    on_each_provider,
    read_until,
    start,
    weights,
    write_job,
)

KILLS = int(os.environ.get("MINICAFFE_KILLS", "2"))
STATE = "run_iter_7.solverstate"
# The test net's Dropout draws from the stream that training uses.
BUSY = RANDOM_NET.replace('type: "Dropout"', 'type: "Dropout" phase: TRAIN')
SETTINGS = "snapshot: 7 average_loss: 30 iter_size: 2 test_iter: 2 test_interval: 7"


def solved(resume=None, ops="cpu"):
    solver = get_solver("solver.prototxt", context=context(ops))
    solver.solve(resume)
    return solver


def outcome(solver):
    tested = [net.loss() for net in solver.test_nets]
    return learned(solver).tobytes(), solver.smoothed_loss, tested


@on_each_provider
@pytest.mark.parametrize("kind", TYPES)
def test_resume_is_exact(kind, ops):
    policy = 'lr_policy: "multistep" gamma: 0.5 stepvalue: [3, 3, 12]'
    write_job(BUSY, f'type: "{kind}" {TYPES[kind]} {SETTINGS}', policy)
    assert outcome(solved(None, ops)) == outcome(solved(STATE, ops))


def test_resume_is_exact_from_hdf5_and_without_a_seed():
    write_job(BUSY, f"momentum: 0.9 {SETTINGS} snapshot_format: HDF5")
    path = Path("solver.prototxt")
    path.write_text(path.read_text().replace("random_seed: 7", ""))
    assert outcome(solved()) == outcome(solved(f"{STATE}.h5"))


def test_a_stop_in_the_middle_of_a_test_resumes_exactly():
    write_job(BUSY, f"{SETTINGS} snapshot_after_train: false".replace("snapshot: 7", ""))
    unbroken, solver = outcome(solved()), get_solver("solver.prototxt")
    solver.test_nets[0].after_forward(lambda _: setattr(solver, "stop_requested", solver.iter == 7))
    solver.solve()
    assert solver.iter == 7
    assert outcome(solved(STATE)) == unbroken


def test_a_copied_pair_uses_its_own_weights_and_may_be_renamed():
    write_job(settings="snapshot: 7")
    unbroken = outcome(solved())
    os.mkdir("kept")
    for suffix in ("caffemodel", "solverstate"):
        shutil.copy(f"run_iter_7.{suffix}", f"kept/best.{suffix}")
    shutil.copy("run_iter_14.caffemodel", "run_iter_7.caffemodel")
    assert outcome(solved("kept/best.solverstate")) == unbroken
    with pytest.raises(SolverError, match="not the file that was saved with it"):
        solved(STATE)
    os.remove("run_iter_7.caffemodel")
    with pytest.raises(FileError, match="missing"):
        solved(STATE)


@pytest.mark.parametrize(
    ("old", "new"),
    [("SoftmaxWithLoss", "HingeLoss"), ('name: "fc"', 'name: "fc2"'), (": 3", ": 4")],
)
def test_another_nets_state_is_refused(old, new):
    write_job(settings="snapshot: 7")
    solved()
    write_job(NET.replace(old, new))
    with pytest.raises(SolverError, match="another net"):
        solved(STATE)


def test_a_state_without_extras_is_checked_as_far_as_it_can_be():
    write_job(settings="snapshot: 7")
    solved()
    state = read_state(STATE)
    state.extras.clear()
    write_state(STATE, state)
    assert solved(STATE).iter == 20
    for kind, naming in (("Adam", "2 history blobs"), ("RMSProp", "negative")):
        write_job(settings=f'type: "{kind}"')
        with pytest.raises(SolverError, match=naming):
            solved(STATE)
    write_job(NET + 'layer { name: "more" type: "Bias" bottom: "fc" top: "more" }')
    state.history.append(np.zeros(3, np.float32))
    write_state(STATE, state)
    with pytest.raises(WeightsError, match='"more"'):
        solved(STATE)


def test_a_full_disk_between_the_two_files_keeps_the_older_pair(monkeypatch):
    write_job(settings="snapshot: 7")
    solved()
    before = {path: path.read_bytes() for path in Path().iterdir()}

    def fail(path, state):
        raise FileError("No space left on device")

    monkeypatch.setattr(snapshots, "write_state", fail)
    solver = get_solver("solver.prototxt")
    solver.param.base_lr = 0.5
    with pytest.raises(FileError, match="No space"):
        solver.solve()
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("prefix", "expected"), [("", "solver"), ("new/", "new/solver"), ("a/b/c", "a/b/c")]
)
def test_snapshot_names(command, prefix, expected):
    write_job(settings="snapshot_diff: true")
    command.train("--set", f"snapshot_prefix={prefix}")
    layers = read_weights(f"{expected}_iter_20.caffemodel")
    assert all(blob.diff.any() for layer in layers for blob in layer.blobs)


@pytest.mark.parametrize("prefix", ["data.h5/run", "x" * 300])
def test_an_unusable_prefix_is_found_before_the_first_step(command, prefix):
    write_job(settings="display: 1")
    command.refuses("train", "solver.prototxt", "--set", f"snapshot_prefix={prefix}", naming=[])
    assert "Iteration" not in command.err


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("name", "flags", "saved"),
    [
        ("SIGHUP", [], [5, 20]),
        ("SIGHUP", ["-sighup_effect", "stop"], [5]),
        ("SIGINT", ["-sigint_effect=snapshot"], [5, 20]),
        ("SIGINT", ["--sigint_effect", "none"], [20]),
    ],
)
def test_signal_effects(command, monkeypatch, name, flags, saved):
    from minicaffe.solver import Solver

    write_job()
    number, iterate = getattr(signal, name), Solver._planned_iteration

    def interrupted(solver):
        if solver.iter == 4:
            signal.raise_signal(number)
        return iterate(solver)

    monkeypatch.setattr(Solver, "_planned_iteration", interrupted)
    before = signal.getsignal(number)
    command.train(*flags)
    assert sorted(read_state(path).iter for path in Path().glob("*.solverstate")) == saved
    assert signal.getsignal(number) == before


@pytest.mark.parametrize("trial", range(KILLS))
def test_a_run_killed_at_any_moment_resumes_to_the_same_weights(command, trial):
    """MINICAFFE_KILLS=200 runs more. Odd trials write over an older run's snapshots."""
    write_job(BUSY, "momentum: 0.9 snapshot: 3 test_iter: 1 test_interval: 5")
    finals = []
    for flags in ([], ["--set", "base_lr=0.01"]):
        command.train("--set", "max_iter=90", *flags)
        finals.append((flags, weights("run_iter_90.caffemodel")))
    if trial % 2 == 0:
        for path in Path().glob("run_iter_*"):
            path.unlink()
    older = {path: path.read_bytes() for path in Path().glob("*.solverstate")}
    chance = random.Random(trial)
    with start("train", "solver.prototxt", "--set", "max_iter=90") as process:
        read_until(process, f"run_iter_{3 * chance.randint(2, 25)}.caffemodel")
        time.sleep(chance.uniform(0, 0.01))
        process.kill()
    for path in Path().glob("*.caffemodel"):
        assert weights(path).size == 21
    states = sorted(Path().glob("*.solverstate"), key=lambda path: read_state(path).iter)
    newer = [path for path in states if path.read_bytes() != older.get(path)]
    # The newest pair of the killed run, and the older run's pair that it was about to replace.
    following = states[len(newer) : len(newer) + 1]
    for path, (flags, final) in zip([newer[-1], *following], finals, strict=False):
        quiet = ["--set", "snapshot=0", "--set", "snapshot_prefix=resumed"]
        command.train("-snapshot", path, "--set", "max_iter=90", *quiet, *flags)
        assert np.array_equal(weights("resumed_iter_90.caffemodel"), final)
