"""A detector's mean average precision, and a segmentation's mean IoU, on synthetic data."""

import json
import logging
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import minicaffe
from minicaffe import get_solver
from minicaffe.layers import registry
from minicaffe.layers.base import TRAIN, Context
from minicaffe.layers.data.source import Source
from minicaffe.reports.curves import _panel
from minicaffe.solver.epoch import Epoch
from minicaffe.solver.evaluation import assess
from minicaffe.solver.learning import obstacles
from minicaffe.solver.logs import Curve, Run, read_runs
from tests.layers.test_scores import segment_figures
from tests.solver.support import DATA, HEAD, loss, write_job
from tests.solver.test_scoring import layer

IMAGES, SEEN, TINY = 11, [0, 1, 4, 5, 8, 9], [0, 5, 9]
"""The images in which a box is found, and those whose large pixels make it match."""
TRUTH = len({*SEEN, *range(0, IMAGES, 2)})
MEAN_AP = (1 / 1 + 2 / 4 + 3 / 6) / TRUTH


class Boxes(Source):
    """Serves each image's number, and the batch's boxes."""

    mixes_records, record_count, param_blocks = True, IMAGES, ("data_param",)

    def open(self, tops):
        return [(1,)]

    def reshape(self, bottom, top):
        top[1].reshape(1, 1, 1, 8)

    def forward(self, bottom, top):
        records, copies = self.portion or (self.batch_size, 1)
        places = self.position + self.rank + np.arange(records) * self.world
        numbers = np.tile(places % IMAGES, copies)
        having = [i for i, number in enumerate(numbers) if number in SEEN or number % 2 == 0]
        rows = [[i, 1, 0, 0, 0, 0.3, 0.3, 0] for i in having] or [[-1] * 8]
        top[0].bind(numbers[:, None])
        top[1].bind(np.array([[rows]]))
        self.position += records * self.world


class Finder(minicaffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(1, 1, 1, 7)

    def forward(self, bottom, top):
        numbers = enumerate(bottom[0].data.ravel())
        rows = [[i, 1, 1 - n / 20, 0, 0, 0.1, 0.1] for i, n in numbers if n in SEEN] or [[-1] * 7]
        top[0].bind(np.array([[rows]]))


@pytest.fixture(autouse=True)
def own_layers(monkeypatch, in_empty_folder):
    monkeypatch.setitem(registry._factories, "Boxes", Boxes)
    monkeypatch.setitem(registry._factories, "Finder", Finder)
    sides = [1 if number in TINY else 99 for number in range(IMAGES)]
    Path("sizes.txt").write_text("".join(f"name {side} {side}\n" for side in sides))


def detector(batch, phase=""):
    settings = 'detection_evaluate_param { num_classes: 2 name_size_file: "sizes.txt" }'
    return (
        layer("Boxes", "", "number boxes", f"data_param {{ batch_size: {batch} }} {phase}")
        + layer("Finder", "number", "found", phase)
        + layer("DetectionEvaluate", "found boxes", "detection_eval", f"{settings} {phase}")
    )


@pytest.mark.parametrize("batch", [1, 2, 4, 16])
@pytest.mark.parametrize("fixed", [False, True], ids=["short", "repeated"])
def test_each_image_counts_once_with_its_own_size(batch, fixed):
    rigid = layer("Reshape", "number", "rigid", f"reshape_param {{ shape {{ dim: {batch} }} }}")
    net = minicaffe.Net(detector(batch) + layer("Silence", "boxes", "") + rigid * fixed)
    for _ in range(2):
        net.forward()
        epoch = Epoch(net)
        assert fixed or len(epoch.batches) == -(-IMAGES // batch)
        found = assess(net, epoch)
        assert found.figure == ("mAP", pytest.approx(MEAN_AP), True)
        assert found.detection.truth.tolist() == [TRUTH]


@pytest.mark.parametrize("rank", [0, 1])
def test_sizes_follow_a_workers_share_round_the_data(rank):
    net = minicaffe.Net(detector(3), TRAIN, context=Context(rank=rank, world=2))
    for _ in range(IMAGES):
        rows = net.forward()["detection_eval"][0, 0, 1:]
        numbers = net.blobs["number"].data.ravel()
        assert rows[:, 3].tolist() == [number in TINY for number in numbers if number in SEEN]


def write_detector(settings=""):
    net = DATA.replace("8", "50") + HEAD + loss() + detector(4, "include { phase: TEST }")
    write_job(net, f"test_iter: 1 test_interval: 5 display: 5 snapshot: 10 {settings}")


def test_train_and_test_give_the_mean_without_an_eval_type(command):
    write_detector('ap_version: "11point"')
    command.train("--json", "--keep-best")
    found = json.loads(command.out)
    assert (found["ap_version"], found["best"].keys() >= {"mAP"}) == ("11point", True)
    assert found["mAP"] == pytest.approx((1 + 1 + 0.5 + 0.5) / 11)
    assert found["classes"][0].items() >= {"label": 1, "detected": 6, "correct": 3}.items()
    test = "test", "net.prototxt", "-weights", "run_iter_20.caffemodel"
    assert f"mAP = {MEAN_AP:.4f} (Integral; {TRUTH} test boxes)" in command(*test)
    assert "Batch 0, detection_eval" not in command.err
    command(*test, "--ap-version", "11point", "--iterations", 2, "--json")
    assert json.loads(command.out)["mAP"] == found["mAP"]


def test_a_resumed_run_logs_the_same_scores(command):
    write_detector()
    command.train()
    command.train("-snapshot", "run_iter_10.solverstate", "--set", "snapshot_prefix=again")
    curve = Curve("test", "detection_eval")
    whole, resumed = (read_runs([log])[0].curves[curve] for log in ("run.log", "again.log"))
    assert len(set(whole.values())) > 1
    assert _panel(Run(""), curve) == _panel(Run(""), Curve("test", "mIoU")) == "Score"
    assert resumed == {at: whole[at] for at in (10, 15, 20)}


def test_a_scoring_solver_writes_nothing(command):
    write_detector()
    command.train()
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    changes = "--set=max_iter=0", "--set=lr_policy=poly", "--keep-best"
    assert f"mAP = {MEAN_AP:.4f}" in command.train("-weights", "run_iter_20.caffemodel", *changes)
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before


def test_outputs_that_change_size_have_no_mean(command):
    varying = "".join(detector(4).splitlines(keepends=True)[:2])
    write_job(DATA + HEAD + loss() + varying, "test_iter: 11 test_interval: 10 display: 1")
    assert 'Output "found" changes size' in command.train("--json")
    assert [*json.loads(command.out)["outputs"]] == ["loss"]


@pytest.mark.parametrize("version", ["Integral", "MaxIntegral", "11point"])
def test_the_forks_log(shared, caplog, command, version):
    folder = shared / "detection-cases" / "detection-map"
    expected = (folder / f"log-{version}.txt").read_text()
    if version == "11point":  # The fork's float32 recall of 0.7 misses that level.
        expected = expected.replace("0.564935", "0.61039").replace("0.274764", "0.286128")
    solver = get_solver(folder / f"solver-{version}.prototxt")
    with caplog.at_level(logging.INFO, "minicaffe"):
        solver.solve()
    lines = [f"{r.levelname[0]} {r.message}" for r in caplog.records if "routine" not in r.name]
    assert lines == expected.splitlines()
    rows = np.load(folder / "expected.npz")["detection_eval"]
    assert_allclose(solver.net.forward()["detection_eval"], rows)
    command("train", folder / f"solver-{version}.prototxt", "--json")
    mean = float(re.findall("eval = (.*)", expected)[0])
    assert json.loads(command.out)["mAP"] == pytest.approx(mean, abs=1e-6)


def write_maps(head, batch=4, settings=""):
    random = np.random.RandomState(0)
    true = random.choice([0, 1, 2, 255], (IMAGES, 1, 6, 5), p=[0.6, 0.2, 0.1, 0.1])
    maps = random.randn(IMAGES, 4, 6, 5) + (np.arange(4)[:, None, None] == true)
    maps[:, 3] = -9  # a class that neither occurs nor is chosen
    write_job(DATA.replace("8", str(batch)) + head, settings, x=maps, label=true)
    return maps, true


IGNORE = "%s_param { ignore_label: 255 %s }"
PIXEL_LOSS = layer("SoftmaxWithLoss", "x label", "loss", IGNORE % ("loss", ""))


@pytest.mark.parametrize("lowest", [False, True])
def test_mean_iou_is_scikit_learns(command, lowest):
    accuracy = layer("Accuracy", "x label", "a", IGNORE % ("accuracy", "min_is_better: true"))
    maps, true = write_maps(PIXEL_LOSS + accuracy * lowest, 4, "test_iter: 1 test_interval: 10")
    kept = true[:, 0] != 255
    chosen = maps.argmin(1) if lowest else maps.argmax(1)
    expected = metrics.jaccard_score(true[:, 0][kept], chosen[kept], average=None)
    command("test", "net.prototxt", "--json")
    found = json.loads(command.out)
    assert found["mIoU"] == pytest.approx(expected.mean())
    assert [row["IoU"] for row in found["classes"]] == pytest.approx([*expected, None][:4])
    assert f"mIoU = {expected.mean():.4f}" in command.train()
    assert Curve("test", "mIoU") in read_runs(["run.log"])[0].curves


def test_an_ignored_class_has_no_iou():
    head = layer("SegAccuracy", "x label", "a", IGNORE % ("seg_accuracy", "ignore_label: 1"))
    write_maps(head)
    found = minicaffe.evaluate("net.prototxt").confusion
    assert np.isnan(found.iou).tolist() == [False, True, False, True] and found.predicted[1]


@pytest.mark.parametrize("reset", ["true", "false"])
@pytest.mark.parametrize(("batch", "whole"), [(4, True), (1, False)])
def test_seg_accuracy_scores_the_whole_data(reset, batch, whole):
    head = layer("SegAccuracy", "x label", "a", IGNORE % ("seg_accuracy", f"reset: {reset}"))
    expected = segment_figures(*write_maps(head, batch), ignore=255).ravel()
    net = minicaffe.Net("net.prototxt")
    net.forward()
    before = net.layers[-1].saved_state()
    assert_allclose(assess(net, Epoch(net) if whole else IMAGES).outputs["a"], expected, 1e-6)
    if whole:
        np.testing.assert_equal(net.layers[-1].saved_state(), before)


def test_constant_upsampling_is_no_obstacle():
    constant = 'bias_term: false weight_filler { type: "constant" value: 1 }'
    settings = "convolution_param { num_output: 4 kernel_size: 1 %s }"
    score = layer("Convolution", "x", "score", settings % "")
    up = layer("Deconvolution", "score", "up", settings % f"group: 4 {constant}")
    write_maps(score + up + PIXEL_LOSS.replace('"x"', '"up"'))
    solver = get_solver("solver.prototxt")
    assert [*obstacles(solver.net, solver.param)] == []
