"""How `predict` reads a row of outputs, and the commands that take a run's folder."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import minicaffe
from minicaffe.cli import main
from minicaffe.data.resize import resize
from tests.export import nets

ROW = np.array([[0.5, -1, 3, 0.25, 2, -4]], np.float32)
HEAD = """layer {{ type: "Input" top: ["x", "label"] input_param {{ shape {{ dim: [1, 6] }} }} }}
layer {{ name: "y" type: "InnerProduct" bottom: "x" top: "y" {}
         inner_product_param {{ num_output: 6 }} }}"""
INPUT = """layer { name: "data" type: "Input" top: "data"
    input_param { shape { dim: [1, 3, 10, 10] } }
    transform_param { mean_value: [1, 2, 3] scale: 0.01 crop_size: 10 }
    image_data_param { new_height: 12 new_width: 12 } }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def head(loss="", marker=""):
    """A net whose output is its input."""
    net = minicaffe.Net(HEAD.format(""))
    net.params["y"][0].data = np.eye(6)
    net.save("w.caffemodel")
    judge = f'layer {{ type: "{loss}" bottom: ["y", "label"] top: "loss" }}' * bool(loss)
    return HEAD.format(marker) + judge


@pytest.mark.parametrize(
    ("loss", "marker", "options", "kind", "order", "scores"),
    [
        ("", "", {}, "values", [2, 4, 0, 3, 1], ROW),
        ("", "", {"top": 2}, "classes", [2, 4], ROW),
        ("", "", {"labels": list("abcdef")}, "classes", [2, 4, 0, 3, 1], ROW),
        ("", "threshold_param { threshold: 0.3 }", {}, "labels", [2, 4, 0], ROW),
        ("EuclideanLoss", "", {"labels": list("abcdef")}, "values", [], ROW),
        ("HingeLoss", "", {}, "classes", [2, 4, 0, 3, 1], ROW),
        ("HingeLossMultiLabel", "", {}, "labels", [2, 4, 0, 3], ROW),
        ("SoftmaxWithLoss", "", {}, "classes", [2, 4, 0, 3, 1], np.exp(ROW) / np.exp(ROW).sum()),
        ("SoftmaxWithLoss", "", {"kind": "values"}, "values", [], ROW),
        ("SigmoidCrossEntropyLoss", "", {}, "labels", [2, 4, 0, 3], 1 / (1 + np.exp(-ROW))),
    ],
)
def test_a_row_is_read_as_the_net_tells(loss, marker, options, kind, order, scores, caplog):
    [found] = minicaffe.predict(head(loss, marker), ROW, weights="w.caffemodel", **options)
    assert (found.kind, [result.index for result in found.results]) == (kind, order)
    np.testing.assert_allclose([r.score for r in found.results], scores[0, order], rtol=1e-5)
    assert [value.score for value in found.values] == ROW[0].tolist() * (kind == "values")
    assert "ignored" not in caplog.text


def test_values_are_printed_in_order(capsys):
    Path("net.prototxt").write_text(head("EuclideanLoss"))
    np.save("x.npy", ROW)
    words = ["predict", "net.prototxt", "-weights", "w.caffemodel", "x.npy"]
    assert main(words) == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    assert [float(line.split()[-1]) for line in lines] == ROW[0].tolist()
    assert main([*words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["values"] == ROW[0].tolist()


@pytest.fixture
def prob():
    """Write a run's folder and a picture, and return what the net makes of it."""
    os.mkdir("run")
    net = nets.build((1, 3, 10, 10), nets.CLASSIFIER)
    net.save("run/best.caffemodel")
    Path("run/deploy.prototxt").write_text(INPUT + nets.CLASSIFIER)
    Path("run/labels.txt").write_text("\n".join("abcdefghij"))
    pixels = np.random.default_rng(0).integers(0, 256, (15, 20, 3), np.uint8)
    Image.fromarray(pixels[..., ::-1]).save("a.png")
    x = (resize(pixels, 12, 12)[1:11, 1:11] - [1, 2, 3]) * 0.01
    return net.forward(data=x.transpose(2, 0, 1)[None])["prob"]


def test_a_folder_brings_its_weights_names_and_preprocessing(prob):
    np.testing.assert_allclose(
        minicaffe.extract("run", "a.png", blobs="prob").blobs["prob"], prob, atol=1e-6
    )
    best = minicaffe.predict("run", "a.png")[0].results[0]
    assert (best.label, best.score) == (
        "abcdefghij"[prob.argmax()],
        pytest.approx(prob.max(), abs=1e-6),
    )
    assert minicaffe.predict("run", "a.png", blob="fc7", top=1)[0].results[0].label.isdigit()


@pytest.mark.parametrize(
    "words",
    ["predict a.png", "extract a.png --blobs fc7 -o f.h5", "summary", "draw -o a.dot", "time"],
)
def test_commands_take_a_folder_without_a_warning(prob, words, capsys):
    command, *rest = words.split()
    assert main([command, "run", *rest]) == 0
    assert "ignored" not in capsys.readouterr().err


def test_a_net_that_is_fed_by_hand_still_warns(prob, caplog):
    minicaffe.Net("run/deploy.prototxt")
    assert "transform_param does not apply to Input" in caplog.text


def test_export_says_what_the_caller_must_do(prob, capsys):
    onnx = pytest.importorskip("onnx")
    assert main(["export", "run"]) == 0
    said = capsys.readouterr()
    assert "resize to 12 x 12, then subtract [1.0, 2.0, 3.0], then crop the central" in said.out
    assert "ignored" not in said.err
    assert {e.key: json.loads(e.value) for e in onnx.load("run/best.onnx").metadata_props} == {
        "preprocessing": {
            "data": {"resize": [12, 12], "mean": [1, 2, 3], "crop": 10, "scale": 0.01}
        },
        "class_names": list("abcdefghij"),
    }
    for words, advice in [("run", "--overwrite"), ("run/deploy.prototxt", "-o model.onnx")]:
        assert main(["export", words]) == 1
        assert advice in capsys.readouterr().err


def test_summary_measures_weights(prob):
    weights = minicaffe.Net(INPUT + nets.CLASSIFIER, weights="run/best.caffemodel").params["conv1"]
    data, conv, *_ = minicaffe.summary("run", weights="run/best.caffemodel").layers
    assert data.weights_rms is None
    assert conv.weights_rms == pytest.approx([np.sqrt((b.data**2).mean()) for b in weights])
