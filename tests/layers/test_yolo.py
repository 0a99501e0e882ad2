"""The YOLO layers against plain versions of their rules and against OpenCV, on synthetic heads."""

import logging
from functools import partial
from itertools import product

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import MinicaffeError
from tests.harness import Case, layer_tests

ANCHORS = np.array([[1, 1.5], [2.5, 2], [3, 4], [1.25, 1.75]])
C = 3
BIASES = f"biases: {ANCHORS.ravel().tolist()}"
PIXELS = f"biases: {(8 * ANCHORS).ravel().tolist()}"
V2 = f"num_classes: {C} num_box: 2 confidence_threshold: 0.3 {BIASES}"
V3 = f"num_classes: {C} num_box: 2 {PIXELS} mask: [2, 3, 0, 1] anchors_scale: [8, 4]"
V2_OUTPUT = 'type: "YoloDetectionOutput" yolo_detection_output_param {{ {} }}'.format
V3_OUTPUT = 'type: "Yolov3DetectionOutput" yolov3_detection_output_param {{ {} }}'.format
PORT = 'type: "DetectionOutput" dialect: "yolo" detection_output_param {{ {} }}'.format
V3_LOSS = f'type: "Yolov3" yolov3_param {{{{ num_class: {C} num: 2 {PIXELS} {{}} }}}}'.format
REGION = (
    f'type: "RegionLoss" region_loss_param {{{{ num_class: {C} num: 2 {BIASES} {{}} }}}}'.format
)
REORG = 'type: "Reorg" reorg_param {{ {} }}'.format
HEAD, FINE = (3, 16, 4, 5), (3, 16, 8, 10)
SLOTS = "anchors_scale: 8 mask: [3, 0]"


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def corners(box):
    return np.r_[box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]


def iou(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def each_box(image, anchors):
    """The row, column and slot of each box, its channels, and its centre and size."""
    _, height, width = image.shape
    for i, j, slot in product(range(height), range(width), range(len(anchors))):
        t = image.reshape(-1, 5 + C, height, width)[slot, :, i, j]
        box = np.r_[np.add([j, i], sigmoid(t[:2])), np.exp(t[2:4]) * anchors[slot]]
        yield (i, j, slot), t, box / ([width, height] * 2)


def detections(kind, least, *heads):
    anchors = [ANCHORS[2:], 2 * ANCHORS[:2]] if kind == "v3" else [ANCHORS[:2]] * 2
    rows = []
    for n in range(len(heads[0])):
        found, kept = [], []
        for head, own in zip(heads, anchors, strict=False):
            for _, t, box in each_box(head[n], own):
                scores = sigmoid(t[4]) * (sigmoid if kind == "v3" else softmax)(t[5:])
                classes = range(C) if kind == "v3" else [scores.argmax()]
                found += [(scores[c], c, box) for c in classes if scores[c] > least]
        for score, c, box in found if kind == "port" else sorted(found, key=lambda f: -f[0]):
            compared = corners(box).clip(0, 1) if kind == "port" else corners(box)
            if all(iou(compared, other) < 0.45 for other in kept):
                kept.append(compared)
                rows.append([n, c, score, *box] if kind == "port" else [n, c + 1, score, *compared])
    return np.array(rows or [[n, *[-1] * 6] for n in range(len(heads[0]))])[None, None]


def reorg(s, reverse, x):
    """Darknet's rule of indices."""
    images, channels, height, width = x.shape
    few, flat = channels // s**2, x.reshape(images, -1)
    c, i, j = np.indices(x.shape[1:]).reshape(3, -1)
    far = (c % few * height * s + i * s + c // few // s) * width * s + j * s + c // few % s
    if reverse:
        return flat[:, np.argsort(far)].reshape(images, few, height * s, width * s)
    return flat[:, far].reshape(images, -1, height // s, width // s)


def truth():
    """Two boxes share a cell, one is centred on the far corner, and one image has none."""
    rows = np.zeros((3, 1, 6, 5))
    rows[0, 0, :2] = [0, 0.31, 0.4, 0.22, 0.4], [2, 0.33, 0.42, 0.24, 0.42]
    rows[2, 0, :3] = [1, 1, 1, 0.2, 0.4], [2, 0.5, 0.6, 0.5, 0.5], [0, 0.7, 0.1, 0.21, 0.35]
    rows[2, 0, 4] = [9, 9, 9, 9, 9]  # after the end
    return rows


def errors_of(kind, x, labels):
    """Yolov3 with its defaults, or RegionLoss without `rescore` and `bias_match`."""
    anchors, errors = ANCHORS[[3, 0]] if kind == "v3" else ANCHORS[:2], np.zeros((3, 2, 8, 4, 5))
    for n, rows in enumerate(labels[:, 0]):
        rows, boxes, taken = rows[: list(rows[:, 3]).index(0)], list(each_box(x[n], anchors)), set()
        for (i, j, slot), t, box in boxes:
            if all(iou(corners(box), corners(row[1:])) <= 0.2 for row in rows):
                o = sigmoid(t[4])
                errors[n, slot, 4, i, j] = o if kind == "v3" else 0.5 * o * o * (1 - o)
        for label, cx, cy, w, h in rows:
            cell = min(int(cy * 4), 3), min(int(cx * 5), 4)
            here = [found for found in boxes if found[0][:2] == cell]
            sizes = ANCHORS / [5, 4] if kind == "v3" else [box[2:] for _, _, box in here]
            fits = [iou(np.r_[0, 0, size], np.r_[0, 0, w, h]) for size in sizes]
            for (i, j, slot), t, _ in here:
                s, e, hot = sigmoid(t), errors[n, slot, :, i, j], np.arange(C) == label
                goal = np.r_[cx * 5 - j, cy * 4 - i, np.log([w * 5, h * 4] / anchors[slot])]
                box = 5 * (2 - w * h) * (np.r_[s[:2], t[2:4]] - goal)
                if kind == "v2" and slot == np.argmax(fits):
                    slope = np.r_[(s * (1 - s))[:2], 1, 1, s[4] * (1 - s[4])]
                    e[:] = np.r_[np.r_[box, s[4] - 1] * slope, softmax(t[5:]) - hot]
                elif kind == "v3" and ((own := fits[[3, 0][slot]]) == max(fits) or own > 0.5):
                    changed = hot | ((i, j, slot) not in taken)
                    e[:] = np.r_[box, s[4] - 1, np.where(changed, s[5:] - 0.05 - 0.9 * hot, e[5:])]
                    taken.add((i, j, slot))
    return errors.reshape(x.shape)


def output(name, layer, kind, least, *shapes):
    heads = {f"head{index}": shape for index, shape in enumerate(shapes)}
    return Case(name, layer, heads, expected=partial(detections, kind, least), backward=False)


def loss(kind, layer):
    return Case(
        f"{kind}-loss",
        layer,
        {"head": HEAD, "label": truth()},
        expected=lambda *arrays: (errors_of(kind, *arrays) ** 2).sum() / 3,
        skip={"gradient": "by design it is not the loss's derivative"},
    )


LOSSES = {"v3": loss("v3", V3_LOSS(SLOTS)), "v2": loss("v2", REGION("rescore: 0 bias_match: 0"))}
CASES = [
    output("v3", V3_OUTPUT(f"{V3} confidence_threshold: 0.6"), "v3", 0.6, HEAD, FINE),
    output("v3-nothing", V3_OUTPUT(f"{V3} confidence_threshold: 1"), "v3", 1, HEAD, FINE),
    output("v2", V2_OUTPUT(V2), "v2", 0.3, HEAD),
    output("v2-two-heads", V2_OUTPUT(V2), "v2", 0.3, HEAD, (3, 16, 2, 2)),
    output("port", PORT(V2), "port", 0.3, HEAD),
    *LOSSES.values(),
    *[
        Case(
            f"reorg-{s}-{reverse}",
            REORG(f"stride: {s} reverse: {reverse}"),
            {"x": (2, 2 * s * s, 2 * s, 3 * s)},
            expected=partial(reorg, s, reverse),
        )
        for s, reverse in product((2, 3), (False, True))
    ],
]
test_layer = layer_tests(CASES)


def run(layer, **inputs):
    case = Case("", layer, inputs)
    net = minicaffe.Net(case.text(layer))
    net.forward(**case.arrays)
    return net


@pytest.mark.parametrize("kind", LOSSES)
def test_gradient_is_the_errors(kind):
    arrays = LOSSES[kind].arrays
    net = run(f"{LOSSES[kind].layer} loss_weight: 2", **arrays)
    net.backward()
    expected = 2 * errors_of(kind, *arrays.values()) / 3
    np.testing.assert_allclose(net.blobs["head"].diff, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("kind", "period"), [("v3", 16), ("v2", 10)])
def test_log_line_resumes(kind, period, caplog):
    """A head of zeros has an objectness of a half, and its classes a half or a third."""
    arrays = {"head": np.zeros(HEAD), "label": truth()}
    caplog.set_level(logging.INFO, "minicaffe")
    first, second = (run(LOSSES[kind].layer, **arrays) for _ in range(2))
    for _ in range(period - 2):
        first.forward()
    assert "noobj" not in caplog.text
    second.layers[-1].restore_state(first.layers[-1].saved_state())
    caplog.clear()
    first.forward(), second.forward(), second.forward()
    line, resumed = caplog.messages
    assert line == resumed
    figures = dict(zip(line.split()[::2], map(float, line.split()[1::2]), strict=True))
    assert list(figures) == ["noobj:", "obj:", "iou:", "cat:", "recall:", "recall75:", "count:"]
    assert figures["noobj:"] == figures["obj:"] == 0.5
    assert (figures["cat:"], figures["count:"]) == ((0.5, 8) if kind == "v3" else (0.333333, 5))


def test_settings_without_effect_are_named(caplog):
    run(V3_LOSS(f"{SLOTS} object_scale: 5 noobject_scale: 1"), head=HEAD, label=truth())
    assert caplog.messages[-1].endswith("have no effect: object_scale.")


def test_thresholds_at_their_edge():
    """Two equal boxes score exactly a half, and have an IoU of exactly 1."""
    head = np.zeros((1, 12, 1, 1))
    head[0, 5::6] = 99
    both = (
        "num_classes: 1 num_box: 2 biases: [1, 1, 1, 1] confidence_threshold: 0.5 nms_threshold: 1"
    )
    assert run(V2_OUTPUT(both), x=head).blobs["y"].data.tolist() == [[[[0, 1, 0.5, 0, 0, 1, 1]]]]
    third = V3_OUTPUT(f"{both} mask: [0, 1] mask_group_num: 1 anchors_scale: 1")
    assert run(third, x=head).blobs["y"].data.tolist() == [[[[0, *[-1] * 6]]]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e4])
def test_outputs_survive_wild_heads(value):
    head = np.random.default_rng(0).choice([value, 1.0], HEAD)
    for layer in (V2_OUTPUT(V2), V3_OUTPUT(V3), PORT(V2)):
        assert np.isfinite(run(layer, x=head).blobs["y"].data[..., :3]).all()


def darknet(section, x):
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromDarknet"):
        pytest.skip("this OpenCV has no Darknet importer")
    text = "[net]\nchannels={}\nheight={}\nwidth={}\n".format(*x.shape[1:]) + section
    net = cv2.dnn.readNetFromDarknet(np.frombuffer(text.encode(), np.uint8))
    net.setInput(x)
    return net.forward()


def test_reorg_against_opencv():
    x = np.random.default_rng(0).normal(size=(2, 8, 4, 6)).astype(np.float32)
    assert np.array_equal(
        run(REORG("stride: 2"), x=x).blobs["y"].data, darknet("[reorg]\nstride=2\n", x)
    )


def test_boxes_and_scores_against_opencv():
    x = np.random.default_rng(0).normal(size=(1, *HEAD[1:])).astype(np.float32)
    x[:, [2, 3, 10, 11]] -= 2  # so that none is clipped to the whole image
    region = f"[region]\nanchors=1,1.5,2.5,2\nclasses={C}\nnum=2\nsoftmax=1\nthresh=0\n"
    theirs = darknet(region, x).reshape(-1, 5 + C)
    ours = run(PORT(f"num_classes: {C} num_box: 2 {BIASES} nms_threshold: 1"), x=x).blobs["y"].data
    expected = np.c_[theirs[:, 5:].argmax(axis=1), theirs[:, 5:].max(axis=1), theirs[:, :4]]
    np.testing.assert_allclose(ours[0, 0, :, 1:], expected, rtol=1e-5, atol=1e-6)


def labelled(*row):
    rows = truth()
    rows[1, 0, 0] = row
    return {"head": HEAD, "label": rows}


FED = {"head": HEAD, "label": truth()}


@pytest.mark.parametrize(
    ("layer", "inputs", "message"),
    [
        (V3_LOSS(f"{SLOTS} iou_loss: GIOU"), FED, "only MSE"),
        (V3_LOSS(f"{SLOTS} use_focal_loss: true"), FED, "use_focal_loss"),
        (V3_LOSS("mask: 0"), FED, "1 mask values"),
        (V3_LOSS("mask: [0, 4]"), FED, "uses anchor 4"),
        (V3_LOSS("mask: [0, 1] anchors_scale: 0"), FED, "anchors_scale is 0"),
        (REGION("biases: 1"), FED, "pairs"),
        (REGION("coords: 5"), FED, "coords is 5"),
        (REGION(""), {**FED, "head": (3, 17, 4, 5)}, "16 channels"),
        (REGION(""), {**FED, "head": np.full(HEAD, np.nan)}, "not finite"),
        (REGION(""), {**FED, "label": (3, 1, 5, 8)}, "yolo_data_type: 1"),
        (REGION(""), labelled(3, 0.5, 0.5, 0.1, 0.1), "image 1 has class 3"),
        (REGION(""), labelled(0, 50, 50, 10, 10), "fractions of the image"),
        (REGION(""), labelled(0, 0.5, 0.5, 0.1, 0), "sizes above 0"),
        (V3_OUTPUT(f"{V3} gaussian_box: true"), {"x": HEAD}, "gaussian_box"),
        (V3_OUTPUT(f"{V3} mask_group_num: 0"), {"x": HEAD}, "must agree"),
        (V3_OUTPUT(V3), {"x": HEAD, "z": (2, 16, 1, 1)}, "batch size"),
        (V2_OUTPUT(f"{V2} nms_threshold: 0"), {"x": HEAD}, "above 0"),
        (V2_OUTPUT(BIASES), {"x": HEAD}, "uses anchor 4"),
        (PORT(f"{V2} keep_top_k: 5"), {"x": HEAD}, "keep_top_k is a setting of SSD's"),
        (PORT(f"{V2} side: 13"), {"x": HEAD}, "remove side"),
        (REORG(""), {"x": HEAD}, "needs a stride"),
        (REORG("stride: 2"), {"x": HEAD}, "height and width"),
        (REORG("stride: 3 reverse: true"), {"x": HEAD}, "multiple of 9"),
    ],
)
def test_refusal(layer, inputs, message):
    with pytest.raises(MinicaffeError, match=message):
        run(layer, **inputs)


def test_a_resumed_solver_logs_and_learns_the_same(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    layers = f"""
        layer {{ name: "bias" type: "Bias" bottom: "head" top: "biased" }}
        layer {{ name: "loss" bottom: "biased" bottom: "label" top: "y" {REGION("")} }}"""
    case = Case("", layers, FED)
    (tmp_path / "net.prototxt").write_text(case.text(layers))
    (tmp_path / "solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0.01 lr_policy: "fixed" iter_size: 2 snapshot: 3 '
        'snapshot_prefix: "run"'
    )
    caplog.set_level(logging.INFO, "minicaffe")
    whole, resumed = (minicaffe.get_solver("solver.prototxt") for _ in range(2))
    for solver, name in product((whole, resumed), FED):
        solver.net.blobs[name].data = case.arrays[name]
    whole.step(5)
    resumed.restore("run_iter_3.solverstate")
    resumed.step(2)
    first, second = (line for line in caplog.messages if line.startswith("noobj"))
    assert first == second
    assert np.array_equal(whole.net.params["bias"][0].data, resumed.net.params["bias"][0].data)
