"""MultiBoxLoss and the YOLO layers against recordings of the SSD fork and the YOLO fork."""

import os
from pathlib import Path

import pytest

import minicaffe
from tests.test_cases import check, fill

FOLDER = Path(os.environ.get("MINICAFFE_TEST_DATA", "unset"), "detection-cases").absolute()
PATTERNS = ("multibox-*", "yolo*", "region-loss", "reorg")
NAMES = sorted(path.name for pattern in PATTERNS for path in FOLDER.glob(pattern))


@pytest.mark.parametrize("name", NAMES)
def test_recording(name, monkeypatch):
    monkeypatch.chdir(FOLDER / name)
    net = fill(minicaffe.Net("net.prototxt", minicaffe.TEST))
    check("expected.npz", net.forward().get)
    if os.path.exists("expected_diffs.npz"):
        net.backward()
        check("expected_diffs.npz", lambda blob: net.blobs[blob].diff)
    if os.path.exists("expected_params.npz"):
        solver = minicaffe.get_solver("solver.prototxt")
        params = fill(solver.net).params
        solver.step(3)
        check("expected_params.npz", lambda key: params[key[:-2]][int(key[-1])].data)
