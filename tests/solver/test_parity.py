"""Training gives real Caffe's numbers, and each side resumes from the other's snapshots."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from minicaffe.compare.measure import TOLERANCE, measure
from minicaffe.compare.runners import MinicaffeRunner, Name
from tests.solver import parity
from tests.solver.support import arrays, on_each_provider, provider, weights, write_job


def assert_close(ours, theirs):
    assert measure(Name("param", ""), ours, theirs).relative <= TOLERANCE


def check(name, results, ops="cpu"):
    losses, learned = parity.essence(MinicaffeRunner(provider(ops)).results(parity.CASES[name][0]))
    theirs = results[parity.key(name)]
    assert_close(losses, theirs[: parity.STEPS])
    assert_close(learned, theirs[parity.STEPS :])


@on_each_provider
@pytest.mark.parametrize("name", parity.CASES)
def test_matches_the_recording(name, ops):
    with np.load(parity.RECORDING) as recording:
        check(name, recording, ops)


def test_matches_real_caffe(real_caffe):
    results = parity.run_in_caffe(real_caffe)
    for name in parity.CASES:
        check(name, results)


def caffe_train(real_caffe, *flags):
    words = [real_caffe.with_name("caffe"), "train", "-solver", "solver.prototxt", *flags]
    return subprocess.run(words, check=True, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("settings", "suffix"),
    [("momentum: 0.9", ""), ('type: "Adam" momentum: 0.9 snapshot_format: HDF5', ".h5")],
)
def test_each_side_resumes_from_the_other(real_caffe, command, settings, suffix):
    # Caffe saves no data position, so the snapshot falls at the end of an epoch.
    policy = 'lr_policy: "multistep" gamma: 0.5 stepvalue: 5 stepvalue: 15'
    write_job(settings=f"{settings} snapshot: 10 solver_mode: CPU", policy=policy, **arrays(40))
    state, final = f"run_iter_10.solverstate{suffix}", Path(f"run_iter_20.caffemodel{suffix}")
    caffe_train(real_caffe)
    unbroken = weights(final)
    final.unlink()
    assert "no data position" in command.train("-snapshot", state)
    assert_close(weights(final), unbroken)
    command.train()
    final.unlink()
    caffe_train(real_caffe, "-snapshot", state)
    assert_close(weights(final), unbroken)


def test_the_log_has_caffes_lines_and_numbers(real_caffe, command):
    write_job(settings="display: 5 average_loss: 3 test_iter: 2 test_interval: 10 solver_mode: CPU")

    def words(log):
        lines = [line.partition("] ")[2] for line in log[log.index("] Solving") :].splitlines()]
        lines = [line.split("), loss")[-1] if "iter/s" in line else line for line in lines]
        return " ".join(lines).partition("Optimization Done")[0].replace("(", " ").split()

    theirs = words(caffe_train(real_caffe))
    for path in Path().glob("run_iter_*"):
        path.unlink()
    command.train()
    log, added = re.subn(r".*Test net output #1: accuracy = .*\n", "", command.err)
    assert added == 3  # The net has no Accuracy layer.
    ours = words(log)
    assert len(ours) == len(theirs) > 100
    for a, b in zip(ours, theirs, strict=True):
        assert a == b or float(a) == pytest.approx(float(b), rel=TOLERANCE)
