import json
from pathlib import Path

import pytest

from minicaffe.cli import main

INPUT = 'input: "data" input_shape { dim: 2 dim: 4 dim: 6 dim: 6 }'
LMDB = """layer { name: "db" type: "Data" top: "data" top: "label" include { phase: TRAIN }
                  data_param { source: "lost" backend: LMDB batch_size: 8 } }"""
BODY = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 6 kernel_size: 3 group: 2 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "a" type: "InnerProduct" bottom: "conv" top: "a" param { name: "w" }
        inner_product_param { num_output: 5 bias_term: false } }
layer { name: "b" type: "InnerProduct" bottom: "conv" top: "b" param { name: "w" }
        inner_product_param { num_output: 5 bias_term: false } }
"""
LOSS = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "a" bottom: "label" top: "loss" }'
PARAMETERS = 6 * 2 * 9 + 6 + 96 * 5


@pytest.fixture
def summary(tmp_path, capsys):
    def run(text, *flags, status=0):
        (tmp_path / "net.prototxt").write_text(text)
        assert main(["summary", str(tmp_path / "net.prototxt"), *flags]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in flags else out

    return run


def test_figures(summary):
    report = summary(INPUT + BODY, "--json")
    assert [row["name"] for row in report["layers"]] == ["input", "conv", "relu", "a", "b"]
    assert report["layers"][1]["tops"] == {"conv": [2, 6, 4, 4]}
    assert report["total"] == {
        "parameters": PARAMETERS,
        "flops": 2 * (192 * 18 + 2 * 10 * 96),
        "memory": 4 * (PARAMETERS + 288 + 192 + 10 + 10),
        "guessed": False,
        "complete": True,
    }
    lines = [line.split() for line in summary(INPUT + BODY).splitlines()]
    assert ["conv", "Convolution", "2x6x4x4", "114", "6.91", "k", "1.22", "kB"] in lines
    assert ["b", "InnerProduct", "2x5", "shared", "1.92", "k", "40", "B"] in lines


def test_missing_data_is_unknown_until_a_flag_or_a_deploy_file_tells(summary, tmp_path):
    train = LMDB + BODY + LOSS
    assert not summary(train, "--json")["total"]["complete"]
    assert "--shape" in summary(train)
    for shape in ("data=8,4,6,6", "8x4x6x6", "data=(8, 4, 6, 6)"):
        total = summary(train, "--json", "--shape", shape)["total"]
        assert (total["parameters"], total["complete"], total["guessed"]) == (PARAMETERS, 1, 0)
    (tmp_path / "deploy.prototxt").write_text(INPUT + BODY)
    report = summary(train, "--json")
    assert report["layers"][0]["tops"] == {"data": [8, 4, 6, 6], "label": [8]}
    assert report["total"]["guessed"] and "deploy.prototxt" in report["doubts"]["data"]


def test_python_layers_are_not_imported(summary, tmp_path, monkeypatch):
    (tmp_path / "loud.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    net = """layer { name: "py" type: "Python" top: "data"
                     python_param { module: "loud" layer: "A" } }"""
    assert "Python layers are not run" in summary(net + BODY)
    assert summary(net + BODY, "--json", "--shape", "1,4,6,6")["total"]["parameters"] == PARAMETERS


def test_a_python_layers_regions_are_guessed_from_their_reader(summary):
    head = """
    layer { name: "py" type: "Python" bottom: "data" top: "boxes" }
    layer { name: "pool" type: "ROIPooling" bottom: "data" bottom: "boxes" top: "pool"
            roi_pooling_param { pooled_h: 2 pooled_w: 2 } }"""
    assert "~1x4x2x2" in summary(INPUT + head)
    assert " 300x4x2x2" in summary(INPUT + head, "--shape", "boxes=300,5")


def test_faults_are_named(summary):
    assert 'did you mean "data"' in summary(INPUT + BODY, "--shape", "dta=1,2", status=1)
    assert 'layer "conv"' in summary(INPUT + BODY, "--shape", "1,3,6,6", status=1)
    assert "like data=1,3,224,224" in summary(INPUT + BODY, "--shape", "1,-3", status=2)


def test_a_solver_stands_for_its_net(capsys):
    solver = Path(__file__).parents[2] / "models/fc8voc_solver.prototxt"
    assert main(["summary", str(solver), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["total"]["parameters"] == 4096 * 20 + 20
