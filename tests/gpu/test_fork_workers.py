"""A detector and a segmenter in two processes, on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import synthetic_boxes
from tests.gpu.test_workers import TORCHRUN
from tests.solver import test_detector, test_segmenter

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's loopback interface")


def ssd():
    for phase in ("TRAIN", "TEST"):
        synthetic_boxes.write(Path(phase), 21, test_detector.SIDE, seed=0)
    return test_detector.NET, test_detector.SOLVER % (6, 3)


def unet():
    test_segmenter.write_shapes("train", 11, seed=0)
    test_segmenter.write_shapes("held-out", 1, seed=1)
    return test_segmenter.NET, test_segmenter.SOLVER.format(iterations=6, snapshot=3, more="")


@pytest.mark.parametrize("job", [ssd, unet])
def test_two_workers_resume_exactly(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = job.__name__
    for path, text in zip((f"{name}.prototxt", "solver.prototxt"), job(), strict=True):
        Path(path).write_text(text)

    def train(*flags):
        command = [sys.executable, "-m", *TORCHRUN, "minicaffe", "train", "solver.prototxt", *flags]
        subprocess.run(command, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, check=True)
        weights = (path := Path(f"{name}_iter_6.caffemodel")).read_bytes()
        path.unlink()
        return weights

    whole = train()
    assert whole != Path(f"{name}_iter_3.caffemodel").read_bytes()
    assert train("-snapshot", f"{name}_iter_3.solverstate") == whole
