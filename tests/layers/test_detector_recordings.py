"""MultiBoxLoss and the YOLO layers against recordings of the SSD fork and the YOLO fork."""

import os
from pathlib import Path

import numpy as np
import pytest

import minicaffe

FOLDER = Path(os.environ.get("MINICAFFE_TEST_DATA", "unset"), "detection-cases").absolute()
PATTERNS = ("multibox-*", "yolo*", "region-loss", "reorg")
NAMES = sorted(path.name for pattern in PATTERNS for path in FOLDER.glob(pattern))


def fill(net):
    if os.path.exists("weights.caffemodel"):
        net.copy_from("weights.caffemodel")
    for name, values in np.load("inputs.npz").items():
        net.blobs[name].data[...] = values
    return net


def check(file, actual):
    for name, expected in np.load(file).items():
        assert actual(name).shape == expected.shape, name
        np.testing.assert_allclose(actual(name), expected, rtol=1e-5, atol=1e-6, err_msg=name)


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
