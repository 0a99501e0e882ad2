"""DetectionEvaluate, SegAccuracy, and Accuracy's min_is_better."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from minicaffe import Net
from minicaffe.errors import MinicaffeError
from minicaffe.layers.base import Context
from tests.harness import Case, labels, layer_tests


def iou(a, b):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = sides.clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def matches(found, truth, difficult):
    """The plain version, a detection at a time."""
    found, truth = found[0, 0], truth[0, 0]
    counted = (truth[:, 7] == 0) | difficult
    rows = [[-1, label, (truth[counted, 1] == label).sum(), -1, -1] for label in (1, 2, 3)]
    for key in sorted({tuple(row[:2]) for row in found}):
        own = [row for row in found if tuple(row[:2]) == key]
        free = rivals = [i for i, row in enumerate(truth) if tuple(row[:2]) == key]
        for row in sorted(own, key=lambda row: -row[2]) if rivals else own:
            overlaps = [iou(row[3:], truth[i, 3:7]) for i in rivals]
            best = rivals[np.argmax(overlaps)] if max(overlaps, default=0) >= 0.5 else None
            verdict = [1, 0] if best in free else [0, 1]
            rows.append([*row[:3], *(verdict if best is None or counted[best] else [0, 0])])
            free = [i for i in free if i != best]
    return np.array(rows)[None, None]


def scene():
    random = np.random.RandomState(0)
    low = random.uniform(0, 0.4, (12, 2))
    ids = [np.arange(12) // 4, random.randint(1, 3, 12), np.zeros(12)]
    truth = np.column_stack([*ids, low, low + 0.5, np.arange(12) % 3 == 0])
    found = truth[random.randint(12, size=60), :7]
    found[:, 2], found[::7, 1], found[::11, 0] = random.rand(60), 3, 3
    found[:, 3:] += random.normal(0, 0.06, (60, 4))
    return {"found": found[None, None], "truth": truth[None, None]}


def segment_figures(scores, true, ignore=()):
    kept, classes = ~np.isin(true.ravel(), ignore), range(scores.shape[1])
    pair = true.ravel()[kept], (classes[-1] - scores[:, ::-1].argmax(1)).ravel()[kept]
    recall = metrics.recall_score(*pair, labels=np.unique(pair[0]), average="macro")
    mean_iou = metrics.jaccard_score(*pair, labels=classes, average="macro", zero_division=1)
    return np.reshape([metrics.accuracy_score(*pair), recall, mean_iou], (1, 1, 1, 3))


EVALUATE = 'type: "DetectionEvaluate" detection_evaluate_param { num_classes: 4 %s }'
SEGMENT = 'type: "SegAccuracy" seg_accuracy_param { %s }'
PIXELS = labels((2, 1, 5, 7), 5)
CASES = [
    *(
        Case(
            f"evaluate-{counts}",
            EVALUATE % f"evaluate_difficult_gt: {counts}",
            scene(),
            expected=lambda found, truth, counts=counts: matches(found, truth, counts),
            backward=False,
        )
        for counts in (True, False)
    ),
    Case(
        "segment",
        SEGMENT % "ignore_label: [1, 4] metric: PixelIOU",
        {"x": (2, 4, 5, 7), "label": PIXELS},
        expected=lambda x, true: segment_figures(x, true, (1, 4)),
        backward=False,
    ),
    Case(
        "segment-ties-and-absent-classes",
        SEGMENT % "",
        {
            "x": labels((2, 7, 5, 7), 2) - 3 * (np.arange(7) > 4)[:, None, None],
            "label": PIXELS[:, 0],
        },
        expected=segment_figures,
        backward=False,
    ),
    Case(
        "lowest-first",
        'type: "Accuracy" accuracy_param { min_is_better: true top_k: 2 }',
        {"x": (30, 5), "label": labels(30, 5)},
        expected=lambda x, true: np.array(metrics.top_k_accuracy_score(true, -x, k=2)),
        backward=False,
    ),
]
test_layer = layer_tests(CASES)


def build(layer, context=None, **inputs):
    case = Case("", layer, inputs, backward=False)
    net = Net(case.text(layer), context=context)
    net.set_inputs(case.arrays)
    return net


@pytest.mark.parametrize("name", ["plain", "pixels", "no-detection"])
def test_the_forks_recordings(shared, name):
    folder = shared / "detection-cases" / f"detection-evaluate-{name}"
    rows = Net(folder / "net.prototxt").forward(**np.load(folder / "inputs.npz"))["rows"]
    assert_array_equal(rows, np.load(folder / "expected.npz")["rows"])


def one_box(found, truth, more="", sizes="a 100 200\n"):
    Path("sizes.txt").write_text(sizes)
    layer = EVALUATE % f'name_size_file: "sizes.txt" {more}'
    return build(layer, found=[[[[0, 1, 0.5, *found]]]], truth=[[[[0, 1, 0, *truth, 0]]]])


def is_hit(net):
    return bool(net.forward()["y"][0, 0, -1, 3])


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_pixels_that_do_not_touch_share_nothing():
    assert not is_hit(one_box([0.1] * 4, [0.9] * 4))
    assert is_hit(one_box([0.1] * 4, [0.1] * 4))


@pytest.mark.parametrize(
    ("resize", "found", "truth"),
    [
        # The image fills rows 0.25 to 0.75, and then its columns up to 0.5.
        ("FIT_LARGE_SIZE_AND_PAD height: 64 width: 64", [0, 0, 1, 0.4], [0, 0.25, 1, 0.4]),
        ("FIT_SMALL_SIZE height_scale: 100 width_scale: 400", [0.3, 0, 1, 1], [0.3, 0, 0.5, 1]),
    ],
)
def test_resizing_is_undone(resize, found, truth):
    assert not is_hit(one_box(found, truth))
    more = f"overlap_threshold: 0.99 resize_param {{ resize_mode: {resize} }}"
    assert is_hit(one_box(found, truth, more))


def test_without_a_data_layer_it_counts_images_and_resumes():
    boxes = [0, 0, 0.1, 0.1], [0, 0, 0.3, 0.3]  # They match only where a pixel is large.
    net, other = (one_box(*boxes, sizes="a b.jpg 1 1\n\nc 99 99\nd 99 99\n") for _ in range(2))
    assert [is_hit(net) for _ in range(5)] == [True, False, False, True, False]
    other.layers[-1].restore_state(net.layers[-1].saved_state())
    assert [is_hit(other) for _ in range(2)] == [False, True]


def test_infinite_boxes_are_misses():
    inputs = scene()
    inputs["found"][..., 3:] = -np.inf, -np.inf, np.inf, np.nan
    assert build(EVALUATE % "", **inputs).forward()["y"][0, 0, 3:, 4].all()


def test_a_dry_net_reads_no_file():
    net = build(EVALUATE % 'name_size_file: "absent.txt"', Context(dry=True), **scene())
    assert net.blobs["y"].shape == (1, 1, 3, 5)


def test_counts_without_a_reset_add_up_and_resume():
    x = np.random.RandomState(0).randn(2, 5, 5, 7)
    first, second = (build(SEGMENT % "reset: false", x=x[:1], label=PIXELS[:1]) for _ in range(2))
    first.forward()
    second.layers[-1].restore_state(first.layers[-1].saved_state())
    for net in first, second:
        assert_allclose(net.forward(x=x[1:], label=PIXELS[1:])["y"], segment_figures(x, PIXELS))


def changed(name, column, value):
    inputs = scene()
    inputs[name][0, 0, 1, column] = value
    return inputs


@pytest.mark.parametrize(
    ("layer", "inputs", "naming"),
    [
        ('type: "DetectionEvaluate"', scene(), "needs num_classes"),
        (EVALUATE % "overlap_threshold: 0", scene(), "overlap_threshold"),
        (EVALUATE % 'name_size_file: "absent.txt"', scene(), "absent.txt"),
        (EVALUATE % 'name_size_file: "bad.txt"', scene(), "line 2"),
        (EVALUATE % "resize_param { max_angle: 5 }", scene(), "max_angle"),
        (EVALUATE % "", {"found": (1, 1, 3, 8), "truth": (1, 1, 3, 7)}, "rows of 7"),
        (EVALUATE % "", changed("found", 1, 0), "class 0"),
        (EVALUATE % "", changed("truth", 1, 4), "class 4"),
        (EVALUATE % "", changed("truth", 0, np.nan), "image's number"),
        (SEGMENT % "", {"x": (2, 4, 5, 7), "label": PIXELS}, "label 4 .* ignore_label"),
        (SEGMENT % "", {"x": (2, 5, 7, 5), "label": PIXELS}, "Interp"),
        (SEGMENT % "", {"x": (2, 1, 5, 7), "label": PIXELS}, "two classes"),
        (SEGMENT % "", {"x": np.full((2, 5, 5, 7), np.nan), "label": PIXELS}, "not finite"),
    ],
)
def test_refusals(layer, inputs, naming):
    Path("bad.txt").write_text("a 1 2\nb 3\n")
    with pytest.raises(MinicaffeError, match=naming):
        build(layer, **inputs).forward()
