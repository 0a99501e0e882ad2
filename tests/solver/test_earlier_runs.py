"""A run never loses an earlier run's snapshots."""

import os
from pathlib import Path

import numpy as np
import pytest

from minicaffe.solver import get_solver, snapshots
from tests.solver.support import learned, weights, write_job

OTHER = ("--set", "base_lr=0.01")


def snapshots_in(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).glob("run_iter_*")}


def no_links(source, target):
    raise PermissionError


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("suffix", ["", ".h5"])
def test_they_are_moved_aside_and_still_resume(command, monkeypatch, suffix, links):
    write_job(settings=f"snapshot: 7 momentum: 0.9 {'snapshot_format: HDF5' * bool(suffix)}")
    if not links:
        monkeypatch.setattr(os, "link", no_links)
    runs = []
    for rate in (0.05, 0.02, 0.01):
        command.train("--set", f"base_lr={rate}")
        runs.append(snapshots_in())
    assert "run_earlier_2" in command.out and "run_earlier_2" in command.err
    assert [snapshots_in(f"run_earlier_{n}") for n in (1, 2)] == runs[:2]
    assert runs[0].keys() == runs[2].keys() and not list(Path().glob(".*"))
    command.train("-snapshot", f"run_earlier_1/run_iter_7.solverstate{suffix}")
    final = f"run_iter_20.caffemodel{suffix}"
    assert np.array_equal(weights(final), weights(f"run_earlier_1/{final}"))


@pytest.mark.parametrize("given", ["run_iter_20.caffemodel", "link.caffemodel"])
def test_the_weights_to_start_from_are_kept(command, given):
    write_job()
    command.train()
    os.remove("run_iter_20.solverstate")
    Path("link.caffemodel").symlink_to("run_iter_20.caffemodel")
    before = snapshots_in()
    command.train("-weights", given)
    assert snapshots_in("run_earlier_1") == before


def test_a_resumed_run_moves_only_what_comes_out_differently(command):
    write_job(settings="snapshot: 7")
    command.train()
    before = snapshots_in()
    assert "earlier" not in command.train("-snapshot", "run_iter_7.solverstate")
    assert snapshots_in() == before
    command.train("-snapshot", "run_iter_7.solverstate", *OTHER)
    moved = snapshots_in("run_earlier_1")
    assert moved == {name: data for name, data in before.items() if "_7." not in name}


def test_a_run_replaces_its_own_snapshot_until_it_is_restored():
    write_job(settings="snapshot: 7")
    solver = get_solver("solver.prototxt")
    solver.step(14)
    solver.net.params["fc"][1].data[...] = 5
    solver.snapshot()
    assert np.array_equal(weights("run_iter_14.caffemodel"), learned(solver))
    assert not list(Path().glob("*earlier*"))
    solver.restore("run_iter_7.solverstate")
    solver.step(7)
    assert weights("run_earlier_1/run_iter_14.caffemodel")[-1] == 5


class Killed(BaseException):
    pass


@pytest.mark.parametrize("moment", range(4))
def test_a_kill_between_any_two_steps_loses_nothing(command, monkeypatch, moment):
    write_job()
    command.train()
    finals, steps = [weights("run_iter_20.caffemodel")], []

    def dying(function):
        def step(*arguments):
            if len(steps) == moment:
                raise Killed
            steps.append(function(*arguments))

        return step

    solver = get_solver("solver.prototxt")
    solver.param.base_lr = 0.5
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, "link", dying(os.link))
        patch.setattr(snapshots, "_settle", dying(snapshots._settle))
        solver.solve()
    if moment == 3:  # The new state is in place, and its weights are still hidden.
        finals.append(learned(solver))
    command.train(*OTHER)
    resumed = []
    for state in Path().glob("run_earlier_*/*.solverstate"):
        solver.restore(state)
        resumed.append(learned(solver).tobytes())
    assert set(resumed) == {final.tobytes() for final in finals}
