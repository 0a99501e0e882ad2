import json
from pathlib import Path

import pytest

import minicaffe
from minicaffe.cli import main
from minicaffe.compare.jobs import make_job, read_model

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


def test_missing_data_is_unknown_until_a_flag_or_the_layer_tells(summary, tmp_path):
    train = LMDB + BODY + LOSS
    assert not summary(train, "--json")["total"]["complete"]
    assert "--shape" in summary(train)
    for shape in ("data=8,4,6,6", "8x4x6x6", "data=(8, 4, 6, 6)", "[8 4×6,6]"):
        total = summary(train, "--json", "--shape", shape)["total"]
        assert (total["parameters"], total["complete"], total["guessed"]) == (PARAMETERS, 1, 0)
    (tmp_path / "deploy.prototxt").write_text(INPUT + BODY)
    assert not summary(train, "--json")["total"]["complete"]  # Other files play no part.
    cropped = train.replace("data_param", "transform_param { crop_size: 6 } data_param")
    report = summary(cropped.replace("group: 2", ""), "--json")
    assert report["layers"][0]["tops"] == {"data": [8, 3, 6, 6], "label": [8]}
    assert report["total"]["guessed"] and report["doubts"]["data"] == "the data is missing"


def test_python_layers_are_not_imported(summary, tmp_path, monkeypatch):
    (tmp_path / "loud.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    net = """layer { name: "py" type: "Python" top: "data"
                     python_param { module: "loud" layer: "A" } }"""
    assert "Python layers are not run" in summary(net + BODY)
    assert summary(net + BODY, "--json", "--shape", "1,4,6,6")["total"]["parameters"] == PARAMETERS


def test_a_python_layers_regions_are_unknown_until_a_flag_tells(summary):
    head = """
    layer { name: "py" type: "Python" bottom: "data" top: "boxes" }
    layer { name: "pool" type: "ROIPooling" bottom: "data" bottom: "boxes" top: "pool"
            roi_pooling_param { pooled_h: 2 pooled_w: 2 } }"""
    assert summary(INPUT + head, "--json")["layers"][-1]["tops"] == {"pool": None}
    assert " 300x4x2x2" in summary(INPUT + head, "--shape", "boxes=300,5")


def test_faults_are_named(summary):
    assert 'did you mean "data"' in summary(INPUT + BODY, "--shape", "dta=1,2", status=1)
    assert 'layer "conv"' in summary(INPUT + BODY, "--shape", "1,3,6,6", status=1)
    assert "like data=1,3,224,224" in summary(INPUT + BODY, "--shape", "1,-3", status=2)


def test_a_solver_stands_for_its_net(capsys):
    solver = Path(__file__).parents[2] / "models/fc8voc_solver.prototxt"
    assert main(["summary", str(solver), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["total"]["parameters"] == 4096 * 20 + 20


STAGED = """
input: "data" input_shape { dim: 1 dim: 4 }
layer { name: "small" type: "InnerProduct" bottom: "data" top: "y" exclude { stage: "big" }
        inner_product_param { num_output: 2 bias_term: false } }
layer { name: "big" type: "InnerProduct" bottom: "data" top: "y" include { stage: "big" }
        inner_product_param { num_output: 200 bias_term: false } }
layer { name: "deep" type: "ReLU" bottom: "y" top: "y" include { min_level: 2 } }
"""
RATE = 'base_lr: 0.1 lr_policy: "fixed" '


def names(layers):
    return [layer.name for layer in layers]


@pytest.mark.parametrize(
    ("own_state", "settings", "expected"),
    [
        ("", 'net: "net.prototxt" train_state { stage: "big" }', ["big"]),
        ("", 'train_net: "net.prototxt" train_state { level: 2 }', ["small", "deep"]),
        ("", f'net_param {{ {STAGED} }} train_state {{ stage: "big" }}', ["big"]),
        ('state { level: 2 stage: "big" }', 'net: "net.prototxt"', ["big", "deep"]),
        ("state { level: 2 }", 'net: "net.prototxt" train_state { level: 1 }', ["small"]),
    ],
)
def test_a_solver_is_summarised_as_it_trains(tmp_path, capsys, own_state, settings, expected):
    (tmp_path / "net.prototxt").write_text(own_state + STAGED)
    (path := tmp_path / "solver.prototxt").write_text(RATE + settings)
    expected = ["input", *expected]
    assert names(minicaffe.get_solver(path).net.steps) == expected
    assert names(minicaffe.summary(path).layers) == expected
    assert [layer[0] for layer in make_job(read_model(path))["layers"]] == expected
    assert main(["summary", str(path), "--json"]) == 0
    assert [row["name"] for row in json.loads(capsys.readouterr().out)["layers"]] == expected


@pytest.mark.parametrize("tests", ["", "test_iter: 1 test_interval: 1"])
def test_a_solvers_test_phase_does_not_take_its_train_state(tmp_path, tests):
    (tmp_path / "net.prototxt").write_text(STAGED)
    path = tmp_path / "solver.prototxt"
    path.write_text(RATE + 'net: "net.prototxt" train_state { stage: "big" } ' + tests)
    assert minicaffe.summary(path).parameters == 800
    assert minicaffe.summary(path, phase=minicaffe.TEST).parameters == 8
    assert names(minicaffe.summary(path, level=2).layers) == ["input", "big", "deep"]


def test_from_python():
    found = minicaffe.summary(INPUT + BODY)
    assert (found.phase, found.parameters, found.complete) == (minicaffe.TEST, PARAMETERS, True)
    for shapes in ([1, 4, 6, 6], {"data": (1, 4, 6, 6)}):
        assert minicaffe.summary(INPUT + BODY, shapes).flops * 2 == found.flops
    with pytest.raises(minicaffe.MinicaffeError, match="TRAIN or TEST"):
        minicaffe.summary(INPUT + BODY, phase="TRAIN")
