"""What `test` and `train` say about the classes, judged by scikit-learn."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minicaffe
from minicaffe.cli import output
from minicaffe.cli.scores import print_evaluation
from minicaffe.solver.confusion import Confusion
from minicaffe.solver.epoch import Epoch
from minicaffe.solver.evaluation import Evaluation, assess
from minicaffe.solver.logs import Curve, read_runs
from tests.solver.support import DATA, HEAD, NET, RANDOM_NET, arrays, loss, weights, write_job
from tests.solver.test_commands import EXAMPLE, features, scikit_learns_mean_ap
from tests.solver.test_scoring import ACCURACY, IGNORING, KEEPER, Tally, layer, net_over, python
from tests.solver.test_scoring import own_layers as own_layers

metrics = pytest.importorskip("sklearn.metrics")

MODEL = "run_iter_20.caffemodel"
NAMES = 'class_name: "cat" class_name: "$\\\\frac{$" class_name: "\\033[2J"\n'
DEPLOY = 'input: "x" input_shape { dim: 8 dim: 6 }\n' + HEAD + layer("Softmax", "fc", "prob")


def expected_matrix(model=MODEL):
    rows, (matrix, bias) = arrays(), np.split(weights(model), [18])
    chosen = (rows["x"] @ matrix.reshape(3, 6).T + bias).argmax(1)
    return metrics.confusion_matrix(rows["label"], chosen).tolist()


@pytest.mark.parametrize("batch", [1, 8, 30])
@pytest.mark.parametrize("beside", ["", KEEPER], ids=["repeated", "short"])
@pytest.mark.parametrize(
    ("kind", "bottoms", "more"),
    [
        ("SoftmaxWithLoss", "x y", ""),
        ("HingeLoss", "x y", ""),
        ("Accuracy", "x y", "accuracy_param { top_k: 2 }"),
        ("SoftmaxWithLoss", "maps pixels", IGNORING % ""),
    ],
)
def test_figures_are_scikit_learns(kind, bottoms, more, beside, batch):
    net = net_over(layer(kind, bottoms, "out", more) + beside, batch)
    found = assess(net, Epoch(net))
    scores, true = (np.load("data.npz")[name] for name in bottoms.split())
    kept = true != (2 if "ignore" in more else -1)
    pair = true[kept], scores.argmax(1)[kept]
    options = {"labels": range(4), "zero_division": np.nan}
    precision, recall, _, labelled = metrics.precision_recall_fscore_support(*pair, **options)
    assert found.figure == ("accuracy", pytest.approx(metrics.accuracy_score(*pair)), True)
    assert_array_equal(found.confusion.matrix(), metrics.confusion_matrix(*pair, labels=range(4)))
    assert_allclose([found.confusion.precision, found.confusion.recall], [precision, recall])
    assert_array_equal(found.confusion.labelled, labelled)
    assert found.confusion.left_out == (~kept).sum()
    assert json.loads(json.dumps(found.as_json(), allow_nan=False))["samples"] == kept.sum()


def test_a_tie_is_a_miss_as_in_the_accuracy_layer():
    net = net_over(layer("ReLU", "x", "r") + layer("Accuracy", "r y", "a"), 8)
    found = assess(net, Epoch(net))
    assert found.figure.value == pytest.approx(found.outputs["a"].item())


def test_other_nets_are_ranked_by_their_loss():
    net = net_over(layer("EuclideanLoss", "x signs", "loss"), 8)
    found = assess(net, 2)
    assert found.figure == ("loss", pytest.approx(found.outputs["loss"].item()), False)


@pytest.mark.parametrize("flags", [[], ["-iterations=1"]])
def test_json_counts_each_record_once(command, flags):
    write_job(NAMES + NET, "test_iter: 2 test_interval: 10")
    command.train("--json")
    trained = json.loads(command.out)
    command("test", "net.prototxt", "-weights", trained["weights"], "--json", *flags)
    for found in trained, json.loads(command.out):
        assert found["confusion"] == expected_matrix()
        assert found["accuracy"] == np.trace(expected_matrix()) / 50
        assert [each["name"] for each in found["classes"]] == ["cat", "$\\frac{$", "\033[2J"]


def test_json_is_alone_on_stdout(command, monkeypatch):
    monkeypatch.setattr(Tally, "forward", lambda *blobs: print("a layer's chatter"))
    write_job(NET + python("Tally", "label", ""))
    for words in ["train", "solver.prototxt"], ["test", "net.prototxt", "-weights", MODEL]:
        command(*words, "--json")
        assert json.loads(command.out) and "chatter" in command.err


def test_a_deploy_net_is_scored_if_the_data_has_labels(command):
    write_job()
    command.train()
    found = minicaffe.evaluate(DEPLOY, "data.h5", weights=MODEL)
    assert found.as_json()["confusion"] == expected_matrix() and found.as_json()["loss"] is None
    np.savez("bare.npz", x=arrays()["x"])
    Path("deploy.prototxt").write_text(DEPLOY)
    text = command("test", "deploy.prototxt", "-weights", MODEL, "--data", "bare.npz")
    assert "prob = " in text and "for want of labels" in text and not command.out


def test_a_multi_label_deploy_net_and_the_logged_map():
    rows = features(100, 0)
    rows["fc7"] = np.tile(rows["fc7"], 103)[:, :4096]
    np.savez("val.npz", **rows)
    run = minicaffe.train(EXAMPLE, "val.npz", assignments=["max_iter=4", "test_interval=2"])
    found = minicaffe.evaluate("models/fc8voc_deploy.prototxt", "val.npz", weights=run.weights)
    [logged] = read_runs(["."])
    figures = found.figure.value, run.as_json()["mAP"], logged.curves[Curve("test", "mAP")][4]
    assert_allclose(figures, scikit_learns_mean_ap(run.weights, **rows), atol=1e-5)


def test_the_logged_accuracy_is_the_layers(command):
    logs = []
    for net in RANDOM_NET, RANDOM_NET + ACCURACY:
        write_job(net, "test_iter: 3 test_interval: 5")
        logs.append(sorted(re.findall(r"Test net output #\d: (.*)", command.train())))
    assert logs[0] == logs[1] and len(logs[0]) == 10


def test_a_runs_folder_needs_no_flags(command):
    write_job()
    command("train", ".")
    Path("done").mkdir()
    Path(MODEL).rename("done/best.caffemodel")
    Path("done/train_val.prototxt").write_text(NET)
    Path("done/labels.txt").write_text("cat\ndog\nemu\n")
    command("test", "done", "--data", "data.h5")
    rows = re.findall(r"^(?:cat|dog|emu)((?: +[.\d]+){3})$", command.out, re.MULTILINE)
    printed = [[*map(int, row.replace(".", "0").split())] for row in rows]
    assert printed == expected_matrix("done/best.caffemodel")


def test_the_picture_shows_names_as_text(command):
    pytest.importorskip("matplotlib")
    write_job(NAMES + NET, "test_iter: 1 test_interval: 20")
    assert "\033" not in command.train("--confusion", "matrix.svg")
    assert "$\\frac{$" in Path("matrix.svg").read_text()
    command.refuses("train", "solver.prototxt", "--confusion", "m.csv", naming=[".png"])
    command.refuses("train", EXAMPLE, "--confusion", "m.png", naming=["one class"])


@pytest.mark.parametrize("classes", [3, 20, 1000])
def test_the_text_stays_small(capsys, classes):
    random, found = np.random.RandomState(0), Confusion(classes)
    found.add(random.randn(2000, classes, 1), random.randint(classes, size=(2000, 1)))
    print_evaluation(Evaluation({}, 1.0, confusion=found))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 50 and max(map(len, lines)) <= 100
    assert lines[-1].startswith(f"accuracy = {found.accuracy:.4f}")


def test_a_terminal_is_spared_long_outputs(command, monkeypatch):
    write_job(DATA + HEAD.replace(": 3", ": 9") + loss() + layer("Accuracy", "fc label", "a each"))
    command.train()
    words = "test", "net.prototxt", "-weights", MODEL
    assert command(*words).count("] each = ") == 9
    monkeypatch.setattr(output, "on_terminal", lambda: True)
    assert "each = " not in command(*words)
