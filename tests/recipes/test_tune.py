"""`tune`: what it chooses, what it never sees, and the folder that it writes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import NumericError
from minicaffe.recipes import plan, search
from minicaffe.recipes.folds import deal
from minicaffe.recipes.search import Axis
from tests.solver import support
from tests.solver.support import DATA, HEAD, NET, loss, weights, write_h5, write_job

command = support.command
pytestmark = pytest.mark.usefixtures("command")
MODELS = Path(__file__).parents[2] / "models"
QUICK = ["max_iter=100"]


def uneven(rows, seed):
    """Three classes, told apart by tiny features beside huge ones of noise, and a constant."""
    random, label = np.random.RandomState(seed), np.arange(rows) * 3 // rows
    x = random.randn(rows, 7) * 0.3
    x[np.arange(rows), label] += 1
    return {"x": x * [1e-3, 1e-3, 1e-3, 500, 500, 500, 0] + 7, "label": label}


def write_csv(path, arrays, names=("ant", "bee", "cat")):
    rows = [[*map(repr, x.tolist()), names[k]] for x, k in zip(*arrays.values(), strict=True)]
    Path(path).write_text("\n".join(map(",".join, [[*"abcdefg", "Label"], *rows])))


def test_from_a_table_to_a_folder_that_every_command_takes(command):
    write_job()
    write_csv("train.csv", uneven(90, 0))
    write_csv("val.csv", held_out := uneven(60, 1))
    table = command("tune", "net.prototxt", "--data", "train.csv", "-o", "run", "--set", *QUICK)
    assert command.out.splitlines()[1].startswith("standardised"), table
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    shutil.move("../run", "moved")

    command("test", "moved", "--data", "../val.csv", "--json")
    accuracy = json.loads(command.out)["accuracy"]
    assert accuracy > 0.9
    found = [each.results[0] for each in minicaffe.predict("moved", "../val.csv")]
    assert np.mean([each.index for each in found] == held_out["label"]) == accuracy
    assert (found[0].label, 1 / 3 < found[0].score <= 1) == ("ant", True)
    command.refuses("test", "moved", naming=["--data"])
    repeated = minicaffe.train("moved").weights
    assert repeated.parent == Path("moved")
    np.testing.assert_array_equal(weights(repeated), weights("moved/best.caffemodel"))
    pytest.importorskip("onnxruntime")
    command("export", "moved")


def multi_label(rows, seed):
    """Rows' lengths vary a thousandfold and mean nothing. Half the positives are "difficult"."""
    random = np.random.RandomState(seed)
    present = random.rand(rows, 3) < 0.4
    x = np.hstack([present + random.randn(rows, 3) * 0.2, np.full((rows, 1), 3)])
    label = np.where(present, random.rand(rows, 3) < 0.5, -1)
    return {"x": x * 10 ** random.uniform(-1.5, 1.5, (rows, 1)), "label": label}


@pytest.fixture
def tuned_multi_label():
    write_job(DATA + HEAD + loss("HingeLossMultiLabel"))
    return minicaffe.tune(
        "net.prototxt", multi_label(300, 0), "run", assignments=QUICK, test_data=multi_label(300, 1)
    )


def test_arrays_in_memory_and_a_multi_label_head(tuned_multi_label):
    tuned = tuned_multi_label
    assert tuned.best.settings["features"] == "unit-length"
    assert {each.settings["loss.loss_param.signed_labels"] for each in tuned.trials} == {
        "true",
        "false",
    }
    assert tuned.best.figure.value == max(each.figure.value for each in tuned.trials)
    assert tuned.evaluation.figure.value > 0.95
    assert minicaffe.predict("run", multi_label(2, 1)["x"])[0].kind == "labels"
    repeated = minicaffe.train("run").weights
    np.testing.assert_array_equal(weights(repeated), weights("run/best.caffemodel"))


@pytest.mark.parametrize("data", [uneven, multi_label])
def test_real_caffe_runs_the_deploy_file_on_raw_features(real_caffe, data):
    write_job(NET if data is uneven else DATA + HEAD + loss("HingeLossMultiLabel"))
    minicaffe.tune("net.prototxt", data(120, 0), "run", assignments=QUICK)
    np.save("x.npy", x := data(3, 1)["x"][:1])
    ours = minicaffe.Net("run/deploy.prototxt", weights="run/best.caffemodel").forward(x=x)
    program = """import caffe, numpy
net = caffe.Net("run/deploy.prototxt", caffe.TEST, weights="run/best.caffemodel")
numpy.savez("theirs.npz", **net.forward(x=numpy.load("x.npy")))"""
    subprocess.run([real_caffe, "-c", program], check=True, capture_output=True)
    ((name, theirs),) = np.load("theirs.npz").items()
    # Scaling 7 ± 0.001 up by thousands leaves three good digits, whoever does the rounding.
    np.testing.assert_allclose(ours[name], theirs, atol=2e-3 if data is uneven else 1e-5)


HIDDEN = HEAD.replace('"fc"', '"hidden"') + HEAD.replace('bottom: "x"', 'bottom: "hidden"')


def test_any_net_is_searched_over_what_is_named(command):
    write_job(DATA + HIDDEN + loss())
    words = "tune", "solver.prototxt", "--data", "data.h5", "-o", "run", "--json"
    command.refuses(*words, naming=["--try base_lr="])
    command.refuses(*words, "--try", "base_lr=0.1,fast", naming=["fast"])
    widths = "hidden.inner_product_param.num_output"
    command(*words, "--try", "base_lr=1e-9,1e30,0.1", "--try", f"{widths}=1,5")
    found = json.loads(command.out)
    assert found["best"]["settings"] == {"base_lr": "0.1", widths: "5"}
    assert [each["folds"] is None for each in found["trials"]] == [0, 0, 1, 1, 0, 0]
    assert minicaffe.Net("run/deploy.prototxt").params["hidden"][0].shape == (5, 6)
    with pytest.raises(NumericError, match="No trial could be scored"):
        minicaffe.tune("solver.prototxt", "data.h5", "none", choices={"base_lr": [1e30]})


def test_each_record_is_scored_once_by_weights_that_never_saw_it(monkeypatch):
    write_job(x=np.arange(50)[:, None] / 50 + np.zeros(6))
    seen, fed = [], plan.Plan.fed

    def noting(self, *data):
        seen.append([each and sorted(each.arrays()["x"][:, 0]) for each in data])
        return fed(self, *data)

    monkeypatch.setattr(plan.Plan, "fed", noting)
    minicaffe.tune("solver.prototxt", "data.h5", "run", choices={"base_lr": [0.1]}, folds=4)
    *folds, (everything, _) = seen
    assert len(everything) == 50
    assert [sorted(training + held_out) for training, held_out in folds] == [everything] * 4
    assert sorted(x for _, held_out in folds for x in held_out) == everything


def test_a_regressor_is_tuned_for_the_least_loss():
    x = np.random.RandomState(0).randn(90, 6) * 100
    write_job(DATA + HEAD + loss("EuclideanLoss"), x=x, label=x[:, :3] * 0.5 + 1000)
    best = minicaffe.tune("net.prototxt", "data.h5", "run", assignments=["max_iter=300"]).best
    assert (best.figure.name, best.figure.value < 1) == ("loss", True)


def test_mistakes_are_refused_and_nothing_is_lost(command):
    write_job(label=np.arange(50) % 4)
    words = "tune", "net.prototxt", "--data", "data.h5", "--try", "max_iter=5", "-o"
    command.refuses(*words, "run", naming=[flag := "fc.inner_product_param.num_output=4"])
    words = *words[:-1], "--set", flag, "-o"
    command.refuses(*words, "data.h5", naming=["is a file"])
    command.refuses(*words, "run", "--folds", "51", naming=["50 records"])
    command(*words, "run")
    command.refuses(*words, "run", naming=["--overwrite"])
    Path("run/notes.txt").write_text("mine")
    command(*words, "run", "--overwrite")
    assert Path("run/notes.txt").read_text() == "mine"
    command.refuses(
        "tune", "solver.prototxt", *words[2:], ".", "--overwrite", naming=["is the input"]
    )
    write_h5("data.h5", x=np.full((9, 6), np.nan), label=np.arange(9) % 3)
    command.refuses("tune", "net.prototxt", "--data", "data.h5", "-o", "new", naming=["Record 0"])


def test_folds_share_out_rare_classes():
    labels = -np.ones((300, 4))
    labels[:150, 0] = labels[[7, 8, 9], 2] = 1
    assert sorted(deal(labels, 3)[1][np.isin(deal(labels, 3)[0], [7, 8, 9])]) == [0, 1, 2]
    order, part = deal(single := np.repeat([0, 1, 2], [3, 30, 267]), 3)
    assert [np.bincount(single[order[part == k]]).tolist() for k in range(3)] == [[1, 10, 89]] * 3


def test_the_climb_follows_a_slope_as_far_as_it_goes():
    axes = {"a": Axis([*"0123456789"], "1", ordered=True), "b": Axis("xyz", "x")}
    peak = {"x": 3, "y": 3, "z": 8}
    found = search.climb(axes, lambda s: 9 * (s["b"] == "z") - abs(int(s["a"]) - peak[s["b"]]))
    assert found == {"a": "8", "b": "z"}
    assert search.parse_choices(["stepvalue=[1,2], [3]"]) == {"stepvalue": ["[1,2]", "[3]"]}


def test_voc_reaches_the_cross_validated_svm(shared):
    data = shared / "voc" / "train.h5"
    minicaffe.tune(MODELS / "fc8voc.prototxt", data, "run")
    assert minicaffe.evaluate("run", data.with_name("val.h5")).figure.value >= 0.85
