"""The small inputs behind public bug reports, each with its right answer or its right refusal."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import minicaffe
from minicaffe.cli import main
from minicaffe.errors import MinicaffeError

FOLDER = Path(os.environ.get("MINICAFFE_TEST_DATA", "unset"), "cases").absolute()
NAMES = sorted(path.parent.name for path in FOLDER.glob("*/net.prototxt"))
REFUSALS = {
    "duplicate-layer-names": ['"fc"', "shar", "by name"],
    "hinge-nan-reads-as-zero": ['"loss"', '"score"', "not finite"],
    "hinge-negative-label": ['"loss"', "-1", "position 1", "0..1"],
    "image-list-missing-file": ["list.txt", "line 2", "gone.png"],
    "lmdb-missing": ['"feed"', "absent_lmdb", "does not exist"],
    "resume-from-caffemodel": ["weights.caffemodel", "solver state", "-weights"],
    "snapshot-dir-missing": ["absent"],
    "softmax-multi-hot-labels": ['"loss"', "2x5", "2 class indices", "SigmoidCrossEntropyLoss"],
    "weights-name-mismatch": ['"fc_v2"', '"fc"'],
}


def fill(net):
    if os.path.exists("weights.caffemodel"):
        net.copy_from("weights.caffemodel")
    for name, values in np.load("inputs.npz").items() if os.path.exists("inputs.npz") else ():
        net.blobs[name].data[...] = values
    return net


def check(file, actual):
    for name, expected in np.load(file).items():
        assert actual(name).shape == expected.shape, name
        np.testing.assert_allclose(actual(name), expected, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.fixture(autouse=True)
def inside(name, tmp_path, monkeypatch):
    for path in (FOLDER / name).iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in REFUSALS])
def test_right_answer(name):
    net = fill(minicaffe.Net("net.prototxt", minicaffe.TEST))
    outputs = net.forward()
    assert set(outputs) == set(np.load("expected.npz"))
    check("expected.npz", outputs.get)
    if os.path.exists("expected_diffs.npz"):
        net.backward()
        check("expected_diffs.npz", lambda blob: net.blobs[blob].diff)
    if os.path.exists("expected_params.npz"):
        solver = minicaffe.get_solver("solver.prototxt")
        params = fill(solver.net).params
        solver.step(3)
        check("expected_params.npz", lambda key: params[key[:-2]][int(key[-1])].data)


@pytest.mark.parametrize("name", [name for name in NAMES if name in REFUSALS])
def test_right_refusal(name, capsys):
    if os.path.exists("args.txt"):
        status = main(Path("args.txt").read_text().split())
        if name == "snapshot-dir-missing" and status == 0:  # Making the folder is as good.
            assert Path("absent/run_iter_5.caffemodel").exists()
            return
        assert status == 1
        message = capsys.readouterr().err
    else:
        try:
            outputs = fill(minicaffe.Net("net.prototxt", minicaffe.TEST)).forward()
        except MinicaffeError as error:
            message = str(error)
        else:
            assert name == "hinge-nan-reads-as-zero" and np.isnan(outputs["loss"])
            return
    assert [part for part in REFUSALS[name] if part not in message] == [], message
