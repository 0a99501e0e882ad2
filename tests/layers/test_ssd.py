"""PriorBox and DetectionOutput against plain formulas."""

from math import sqrt

import numpy as np
import pytest

from minicaffe.errors import NetError
from tests.harness import Case, layer_tests, uniform
from tests.layers.small_nets import build

MAP_AND_IMAGE = {"map": (2, 1, 3, 4), "image": (2, 1, 30, 48)}


def prior_box(fields):
    return f'type: "PriorBox" prior_box_param {{ {fields} }}'


def priors(name, fields, sizes, **given):
    def formula(*bottoms, step=(12, 10), image=(48, 30), offsets=((0.5, 0.5),), **more):
        boxes = []
        for row, column in np.ndindex(3, 4):
            for size in np.array(sizes):
                for offset in offsets:
                    centre = np.add((column, row), offset) * step
                    boxes += [(centre - size / 2) / image, (centre + size / 2) / image]
        boxes = np.clip(boxes, *more.get("limits", (-9, 9))).ravel()
        return np.stack([boxes, np.resize(more.get("variance", 0.1), boxes.size)])[None]

    return Case(
        f"PriorBox-{name}",
        prior_box(fields),
        MAP_AND_IMAGE,
        expected=lambda *bottoms: formula(**given),
        backward=False,
    )


def overlap(a, b, pixel):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    if (sides < 0).any():
        return 0
    shared, first, second = (np.prod(s + pixel) for s in (sides, a[2:] - a[:2], b[2:] - b[:2]))
    return shared and shared / (first + second - shared)


def decode(offset, prior, code, pixel):
    size = prior[2:] - prior[:2] + pixel
    if code == "CENTER_SIZE":
        centre, reach = prior[:2] + size * (0.5 + offset[:2]), size * np.exp(offset[2:]) / 2
        return np.concatenate([centre - reach, centre + reach])
    return prior + offset * (np.tile(size, 2) if code == "CORNER_SIZE" else 1)


DEFAULTS = {
    "num_classes": 3,
    "share_location": True,
    "background_label_id": 0,
    "code_type": "CENTER_SIZE",
    "variance_encoded_in_target": False,
    "keep_top_k": -1,
    "confidence_threshold": 0.3,
    "normalized_bbox": True,
    "clip": False,
}


def plain_detections(options, nms, offsets, scores, priors, image=None):
    pixel, rows = 1 - options["normalized_bbox"], []
    boxes, variances = priors.reshape(2, -1, 4)
    offsets = offsets.reshape(len(offsets), len(boxes), -1, 4)
    if not options["variance_encoded_in_target"]:
        offsets = offsets * variances[:, None]
    for n, table in enumerate(scores.reshape(len(scores), len(boxes), -1)):
        found = []
        for label in sorted({*range(table.shape[1])} - {options["background_label_id"]}):
            order = np.argsort(-table[:, label], kind="stable")
            order = [k for k in order if table[k, label] > options.get("confidence_threshold", -9)]
            accepted, threshold = [], nms["nms_threshold"]
            for k in order[: nms.get("top_k")]:
                offset = offsets[n, k, 0 if options["share_location"] else label]
                box = decode(offset, boxes[k], options["code_type"], pixel)
                if options["clip"]:
                    box = box.clip(0, np.tile(image.shape[:1:-1], 2) - 1 if pixel else 1)
                if all(overlap(box, other, pixel) <= threshold for other in accepted):
                    accepted.append(box)
                    found.append([n, label, table[k, label], *box])
                    threshold *= nms.get("eta", 1) if threshold > 0.5 else 1
        best = sorted(found, key=lambda row: -row[2])[: options["keep_top_k"] % 10**6]
        rows += [row for row in found if row in best]
    return np.array([[rows or [[n] + [-1] * 6 for n in range(len(scores))]]])


def words(options):
    return " ".join(
        f"{k}: {str(v).lower() if isinstance(v, bool) else v}" for k, v in options.items()
    )


def detections(name, nms=None, scores=None, spread=1, **changes):
    """Two images and 40 priors, most of which overlap others."""
    options = {k: v for k, v in (DEFAULTS | changes).items() if v is not None}
    nms, scale = {"nms_threshold": 0.3} | (nms or {}), 1 if options["normalized_bbox"] else 100
    low = uniform((40, 2), -0.1, 0.6, seed=1)
    boxes = np.hstack([low, low + uniform((40, 2), 0.3, 0.6, seed=2)]) * scale
    inputs = {
        "offsets": uniform((2, 160 if options["share_location"] else 480), -spread, spread, seed=3),
        "scores": uniform((2, 120), -0.1, 1, seed=4) if scores is None else scores,
        "priors": np.stack([boxes.ravel(), np.resize([0.1, 0.15, 0.2, 0.25], 160)])[None],
    }
    if options["clip"] and scale > 1:
        inputs["image"] = np.zeros((2, 1, 80, 90))
    fields = f"{words(options)} nms_param {{ {words(nms)} }}"
    return Case(
        f"DetectionOutput-{name}",
        f'type: "DetectionOutput" detection_output_param {{ {fields} }}',
        inputs,
        expected=lambda *arrays: plain_detections(options, nms, *arrays),
        backward=False,
    )


ROOT = sqrt(2)
TIED = np.random.RandomState(0).randint(0, 4, (2, 120)) / 4
CASES = [
    priors(
        "ratios",
        "min_size: 8 max_size: 18 aspect_ratio: [2, 1, 0.5] variance: [.1, .1, .2, .2] clip: false",
        [(8, 8), (12, 12), (8 * ROOT, 8 / ROOT), (8 / ROOT, 8 * ROOT)],
        variance=[0.1, 0.1, 0.2, 0.2],
    ),
    priors(
        "several",
        "min_size: [6, 20] aspect_ratio: 4 flip: false clip: true variance: 0.3",
        [(6, 6), (12, 3), (20, 20), (40, 10)],
        limits=(0, 1),
        variance=0.3,
    ),
    priors("truncated", "min_size: 8.9 max_size: 18.9", [(8, 8), (12, 12)]),
    priors(
        "step",
        "min_size: 8 step: 16 offset: 0 img_size: 60",
        [(8, 8)],
        step=(16, 16),
        image=(60, 60),
        offsets=[(0, 0)],
    ),
    priors("image", "min_size: 8 img_h: 60 img_w: 40", [(8, 8)], step=(10, 20), image=(40, 60)),
    priors(
        "explicit",
        "width: [5, 9.5] height: [7, 3] offset_w: [0, 1] offset_h: [0.5, 0] step_h: 8 step_w: 9 "
        "variance: 0.1 clip: false",
        [(5, 7), (9.5, 3)],
        step=(9, 8),
        offsets=[(0, 0.5), (1, 0)],
    ),
    detections("plain"),
    detections("limits", {"top_k": 9, "nms_threshold": 0.45}, keep_top_k=7),
    detections("roomy", {"top_k": 100}, keep_top_k=200),
    detections("corner", code_type="CORNER"),
    detections("inverted", code_type="CORNER", variance_encoded_in_target=True, spread=0.5),
    detections("corner-size", code_type="CORNER_SIZE", clip=True),
    detections("clipped", clip=True),
    detections("unshared", share_location=False, background_label_id=1),
    detections(
        "everything", {"nms_threshold": 1}, confidence_threshold=None, background_label_id=-1
    ),
    detections("ties", {"top_k": 12}, TIED, confidence_threshold=0.25, keep_top_k=5),
    detections("eta", {"nms_threshold": 0.8, "eta": 0.9}),
    detections("pixels", normalized_bbox=False, clip=True),
    detections("one-image-empty", scores=TIED * [[0], [1]]),
    detections("nothing", confidence_threshold=2),
    detections("keep-none", keep_top_k=0),
]
test_layer = layer_tests(CASES)


def test_the_number_of_detections_follows_each_pass():
    case = detections("")
    net = build(case.layer, force=False, **case.inputs)
    assert net.blobs["y"].shape == (1, 1, 1, 7)
    first = net.forward()["y"].copy()
    blank = {**case.inputs, "scores": np.full((2, 120), np.nan)}
    assert net.forward(**blank)["y"].tolist() == [[[[0] + [-1] * 6, [1] + [-1] * 6]]]
    np.testing.assert_array_equal(net.forward(**case.inputs)["y"], first)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("", "needs a min_size"),
        ("min_size: -3", "above 0"),
        ("min_size: [4, 8] max_size: 9", "one for each min_size"),
        ("min_size: 8 max_size: 8", "larger"),
        ("min_size: 8 aspect_ratio: 0", "aspect_ratio"),
        ("min_size: 8 variance: [0.1, 0.2]", "one variance or four"),
        ("min_size: 8 step: 2 step_h: 2", "either step or"),
        ("min_size: 8 img_h: 20", "img_w above 0"),
        ("min_size: 8 width: 2 height: 2", "one kind only"),
        ("width: [2, 3] height: 2", "one height for each width"),
        ("min_size: 8 offset_h: 0.5", "one offset_h for each offset_w"),
    ],
)
def test_prior_box_mistakes_are_explained(fields, message):
    with pytest.raises(NetError, match=message):
        build(prior_box(fields), **MAP_AND_IMAGE)


@pytest.mark.parametrize(
    ("fields", "shapes", "message"),
    [
        ("num_classes: 1", {}, "besides the background"),
        ("num_classes: 2", {}, "num_classes is 2.*3 scores for each of the 10 priors"),
        ("num_classes: 3", {"priors": (1, 2, 24)}, "holds 6 priors.*offsets for 10.*FaceBoxes"),
        ("num_classes: 3", {"priors": (1, 40)}, "must be priors"),
        ("num_classes: 3", {"scores": (2, 30)}, "batch size"),
        ("num_classes: 3 nms_param { eta: 2 }", {}, "eta is 2"),
        ("num_classes: 3 clip: true normalized_bbox: false", {}, "fourth bottom"),
    ],
)
def test_detection_output_mistakes_are_explained(fields, shapes, message):
    shapes = {"offsets": (1, 40), "scores": (1, 30), "priors": (1, 2, 40)} | shapes
    with pytest.raises(NetError, match=message):
        build(f'type: "DetectionOutput" detection_output_param {{ {fields} }}', **shapes)
