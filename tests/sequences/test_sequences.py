"""Random sequences of actions give the same numbers with and without optimisation, and in Caffe."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import minicaffe.pycaffe as caffe
from minicaffe.program.program import Program
from tests.data import samples
from tests.sequences.play import Sequence

SEEDS = int(os.environ.get("MINICAFFE_TEST_SEQUENCES", 64))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, images = tmp_path_factory.mktemp("data"), samples.pixels(10)
    samples.write_windows(folder, images)
    samples.write_database(folder / "lmdb", images)
    rows = np.random.RandomState(0).randn(10, 3, 8, 8).astype("f4")
    samples.write_h5(folder / "rows.h5", data=rows, label=np.arange(10, dtype="f4"))
    (folder / "rows.txt").write_text("rows.h5\n")
    return folder


@pytest.fixture
def play(data, tmp_path, monkeypatch):
    monkeypatch.chdir(data)
    monkeypatch.setitem(sys.modules, "caffe", caffe)

    def play(seed, **options):
        sequence = Sequence(caffe, seed, tmp_path.as_posix(), **options)
        sequence.play()
        return sequence

    return play


def assert_agrees(sequence, expected, tolerance):
    for (action, name, found), (_, _, values) in zip(sequence.seen, expected, strict=True):
        # A bias before a BatchNorm has a gradient of pure rounding, whose size means nothing.
        error, size = np.abs(found - values).max(), max(np.abs(values).max(), 0.1)
        assert error <= tolerance * size, "\n".join([sequence.text, *sequence.done[:action], name])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_optimisation_and_looking_are_invisible(seed, play, monkeypatch):
    programs, run = [], Program.run
    monkeypatch.setattr(
        Program, "run", lambda self, **how: programs.append(self) or run(self, **how)
    )
    plain = play(seed, fused=False)
    assert len(plain.done) >= 10 and not programs
    optimised = play(seed)
    assert max(program.runs for program in programs) > 5
    assert_agrees(optimised, plain.seen, 1e-4)
    assert_agrees(play(seed, curious=True), optimised.seen, 0)


def test_the_sequences_meet_every_optimisation(play, monkeypatch):
    ops, build = [], Program.__init__
    monkeypatch.setattr(
        Program, "__init__", lambda *given: (ops.extend(given[1]), build(*given))[1]
    )
    for seed in range(8):
        play(seed)
    assert any(op.name == "convolve" and op.settings[-1] for op in ops)
    assert any(op.name == "map" and "chained" in op.settings[0].__qualname__ for op in ops)
    assert any(op.name == "convolve_weight_grad" and op.outputs for op in ops)
    assert any(view.storage.is_input for op in ops for view in op.reads())


def test_real_caffe_agrees(real_caffe, data, play, tmp_path, request):
    environment = {
        **os.environ,
        "PYTHONPATH": str(request.config.rootpath),
        "GLOG_minloglevel": "2",
    }
    command = [real_caffe, "-B", "-m", "tests.sequences.play", str(SEEDS), tmp_path]
    subprocess.run(command, cwd=data, env=environment, check=True)
    for seed in range(SEEDS):
        expected = pickle.loads((tmp_path / f"{seed}.pickle").read_bytes())
        assert_agrees(play(seed), expected, 1e-3)
