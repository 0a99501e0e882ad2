"""The priors and detections of FaceBoxes, TextBoxes and RefineDet, and Proposal."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import NetError
from tests.harness import Case, layer_tests, uniform
from tests.layers import test_ssd as ssd
from tests.layers.outside_judges import in_opencv
from tests.layers.small_nets import build


def in_dialect(name, dialect, case, **changes):
    return replace(case, id=name, layer=f'dialect: "{dialect}" {case.layer}', **changes)


def face_priors(*bottoms):
    boxes = []
    for row, column in np.ndindex(3, 4):
        for side, shifts in ((32, [-16, -8, 0, 8]), (64, [-16, 0]), (128, [0])):
            for y, x in product(shifts, shifts):
                centre = np.array([(column + 0.5) * 12 + x, (row + 0.5) * 10 + y])
                boxes += [(centre + sign * (side - 1) / 2) / (48, 30) for sign in (-1, 1)]
    return np.stack([np.ravel(boxes), np.full(3 * 4 * 21 * 4, 0.1)])[None]


def refined(name, bottoms=5, **changes):
    options, nms = ssd.DEFAULTS | changes, {"nms_threshold": 0.3}

    def formula(offsets, scores, priors, objectness=None, moves=None):
        rows, scores = [], scores.reshape(2, 40, 3).copy()
        if objectness is not None:
            scores[objectness[:, 1::2] < options.get("objectness_score", 0.01)] = 1, 0, 0
        for n in range(2):
            own = priors.reshape(2, 40, 4).copy()
            for k in range(40) if moves is not None else ():
                move = moves[n].reshape(40, 4)[k] * own[1, k]
                own[0, k] = ssd.decode(move, own[0, k], options["code_type"], 0)
            found = ssd.plain_detections(options, nms, offsets[n, None], scores[n, None], own)
            rows += [[n, *row[1:]] for row in found[0, 0]]
        return np.array([[rows]])

    case = ssd.detections(name, normalized_bbox=True, **changes)
    more = {"objectness": uniform((2, 80), -0.2, 1, 5), "moves": uniform((2, 160), -2, 2, 6)}
    inputs = dict(list((case.inputs | more).items())[:bottoms])
    return in_dialect(name, "refinedet", plain_fields(case), inputs=inputs, expected=formula)


def plain_fields(case):
    """Without OpenCV's fields."""
    layer = case.layer.replace("normalized_bbox: true", "").replace("clip: false", "")
    return replace(case, layer=layer)


def outlined(name, width, **changes):
    options, sets = ssd.DEFAULTS | changes, 1 if changes.get("share_location", True) else 3

    def formula(offsets, scores, priors):
        offsets, (boxes, variances) = offsets.reshape(2, 40, sets, width), priors.reshape(2, 40, 4)
        rows = []
        for row in ssd.plain_detections(
            options, {"nms_threshold": 0.3}, offsets[..., :4], scores, priors
        )[0, 0]:
            n, label = int(row[0]), int(row[1])
            if label < 0:
                rows.append([n] + [-1] * (width + 2))
                continue
            [k] = np.flatnonzero(scores[n].reshape(40, 3)[:, label] == row[2])
            (x1, y1, x2, y2), t = boxes[k], offsets[n, k, label % sets, 4:]
            starts = [x1, y1, x2, y1, x2, y2, x1, y2]
            if width == 9:
                starts = [(x1 + x2) / 2, (y1 + y2) / 2] * 2
            unit = np.resize(variances[k, :2] * (x2 - x1, y2 - y1), len(starts))
            height = [np.exp(variances[k, 3] * t[4]) * (y2 - y1)] * (width == 9)
            rows.append([*row, *(starts + t[: len(starts)] * unit), *height])
        return np.array([[rows]])

    case = plain_fields(ssd.detections(name, **changes))
    inputs = case.inputs | {"offsets": uniform((2, 40 * sets * width), -1, 1, seed=3)}
    return in_dialect(name, "textboxes++", case, inputs=inputs, expected=formula)


def proposal(name, info, before=60, after=12, least=None, dialect="", stride=8, size=(5, 6)):
    """Ratios 0.5 and 1.5 of base size 16 give sides (23, 12) and (13, 20)."""
    opencv = dialect == "opencv" or len(info) < 4

    def formula(scores, offsets, info):
        found, info = [], info.ravel()
        image = np.floor(info[1::-1]) if opencv else info[1::-1]
        anchors = [np.multiply(sides, s) for sides in ((23, 12), (13, 20)) for s in (1, 2.5)]
        for i, j, a in np.ndindex(*size, 4):
            centre, reach = np.multiply((j, i), stride) + 7.5, (anchors[a] - 1) / 2
            anchor = np.concatenate([centre - reach, centre + reach])
            box = ssd.decode(offsets[0, 4 * a : 4 * a + 4, i, j], anchor, "CENTER_SIZE", 1)
            box, score = box.clip(0, np.tile(image, 2) - 1), scores[0, 4 + a, i, j]
            limit = 0 if dialect else least or 16 * (not opencv)
            if limit and (box[2:] - box[:2] + 1 < limit * info[2:4][::-1]).any():
                score = 0
            found += [(score, box)] * bool(score > 0 or not opencv)
        kept = []
        for score, box in sorted(found, key=lambda pair: -pair[0])[:before]:
            if all(ssd.overlap(box, other, 1) <= 0.5 for _, other in kept):
                kept.append((score, box))
        kept = (kept + [(0, np.zeros(4))] * after * opencv)[:after]
        scores = np.array([score for score, _ in kept])
        return np.array([[0, *box] for _, box in kept]), scores[:, None] if opencv else scores

    fields = f"ratio: 0.5 ratio: 1.5 scale: 1 scale: 2.5 feat_stride: {stride} nms_thresh: 0.5 "
    fields += f"pre_nms_topn: {before} post_nms_topn: {after} " + f"min_size: {least}" * bool(least)
    inputs = {
        "scores": uniform((1, 8, *size), -0.2, 1),
        "offsets": uniform((1, 16, *size), -0.4, 0.4, seed=1),
        "info": np.array([info], np.float32),
    }
    text = f'dialect: "{dialect}" ' * bool(dialect)
    text += f'type: "Proposal" proposal_param {{ {fields} }}'
    return Case(f"Proposal-{name}", text, inputs, tops=2, expected=formula, backward=False)


DOUBLED = [(0.5, 0.5), (0.5, 1)]
OPENCV_PROPOSALS = [
    proposal("three-values", [40, 50, 1.5]),
    proposal("opencv", [40.7, 50.2, 1, 1], least=20, dialect="opencv", stride=16),
    proposal("padded", [40, 50, 1], before=9),
    proposal("many", [160, 200, 1], before=900, after=700, size=(20, 25)),
]
CASES = [
    in_dialect(
        "faceboxes",
        "faceboxes",
        ssd.priors("", "min_size: [32, 64, 128]", []),
        expected=face_priors,
    ),
    in_dialect(
        "faceboxes-ratio",
        "faceboxes",
        ssd.priors(
            "", "min_size: 8 max_size: 18 aspect_ratio: 4 flip: false", [(7, 7), (12, 12), (16, 4)]
        ),
    ),
    in_dialect(
        "textboxes",
        "textboxes",
        ssd.priors(
            "",
            "min_size: 12.5 max_size: 32",
            [(12.5, 12.5), (20, 20)],
            offsets=DOUBLED,
            limits=(0, 1),
        ),
    ),
    in_dialect(
        "textboxes-unclipped",
        "textboxes",
        ssd.priors("", "min_size: 20 clip: false", [(20, 20)], offsets=DOUBLED),
    ),
    ssd.priors(
        "denser",
        "min_size: 20.5 offset: 0.25 denser_prior_boxes: true",
        [(20, 20)],
        offsets=[(0.25, 0.25), (0.25, 1)],
    ),
    refined("refinedet", objectness_score=0.4),
    refined("refinedet-corners", code_type="CORNER_SIZE", keep_top_k=6),
    refined("refinedet-screened", bottoms=4, background_label_id=1),
    refined("refinedet-plain", bottoms=3),
    outlined("polygons", 12),
    outlined("polygons-unshared", 12, share_location=False, use_polygon=True, keep_top_k=9),
    outlined("polygons-none", 12, confidence_threshold=2),
    outlined("rotated", 9, use_polygon=False),
    proposal("pvanet", [40, 50, 0.7, 1.2, 1, 1]),
    proposal("small-boxes-stay", [40.5, 50, 2, 1], before=500, after=100, least=14),
    proposal("faster-rcnn", [40, 50, 1.5], after=40, least=14),
    proposal("nothing", [40, 50, 1], least=99),
    *OPENCV_PROPOSALS[:3],
]
test_layer = layer_tests(CASES)
BY_ID = {case.id: case for case in CASES}


@pytest.mark.parametrize("case", OPENCV_PROPOSALS, ids=lambda case: case.id)
def test_proposal_matches_opencv(case, tmp_path):
    theirs = in_opencv(case, tmp_path)
    ours = build(case.layer, tops=2, force=False, **case.inputs).forward()
    count = np.count_nonzero(ours["y1"])  # OpenCV leaves the other rows unset
    assert count > 3
    for found, expected in zip((ours["y0"], ours["y1"]), theirs, strict=True):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found[:count], expected[:count], atol=1e-4)


def test_the_number_of_proposals_reaches_the_next_layer():
    case = BY_ID["Proposal-small-boxes-stay"]
    text = f"""
        layer {{ bottom: ["scores", "offsets", "info"] top: "regions" {case.layer} }}
        layer {{ type: "ROIPooling" bottom: ["scores", "regions"] top: "pooled"
                 roi_pooling_param {{ pooled_h: 2 pooled_w: 2 spatial_scale: 0.125 }} }}
        layer {{ type: "TanH" bottom: "pooled" top: "y" }}"""
    net = build(text, **case.inputs)
    assert net.blobs["y"].shape[0] == 100
    count = len(case.expected(*case.arrays.values())[0])
    for info, rows in ((case.inputs["info"], count), (np.zeros((1, 4)), 1)) * 2:
        assert len(net.forward(**case.inputs | {"info": info})["y"]) == rows
        assert not net.backward(y=np.ones(net.blobs["y"].shape))["offsets"].any()


def test_predict_gives_the_upright_boxes_of_outlines(tmp_path):
    text = """
        input: "x" input_shape { dim: [1, 14, 1, 1] }
        layer { type: "Slice" bottom: "x" top: ["offsets", "scores"]
                slice_param { slice_point: 12 } }
        layer { type: "PriorBox" bottom: "x" top: "priors"
                prior_box_param { min_size: 4 img_size: 8 } }
        layer { type: "DetectionOutput" dialect: "textboxes++" top: "y"
                bottom: ["offsets", "scores", "priors"]
                detection_output_param { num_classes: 2 code_type: CENTER_SIZE } }"""
    (tmp_path / "net.prototxt").write_text(text)
    x = np.eye(14, dtype=np.float32)[-1].reshape(1, 14, 1, 1)
    [prediction] = minicaffe.predict(tmp_path / "net.prototxt", x)
    assert [(r.index, r.box) for r in prediction.results] == [(1, (0.25, 0.25, 0.75, 0.75))]


@pytest.mark.parametrize(
    ("name", "old", "new", "shapes", "message"),
    [
        ("faceboxes", "min_size: [32, 64, 128]", "width: 3 height: 3", {}, "not width"),
        ("textboxes", "min_size", "denser_prior_boxes: false min_size", {}, "always doubles"),
        ("PriorBox-denser", "offset: 0.25", "offset_h: 1 offset_w: 1", {}, "not offset_h"),
        (
            "refinedet",
            '"refinedet"',
            '"ssd"',
            {},
            'objectness_score belongs to dialect "refinedet"',
        ),
        ("refinedet-corners", '"refinedet"', '"opencv"', {}, 'five need dialect "refinedet"'),
        ("refinedet", "num_classes", "clip: true num_classes", {}, 'clip belongs to.*"opencv"'),
        ("refinedet", "", "", {"objectness": (2, 40)}, "first stage's scores, 2 for each of 40"),
        ("refinedet", "", "", {"moves": (1, 160)}, "first stage's offsets.*batch of 2"),
        ("refinedet-plain", '"refinedet"', '""', {"offsets": (2, 320)}, 'for 80.*"textboxes"'),
        ("polygons", '"textboxes++"', '""', {}, r'for 120, at 4 each.*"textboxes\+\+"'),
        ("polygons", "CENTER_SIZE", "CORNER", {}, "only for code_type: CENTER_SIZE"),
        ("rotated", '"textboxes++"', '"ssd"', {}, "use_polygon belongs"),
        ("Proposal-pvanet", "scale: 1 scale: 2.5", "", {}, "needs a ratio and a scale"),
        ("Proposal-pvanet", "ratio: 0.5", "ratio: 0", {}, "above 0"),
        ("Proposal-pvanet", "topn: 12", "topn: 0", {}, "post_nms_topn must be at least 1"),
        ("Proposal-pvanet", "", "", {"scores": (2, 8, 5, 6)}, "one image at a time"),
        ("Proposal-pvanet", "", "", {"offsets": (1, 16, 5, 5)}, "offsets 1×16×H×W"),
        ("Proposal-pvanet", "", "", {"info": (1,)}, "height, width and scale"),
        ("Proposal-faster-rcnn", "", "", {"info": (2,)}, "third value"),
    ],
)
def test_mistakes_are_explained(name, old, new, shapes, message):
    with pytest.raises(NetError, match=message):
        build(BY_ID[name].layer.replace(old, new), **BY_ID[name].inputs | shapes)


@pytest.mark.parametrize(
    "field", ["side: 13", "num_box: 5", "coords: 4", "nms_threshold: 0.45", 'label_map_file: "a"']
)
def test_the_default_reading_refuses_the_fields_of_yolo(field):
    case = ssd.detections("")
    with pytest.raises(NetError, match='belongs to dialect "yolo"'):
        build(case.layer.replace("num_classes", f"{field} num_classes"), **case.inputs)
