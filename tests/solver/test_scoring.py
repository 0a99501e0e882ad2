"""Whenever minicaffe chooses the number of batches, each record counts once in every figure."""

import re
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import minicaffe
from minicaffe.data.convert import convert_images
from minicaffe.data.examples import bundled_models
from minicaffe.solver.epoch import Epoch
from minicaffe.solver.metrics import precision_of
from minicaffe.solver.scoring import score
from tests.solver.support import (
    DATA,
    DROPOUT,
    HEAD,
    NET,
    arrays,
    context,
    loss,
    on_each_provider,
    weights,
    write_h5,
    write_job,
)
from tests.solver.test_commands import INPUT, features, mean_ap, scikit_learns_mean_ap

RECORDS = 23
IGNORING = "loss_param { ignore_label: 2 %s }"


def layer(kind, bottoms, tops, more=""):
    wiring = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    return f'layer {{ name: "{tops or kind}" type: "{kind}" {" ".join(wiring)} {more} }}\n'


def python(name, bottoms, tops):
    return layer("Python", bottoms, tops, f'python_param {{ module: "own" layer: "{name}" }}')


class Mean(minicaffe.Layer):
    def reshape(self, bottom, top):
        for blob in top:
            blob.reshape(1)

    def forward(self, bottom, top):
        top[0].data[0] = bottom[0].data.mean()


class MeanOfFixedBatch(Mean):
    def setup(self, bottom, top):
        self.count = bottom[0].count

    def forward(self, bottom, top):
        top[0].data[0] = bottom[0].data.sum() / self.count


class MeanOfPositives(Mean):
    def forward(self, bottom, top):
        positive = bottom[0].data[bottom[0].data > 0]
        self.parts = positive.sum(), positive.size
        top[0].data[0] = self.parts[0] / max(self.parts[1], 1)

    def top_fractions(self):
        return [self.parts]


class Tally(Mean):
    def setup(self, bottom, top):
        self.seen = []

    def forward(self, bottom, top):
        self.seen += bottom[0].data.tolist()


@pytest.fixture(autouse=True)
def own_layers(monkeypatch):
    monkeypatch.setitem(sys.modules, "own", sys.modules[__name__])
    monkeypatch.setitem(sys.modules, "caffe", minicaffe)


def net_over(body, batch, ops="cpu", settings="", **options):
    """Scores x (N, 4) and maps (N, 4, 3), with labels of each kind. BATCH stands for the size."""
    random = np.random.RandomState(0)
    stored = {
        "x": random.randn(RECORDS, 4),
        "y": random.randint(0, 4, RECORDS),
        "maps": random.randn(RECORDS, 4, 3),
        "pixels": random.randint(0, 4, (RECORDS, 3)),
        "signs": random.randint(-1, 2, (RECORDS, 4)),
        "id": np.arange(RECORDS),
    }
    np.savez("data.npz", **stored)
    tops = " ".join(name for name in stored if f'"{name}"' in body)
    source = f'hdf5_data_param {{ source: "data.npz" batch_size: {batch} {settings} }}'
    text = layer("HDF5Data", "", tops, source) + body.replace("BATCH", str(batch))
    return minicaffe.Net(text, minicaffe.TEST, context=context(ops), **options)


def in_one_batch(body):
    net = net_over(body, RECORDS)
    return {name: value.ravel().copy() for name, value in net.forward().items()}, net.loss()


PER_CLASS = layer("Accuracy", "maps pixels", "all each", "accuracy_param { ignore_label: 2 }")
VALID = layer("SoftmaxWithLoss", "x y", "loss", IGNORING % "")
PINNED = layer("Reshape", "x", "r", "reshape_param { shape { dim: BATCH dim: 4 } }")
METRICS = {
    "top-k": layer("Accuracy", "x y", "top", "accuracy_param { top_k: 2 }"),
    "per-pixel-per-class": PER_CLASS,
    "valid": VALID,
    "full": layer("SoftmaxWithLoss", "maps pixels", "loss", IGNORING % "normalization: FULL"),
    "per-sample": layer("SoftmaxWithLoss", "maps pixels", "loss", IGNORING % "normalize: false"),
    "unnamed": layer("SoftmaxWithLoss", "x y", "", IGNORING % "") + layer("Accuracy", "x y", "a"),
    "hinge": layer("HingeLoss", "x y", "loss", "loss_weight: 0.5"),
    "euclidean": layer("EuclideanLoss", "x signs", "loss"),
    "signed": layer(
        "SigmoidCrossEntropyLoss",
        "x signs",
        "loss",
        "loss_param { signed_labels: true normalization: VALID }",
    ),
    "class-mean": PER_CLASS
    + layer("Reduction", "each", "mean", "reduction_param { operation: MEAN }"),
    "root-of-loss": VALID + layer("Power", "loss", "root", "power_param { power: 0.5 }"),
    "in-place": PER_CLASS + layer("Power", "all", "all", "power_param { scale: -1 shift: 1 }"),
    "root-mean-square": layer("Power", "x", "square", "power_param { power: 2 }")
    + layer("Reduction", "square", "m", "reduction_param { operation: MEAN }")
    + layer("Power", "m", "m", "power_param { power: 0.5 }"),
    "constant": VALID
    + layer("DummyData", "", "c", "dummy_data_param { shape { dim: 2 } data_filler { value: 3 } }")
    + layer("Reduction", "c", "penalty", "loss_weight: 1"),
    "pinned": PINNED + VALID.replace('"x"', '"r"'),
    "python": python("Mean", "x", "mean"),
    "python-fraction": python("MeanOfPositives", "x", "mean"),
}
KEEPER = python("Tally", "id", "")


@pytest.mark.parametrize("batch", [1, 8, 13, 30])
@pytest.mark.parametrize("beside", ["", KEEPER], ids=["repeated", "short"])
@pytest.mark.parametrize("name", METRICS)
def test_any_batch_size_gives_the_figures_of_one_batch_of_everything(name, beside, batch):
    expected, expected_loss = in_one_batch(METRICS[name])
    net = net_over(METRICS[name] + beside, batch, settings="shuffle: true")
    for _ in range(2):
        found = score(net, Epoch(net))
        assert found.outputs.keys() == expected.keys()
        for output, values in expected.items():
            assert_allclose(found.outputs[output], values, rtol=1e-5)
        assert found.loss == pytest.approx(expected_loss, rel=1e-5)


@on_each_provider
@pytest.mark.parametrize("fused", [True, False])
def test_fractions_are_read_on_every_provider(ops, fused):
    net = net_over(PER_CLASS + VALID, 8, ops, fused=fused)
    found = score(net, Epoch(net)).outputs
    for name, values in in_one_batch(PER_CLASS + VALID)[0].items():
        assert_allclose(found[name], values, rtol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        layer("SoftmaxWithLoss", "x y", "sum", IGNORING % "normalization: NONE"),
        layer("Reduction", "x", "sum", "loss_weight: 1"),
    ],
)
@pytest.mark.parametrize("beside", ["", KEEPER], ids=["repeated", "short"])
def test_a_sum_is_given_for_one_full_batch(body, beside):
    net = net_over(body + beside, 10)
    found, expected = score(net, Epoch(net)), in_one_batch(body)[1] * 10 / RECORDS
    assert (found.outputs["sum"].item(), found.loss) == pytest.approx((expected,) * 2, rel=1e-5)


def test_a_python_layer_may_rely_on_the_batch_size():
    net = net_over(python("MeanOfFixedBatch", "id", "mean"), 10)
    assert score(net, Epoch(net)).outputs["mean"] == pytest.approx((RECORDS - 1) / 2)


def test_layers_that_keep_records_get_each_once():
    writer = layer("HDF5Output", "x id", "", 'hdf5_output_param { file_name: "out.h5" }')
    net = net_over(KEEPER + writer, 10, settings="shuffle: true")
    score(net, Epoch(net))
    seen = next(each.seen for each in net.layers if isinstance(each, Tally))
    assert sorted(seen) == list(range(RECORDS)) != seen
    with h5py.File("out.h5") as file:
        assert file["label"][:].ravel().tolist() == seen


def test_a_sequence_is_scored_as_one_however_it_is_cut():
    def one_stream(name, shape):
        return layer("Reshape", name, f"{name}1", f"reshape_param {{ shape {{ dim: {shape} }} }}")

    settings = 'recurrent_param { num_output: 4 weight_filler { type: "constant" value: 0.3 } }'
    body = (
        one_stream("x", [-1, 1, 4])
        + layer("Threshold", "id", "on")
        + one_stream("on", [-1, 1])
        + layer("LSTM", "x1 on1", "h", settings)
        + layer("EuclideanLoss", "h signs", "loss")
    )
    net = net_over(body, 10)
    assert score(net, Epoch(net)).loss == pytest.approx(in_one_batch(body)[1], rel=1e-5)


def test_pinned_shapes_that_force_repeats_on_such_a_layer_are_reported(caplog):
    assert Epoch(net_over(PINNED + KEEPER, 10)).batches[-1].copies == 10
    assert 'layer "Python" sees the last 3 record(s) several times' in caplog.text


def test_a_constant_beside_the_data_does_not_set_the_length():
    np.savez("gains.npz", H=np.eye(4)[None])
    constant = layer("HDF5Data", "", "H", 'hdf5_data_param { source: "gains.npz" batch_size: 1 }')
    body = constant + layer("InfogainLoss", "x y H", "loss")
    net = net_over(body, 10)
    assert score(net, Epoch(net)).loss == pytest.approx(in_one_batch(body)[1], rel=1e-5)


@pytest.mark.parametrize(
    "source",
    [
        ("ImageData", 'image_data_param { source: "list.txt" shuffle: true rand_skip: 5'),
        ("Data", 'data_param { source: "db"'),
    ],
)
def test_images_are_each_scored_once_and_the_net_carries_on_as_it_stood(source):
    for index in range(7):
        Image.new("RGB", (2, 2)).save(f"{index}.png")
    Path("list.txt").write_text("".join(f"{index}.png {index}\n" for index in range(7)))
    if source[0] == "Data":
        pytest.importorskip("lmdb")
        convert_images(Path("list.txt"), Path("db"))
    text = layer(source[0], "", "x id", source[1] + " batch_size: 4 }")
    nets = []
    for _ in range(2):
        minicaffe.set_random_seed(3)
        nets.append(minicaffe.Net(text, minicaffe.TEST))
        nets[-1].forward()
    ids, blob = [], nets[0].blobs["id"]
    score(nets[0], Epoch(nets[0]), watch=lambda batch: ids.extend(batch.rows(blob)))
    assert sorted(ids) == list(range(7))
    assert_array_equal(*(net.forward()["id"] for net in nets))


ACCURACY = layer("Accuracy", "fc label", "accuracy")


def accuracy_on(rows, model):
    matrix, bias = np.split(weights(model), [18])
    return np.mean((rows["x"] @ matrix.reshape(3, 6).T + bias).argmax(1) == rows["label"])


def last_accuracy(text):
    return float(re.findall(r"accuracy = (\S+)", text)[-1])


def test_test_scores_each_record_once_unless_given_iterations(command):
    write_job(NET + ACCURACY)
    command.train()
    rows, model = arrays(), "run_iter_20.caffemodel"
    rows["label"][:3] = (rows["label"][:3] + 1) % 3
    write_h5("data.h5", **rows)
    once = accuracy_on(rows, model)
    wrapped = accuracy_on({name: array[np.arange(56) % 50] for name, array in rows.items()}, model)
    assert abs(once - wrapped) > 0.01
    for flags, expected in ([], once), (["--data=data.h5"], once), (["-iterations=7"], wrapped):
        text = command("test", "net.prototxt", "-weights", model, *flags)
        assert last_accuracy(text) == pytest.approx(expected, abs=1e-6)


def test_data_of_unknown_size_gets_caffes_fifty_batches(command):
    noise = 'dummy_data_param { shape { dim: 2 } data_filler { type: "gaussian" } }'
    Path("net.prototxt").write_text(layer("DummyData", "", "x", noise))
    assert "Running for 50 iterations" in command("test", "net.prototxt")


@pytest.mark.parametrize(
    ("settings", "flags", "records"),
    [
        ("", [], range(11)),
        ("test_initialization: false", ["--set", "test_iter=2"], np.arange(16) % 11),
        ("test_iter: 3 test_interval: 20 test_initialization: false", [], np.arange(24) % 11),
    ],
)
def test_train_scores_each_record_once_unless_given_test_iter(command, settings, flags, records):
    write_job(INPUT + HEAD + loss() + ACCURACY, settings)
    rows = arrays(11)
    rows["label"][:2] = 2
    np.savez("val.npz", **rows)
    text = command.train("--data", "data.h5", "--test-data", "val.npz", *flags)
    chosen = {name: array[records] for name, array in rows.items()}
    expected = accuracy_on(chosen, "run_iter_20.caffemodel")
    assert last_accuracy(text) == pytest.approx(expected, abs=1e-6)


def test_such_tests_leave_training_as_it_would_have_been(command):
    norm = layer("BatchNorm", "x", "x", "batch_norm_param { use_global_stats: false }")
    noise = DROPOUT.replace('type: "Dropout"', 'type: "Dropout" phase: TRAIN')
    write_job(DATA + norm + noise + HEAD + loss(), "snapshot: 7")
    flags = ("--test-data", "data.h5", "--set", "test_interval=3")
    assert "Testing net" not in command.train(*flags, "--set", "test_interval=99")
    untested = weights("run_iter_20.caffemodel")
    for more in [], ["-snapshot", "run_iter_7.solverstate"]:
        assert "Iteration 18, Testing net" in command.train(*flags, *more)
        assert_array_equal(weights("run_iter_20.caffemodel"), untested)


def logistic_example(settings=""):
    text = (bundled_models() / "fc8voc.prototxt").read_text()
    text = text.replace('"HingeLossMultiLabel"', f'"SigmoidCrossEntropyLoss" {settings}')
    Path("logistic.prototxt").write_text(text)
    return "train", "models/fc8voc_solver.prototxt", "--set", "net=logistic.prototxt"


def train_as_advised(command, *flags):
    command(*logistic_example(), *flags, status=1)
    assert "ignore_label" not in command.err
    return command(*logistic_example(re.search(r"loss_param {.*}", command.err)[0]), *flags)


def test_the_advice_on_signed_labels_gives_scikit_learns_figure(command):
    np.savez("val.npz", **features(300, 1))
    text = train_as_advised(command, "--data", "val.npz", "--set", "max_iter=50")
    expected = scikit_learns_mean_ap("fc8voc_iter_50.caffemodel", **features(300, 1))
    assert mean_ap(text) == pytest.approx(expected, abs=5e-5)


def test_the_advice_on_voc(command, shared):
    train, val = shared / "voc/train.h5", shared / "voc/val.h5"
    text = train_as_advised(command, "--data", train, "--test-data", val)
    with h5py.File(val) as file:
        stored = file["fc7"][:], file["label"][:]
    expected = scikit_learns_mean_ap("fc8voc_iter_1000.caffemodel", *stored)
    assert mean_ap(text) == pytest.approx(expected, abs=5e-5)
    assert expected > 0.8


def test_a_class_without_negatives_is_visibly_left_out(command):
    rows = features(100, 0)
    rows["label"][:, :3] = np.where(rows["label"][:, :3] == 0, -1, rows["label"][:, :3])
    np.savez("val.npz", **rows)
    words = logistic_example("loss_param { ignore_label: -1 }")
    text = command(*words, "--data", "val.npz", "--set", "max_iter=5")
    assert re.search(r"^class 2 +\d+ +0 +\d+ +n/a$", text, re.MULTILINE)
    assert "classes with no negative sample, left out: 3" in text
    assert "% of the labels are left out" in text


def test_the_mean_is_over_classes_that_have_both_kinds_of_label():
    scores, labels = np.array([[1.0, 0], [2, 0], [3, 0]]), np.array([[1, 1], [-1, 1], [0, 0]])
    assert precision_of(scores, labels).mean == 0.5
    assert np.isnan(precision_of(scores, labels.clip(0), signed=True).mean)
