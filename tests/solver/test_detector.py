"""A small SSD, from pictures and VOC's XML to a score and boxes, through the commands."""

import json
from pathlib import Path

import numpy as np
import pytest

import minicaffe
from minicaffe.cli import main
from tests import synthetic_boxes

SIDE, CLASSES = 64, 4


def convolution(name, bottom, outputs, stride=1):
    return f"""layer {{ name: "{name}" type: "Convolution" bottom: "{bottom}" top: "{name}"
        convolution_param {{ num_output: {outputs} kernel_size: 3 pad: 1 stride: {stride}
            weight_filler {{ type: "xavier" }} }} }}"""


def block(name, bottom, outputs, stride):
    place = f'bottom: "{name}" top: "{name}"'
    return f"""{convolution(name, bottom, outputs, stride)}
        layer {{ name: "{name}/bn" type: "BatchNorm" {place}
            batch_norm_param {{ moving_average_fraction: 0.9 }} }}
        layer {{ name: "{name}/relu" type: "ReLU" {place} }}"""


def head(name, outputs):
    return f"""{convolution(f"{name}/map", "c5", 2 * outputs)}
        layer {{ name: "{name}/turn" type: "Permute" bottom: "{name}/map" top: "{name}/turn"
            permute_param {{ order: [0, 2, 3, 1] }} }}
        layer {{ name: "{name}" type: "Flatten" bottom: "{name}/turn" top: "{name}" }}"""


def data(phase, transform="", sampler=""):
    return f"""layer {{ name: "data" type: "AnnotatedData" top: "data" top: "label"
        include {{ phase: {phase} }} data_param {{ source: "{phase}/lmdb" batch_size: 16 }}
        transform_param {{ mean_value: 128 scale: 0.02 {transform}
            resize_param {{ height: {SIDE} width: {SIDE} }} }}
        annotated_data_param {{ {sampler} }} }}"""


AUGMENTED = """mirror: true emit_constraint { emit_type: CENTER }
    distort_param { hue_prob: 0.5 hue_delta: 90 random_order_prob: 0.5 }"""
WINDOWS = "batch_sampler { sampler { min_scale: 0.85 } max_sample: 1 }"
TEST_ONLY = "include { phase: TEST }"
NET = f"""{data("TRAIN", AUGMENTED, WINDOWS)} {data("TEST")}
{block("c1", "data", 16, 2)} {block("c2", "c1", 32, 2)} {block("c3", "c2", 32, 1)}
{block("c4", "c3", 48, 2)} {block("c5", "c4", 48, 1)} {head("loc", 4)} {head("conf", CLASSES)}
layer {{ name: "priors" type: "PriorBox" bottom: "c5" bottom: "data" top: "priors"
    prior_box_param {{ min_size: [17, 25] variance: [0.1, 0.1, 0.2, 0.2] }} }}
layer {{ name: "loss" type: "MultiBoxLoss" include {{ phase: TRAIN }}
    bottom: ["loc", "conf", "priors", "label"] top: "loss"
    multibox_loss_param {{ num_classes: {CLASSES} code_type: CENTER_SIZE }} }}
layer {{ name: "rows" type: "Reshape" bottom: "conf" top: "rows" {TEST_ONLY}
    reshape_param {{ shape {{ dim: [0, -1, {CLASSES}] }} }} }}
layer {{ name: "prob" type: "Softmax" bottom: "rows" top: "prob" {TEST_ONLY}
    softmax_param {{ axis: 2 }} }}
layer {{ name: "boxes" type: "DetectionOutput" bottom: ["loc", "prob", "priors"] top: "boxes"
    {TEST_ONLY} detection_output_param {{ num_classes: {CLASSES} code_type: CENTER_SIZE
        confidence_threshold: 0.05 nms_param {{ nms_threshold: 0.45 }} }} }}
layer {{ name: "eval" type: "DetectionEvaluate" bottom: ["boxes", "label"] top: "eval" {TEST_ONLY}
    detection_evaluate_param {{ num_classes: {CLASSES} }} }}
"""
SOLVER = """net: "ssd.prototxt" type: "Adam" base_lr: 0.005 momentum: 0.9 lr_policy: "poly" power: 1
max_iter: %d snapshot: %d snapshot_prefix: "ssd" random_seed: 1 test_iter: 7 test_interval: 1000
test_initialization: false eval_type: "detection" ap_version: "11point"
"""


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ssd.prototxt").write_text(NET)


def train(iterations, *options, snapshot=0):
    Path("solver.prototxt").write_text(SOLVER % (iterations, snapshot))
    assert main(["train", "solver.prototxt", *options]) == 0
    return f"ssd_iter_{iterations}.caffemodel"


def test_an_ssd_learns_synthetic_shapes(capsys):
    synthetic_boxes.write(Path("TRAIN"), 600, SIDE, seed=0)
    synthetic_boxes.write(Path("held-out"), 100, SIDE, seed=1)
    weights = train(900, "--test-data", "held-out/lmdb", "--json")
    scores = json.loads(capsys.readouterr().out)
    assert scores["mAP"] >= 0.9, scores

    _, objects = synthetic_boxes.draw(SIDE, np.random.default_rng(1))  # the first held out
    Path("held-out").rename("TEST")
    [found] = minicaffe.predict("ssd.prototxt", "TEST/JPEGImages/000000.jpg", weights=weights)
    expected = sorted((synthetic_boxes.CLASSES.index(name) + 1, box) for name, box, _ in objects)
    boxes = sorted((each.index, each.box) for each in found.results)
    assert [kind for kind, _ in boxes] == [kind for kind, _ in expected]
    np.testing.assert_allclose([b for _, b in boxes], [b for _, b in expected], atol=4)


def test_training_resumes_exactly():
    for phase in ("TRAIN", "TEST"):
        synthetic_boxes.write(Path(phase), 21, SIDE, seed=0)
    whole = Path(train(6, snapshot=3))
    expected = whole.read_bytes()
    whole.unlink()
    assert Path(train(6, "-snapshot", "ssd_iter_3.solverstate")).read_bytes() == expected
