"""The values and gradients of the losses and of Accuracy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minicaffe.schema import array_to_blob
from tests.harness import Case, labels, layer_tests, uniform
from tests.layers.small_nets import build, choose, either_end, layer, random_shape, run, whole

NORMS = {"L1": 1, "L2": 2}
MODES = ("VALID", "FULL", "BATCH_SIZE", "NONE")
ROWS = {"x": (5, 4), "label": labels(5, 4)}
MAPS = {"x": (2, 4, 3, 2), "label": labels((2, 1, 3, 2), 4)}
SIGNS = labels((5, 4), 3) - 1
GAINS = uniform((4, 4), 0, 1)
ALL_IGNORED = {"x": (3, 4), "label": np.full(3, 255)}
NO_FORCED_H = {"caffe_backward": "force_backward aborts Caffe on the third bottom"}


def hinge(kind, norm, more=""):
    return f'type: "{kind}" hinge_loss_param {{ norm: {norm} }} {more}'


def hinge_from_parts(norm):
    """HingeLossMultiLabel for 5 samples and labels of ±1, in layers that real Caffe has."""
    total = f"reduction_param {{ operation: {'SUM' if norm == 'L1' else 'SUMSQ'} coeff: 0.2 }}"
    return (
        layer("Eltwise", "x label", "product", "eltwise_param { operation: PROD }")
        + layer("Power", "product", "margin", "power_param { scale: -1 shift: 1 }")
        + layer("ReLU", "margin", "cost")
        + layer("Reduction", "cost", "y", f"loss_weight: 1 {total}")
    )


def multi_label(power, ignore=None):
    def loss(x, label):
        costs = np.maximum(0, 1 - np.where(label > 0, 1, -1).reshape(x.shape) * x) ** power
        return costs.ravel()[label.ravel() != ignore].sum() / len(x)

    return loss


def multiclass(power):
    def loss(x, label):
        rows = zip(x.reshape(len(x), -1), label.ravel().astype(int), strict=True)
        return np.mean(
            [(np.maximum(0, np.delete(s, y) - s[y] + 1) ** power).sum() for s, y in rows]
        )

    return loss


def with_probabilities(x, label, gains=None):
    p = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    gains = np.eye(x.shape[1]) if gains is None else gains
    return -(gains[label.astype(int)] * np.log(p)).sum() / len(x), p


def smooth_l1(sigma):
    def loss(a, b, inner=1, outer=1):
        d, s = abs(inner * (a - b)), sigma**2
        return (outer * np.where(d < 1 / s, s * d * d / 2, d - 0.5 / s)).sum() / len(a)

    return loss


def accuracy(name, fields, inputs, **more):
    return Case(
        name, f'type: "Accuracy" accuracy_param {{ {fields} }}', inputs, backward=False, **more
    )


def contrastive(name, fields, scale=1, **more):
    pairs = {name: uniform((8, 3), -scale, scale, seed) for seed, name in enumerate("ab")}
    text = f'type: "ContrastiveLoss" contrastive_loss_param {{ {fields} }}'
    return Case(name, text, {**pairs, "label": np.arange(8) % 2}, **more)


def normalized(kind, settings, inputs, **more):
    text = f'type: "{kind}" loss_param {{ ignore_label: 1 {settings} }}'
    return Case(f"{kind}-{settings.replace(': ', '-')}", text, inputs, **more)


SETTINGS = [
    *(f"normalization: {mode}" for mode in MODES),
    "normalize: true",
    "normalize: false",
    "",
]
BOXES = {"a": (3, 4, 2), "b": (3, 4, 2)}
WEIGHTS = {"inner": uniform((3, 4, 2), 0, 2), "outer": uniform((3, 4, 2), 0, 2, 1)}

CASES = [
    *(Case(f"hinge-{norm}", hinge("HingeLoss", norm), ROWS) for norm in NORMS),
    Case(
        "hinge-4d-weighted",
        'type: "HingeLoss" loss_weight: 2.5',
        {"x": (3, 2, 2, 3), "label": labels((3, 1, 1, 1), 12)},
    ),
    Case(
        "hinge-on-the-margin",
        'type: "HingeLoss"',
        {"x": np.array([[1.0, -1.0, 0.0]]), "label": np.array([0])},
        skip={"gradient": "the inputs are on the kink"},
    ),
    *(
        Case(
            f"multi-label-{norm}",
            hinge("HingeLossMultiLabel", norm),
            {"x": (5, 4), "label": 2 * labels((5, 4), 2) - 1},
            equivalent=hinge_from_parts(norm),
        )
        for norm in NORMS
    ),
    Case(
        "multi-label-zero-is-negative",
        'type: "HingeLossMultiLabel"',
        {"x": (5, 4), "label": SIGNS.reshape(5, 4, 1, 1) * 0.5},
        expected=multi_label(1),
    ),
    Case(
        "multi-label-ignore",
        hinge("HingeLossMultiLabel", "L2", "loss_param { ignore_label: 0 }"),
        {"x": (5, 4), "label": SIGNS},
        expected=multi_label(2, ignore=0),
    ),
    *(
        Case(f"multiclass-{norm}", hinge("MulticlassHingeLoss", norm), ROWS, expected=multiclass(p))
        for norm, p in NORMS.items()
    ),
    Case("softmax", 'type: "SoftmaxWithLoss" loss_weight: 0.3', ROWS),
    *(normalized("SoftmaxWithLoss", settings, MAPS) for settings in SETTINGS),
    Case(
        "softmax-axis-2",
        'type: "SoftmaxWithLoss" softmax_param { axis: 2 } '
        "loss_param { normalization: BATCH_SIZE }",
        {"x": (2, 3, 4, 2), "label": labels((2, 6), 4)},
    ),
    Case("all-ignored", 'type: "SoftmaxWithLoss" loss_param { ignore_label: 255 }', ALL_IGNORED),
    Case(
        "softmax-capped",
        'type: "SoftmaxWithLoss"',
        {"x": np.array([[0.0, 200.0]]), "label": np.array([0])},
        skip={"gradient": "as in Caffe, the gradient ignores the cap"},
    ),
    Case("softmax-two-tops", 'type: "SoftmaxWithLoss"', ROWS, tops=2, expected=with_probabilities),
    Case("infogain", 'type: "InfogainLoss"', {**ROWS, "H": GAINS}, skip=NO_FORCED_H),
    *(
        normalized("InfogainLoss", settings, {**MAPS, "H": GAINS}, skip=NO_FORCED_H)
        for settings in SETTINGS[:4]
    ),
    Case(
        "infogain-last-axis",
        'type: "InfogainLoss" infogain_loss_param { axis: -1 }',
        {"x": (2, 3, 4), "label": labels((2, 3), 4), "H": GAINS},
        skip=NO_FORCED_H,
    ),
    Case(
        "infogain-two-tops",
        'type: "InfogainLoss"',
        {**ROWS, "H": GAINS},
        tops=2,
        expected=with_probabilities,
    ),
    Case("multinomial", 'type: "MultinomialLogisticLoss"', {**ROWS, "x": uniform((5, 4), 0.1, 1)}),
    Case(
        "multinomial-zero",
        'type: "MultinomialLogisticLoss"',
        {"x": np.array([[0.0, 1.0]]), "label": np.array([0])},
        skip={"gradient": "the input is below the floor"},
    ),
    Case(
        "sigmoid-soft",
        'type: "SigmoidCrossEntropyLoss"',
        {"x": uniform((3, 4, 2), -90, 90), "t": uniform((3, 8), 0, 1, 1)},
    ),
    *(
        normalized("SigmoidCrossEntropyLoss", settings, {"x": (5, 4), "t": (SIGNS + 1) / 2})
        for settings in SETTINGS
    ),
    Case(
        "sigmoid-ignore-truncates",
        'type: "SigmoidCrossEntropyLoss" loss_param { ignore_label: 0 }',
        {"x": (1, 4), "t": np.array([[0, 0.7, 1, 1]])},
    ),
    Case(
        "sigmoid-signed",
        'type: "SigmoidCrossEntropyLoss" loss_param { signed_labels: true }',
        {"x": uniform((5, 4), -9, 9), "t": SIGNS},
        expected=lambda x, t: np.logaddexp(0, -t * x)[t != 0].sum() / 5,
    ),
    Case(
        "sigmoid-signed-valid",
        'type: "SigmoidCrossEntropyLoss" '
        "loss_param { signed_labels: true ignore_label: 255 normalization: VALID }",
        {"x": (1, 4), "t": np.array([[-1, 0, 1, 255]])},
        expected=lambda x, t: np.logaddexp(0, -t * x)[abs(t) == 1].mean(),
    ),
    Case(
        "multi-label-signed",
        hinge("HingeLossMultiLabel", "L2", "loss_param { signed_labels: true }"),
        {"x": (5, 4), "label": SIGNS},
        expected=multi_label(2, ignore=0),
    ),
    Case("euclidean", 'type: "EuclideanLoss" loss_weight: 3', {"a": (3, 4, 2), "b": (3, 8)}),
    Case("euclidean-column", 'type: "EuclideanLoss"', {"a": (4, 1), "b": (4,)}),
    contrastive("contrastive", "margin: 1.5", skip={"gradient": "Caffe divides by d + 1e-4"}),
    contrastive("contrastive-far-apart", "margin: 150", scale=100),
    contrastive("contrastive-legacy", "margin: 2 legacy_version: true"),
    Case("smooth-l1", 'type: "SmoothL1Loss"', BOXES, expected=smooth_l1(1)),
    Case(
        "smooth-l1-weighted",
        'type: "SmoothL1Loss" smooth_l1_loss_param { sigma: 1.5 }',
        {**BOXES, **WEIGHTS},
        expected=smooth_l1(1.5),
    ),
    accuracy("accuracy", "", {"x": (20, 3), "label": labels(20, 3)}),
    accuracy("accuracy-top-2", "top_k: 2 ignore_label: 1", MAPS, tops=2),
    accuracy("accuracy-axis", "axis: -1", {"x": (2, 5, 3), "label": labels((2, 5), 2)}, tops=2),
    # Caffe 1.0 gives ties to the highest class, and NaN when all is ignored. These follow master.
    accuracy(
        "accuracy-ties-are-misses",
        "",
        {"x": np.array([[1.0, 1], [1, 1], [0, 1], [0, 1]]), "label": np.array([0, 1, 1, 0])},
        expected=lambda x, label: 0.25,
    ),
    accuracy("accuracy-all-ignored", "ignore_label: 255", ALL_IGNORED, expected=lambda x, label: 0),
]
test_layer = layer_tests(CASES)


def draw(rng):
    shape, seed = random_shape(rng, 2, 4, smallest=2), int(rng.integers(1000))
    axis, weight = int(rng.integers(1, len(shape))), f"loss_weight: {rng.uniform(0.1, 3):.2f}"
    positions = labels(shape[:axis] + shape[axis + 1 :], shape[axis], seed)
    rows = {"x": shape, "label": labels(shape[0], np.prod(shape[1:]), seed)}
    stated = either_end(rng, axis, shape)
    loss = f"loss_param {{ {choose(rng, '', 'ignore_label: 1')} {choose(rng, *SETTINGS)} }}"
    pairs = {"a": shape[:2], "b": shape[:2], "label": labels(shape[0], 2, seed)}
    margin = f"margin: 3 legacy_version: {choose(rng, 'true', 'false')}"
    text, inputs = choose(
        rng,
        (hinge("HingeLoss", choose(rng, *NORMS)), rows),
        (
            f'type: "SoftmaxWithLoss" softmax_param {{ axis: {stated} }} {loss}',
            {"x": shape, "label": positions},
        ),
        (f'type: "SigmoidCrossEntropyLoss" {loss}', {"x": shape, "t": whole(shape, seed) / 2}),
        ('type: "EuclideanLoss"', {"a": shape, "b": shape}),
        ('type: "MultinomialLogisticLoss"', {**rows, "x": uniform(shape, 0.01, 1, seed)}),
        (
            f'type: "ContrastiveLoss" contrastive_loss_param {{ {margin} }}',
            pairs,
        ),
        (None, {"x": shape, "label": positions}),
    )
    if text is None:
        fields = f"axis: {stated} top_k: {rng.integers(1, shape[axis] + 1)}"
        return accuracy("drawn", fields, inputs, tops=choose(rng, 1, 2))
    return Case("drawn", f"{text} {weight}", inputs)


def test_the_worked_example():
    scores = np.array([[3.2, 5.1, -1.7], [1.3, 4.9, 2.0], [2.2, 2.5, -3.1]])

    def loss(rows, kind="MulticlassHingeLoss"):
        return build(f'type: "{kind}"', x=scores[rows], label=np.array(rows)).forward()["y"]

    assert_allclose([loss([0]), loss([1]), loss([2])], [2.9, 0, 12.9], rtol=1e-6)
    assert loss([0, 1, 2]) == pytest.approx(5.27, abs=0.005)
    assert loss([0, 1, 2], "HingeLoss") == pytest.approx((6.1 + 5.3 + 10.8) / 3)


def test_infogain_reads_its_matrix_from_a_file(tmp_path):
    path = tmp_path / "H.binaryproto"
    path.write_bytes(array_to_blob(GAINS.reshape(1, 1, 4, 4)).SerializeToString())
    stored = run(
        f'type: "InfogainLoss" infogain_loss_param {{ source: "{path.as_posix()}" }}', **ROWS
    )
    given = run('type: "InfogainLoss"', **ROWS, H=GAINS)
    assert stored.blobs["y"].data == given.blobs["y"].data
    assert_array_equal(stored.blobs["x"].diff, given.blobs["x"].diff)


@pytest.mark.parametrize("kind", ["HingeLoss", "MulticlassHingeLoss", "SoftmaxWithLoss"])
def test_a_second_backward_gives_the_same_gradient(kind):
    net = run(f'type: "{kind}"', **ROWS)
    first = net.blobs["x"].diff.copy()
    net.backward()
    assert first.any()
    assert_array_equal(net.blobs["x"].diff, first)


@pytest.mark.parametrize(
    "extra",
    [
        layer("HingeLoss", "s label", "off", "loss_weight: 0"),
        layer("HingeLoss", "s label", "off", "propagate_down: false propagate_down: false"),
        layer("Accuracy", "s label", "off"),
    ],
)
def test_a_layer_that_is_not_run_backward_adds_no_gradient(extra):
    text = layer("Bias", "x", "s") + layer("SoftmaxWithLoss", "s label", "y")
    alone, beside = (run(each, force=False, **ROWS) for each in (text, text + extra))
    assert alone.params["Bias"][0].diff.any()
    assert_array_equal(beside.params["Bias"][0].diff, alone.params["Bias"][0].diff)


def test_force_backward_passes_over_accuracy():
    text = layer("SoftmaxWithLoss", "x label", "y")
    beside = run(text + layer("Accuracy", "x label", "hits"), **ROWS)
    assert_array_equal(beside.blobs["x"].diff, run(text, **ROWS).blobs["x"].diff)


@pytest.mark.parametrize(("fields", "weight"), [("", 1), ("loss_weight: 3", 3)])
def test_a_loss_keeps_its_weight_when_another_layer_reads_it(fields, weight):
    alone = run('type: "HingeLoss"', **ROWS)
    net = build(layer("HingeLoss", "x label", "y", fields) + layer("TanH", "y", "z"), **ROWS)
    for _ in range(2):
        net.forward()
        net.backward()
        assert net.loss() == pytest.approx(weight * alone.blobs["y"].data)
        assert_allclose(net.blobs["x"].diff, weight * alone.blobs["x"].diff, rtol=1e-6)


def test_a_weighted_top_keeps_its_weight_when_it_grows():
    net = build('type: "AbsVal" loss_weight: 2', x=(1, 2))
    net.blobs["x"].reshape(3, 2)
    net.blobs["x"].data = -1
    net.forward()
    net.backward()
    assert net.loss() == 12
    assert_array_equal(net.blobs["x"].diff, np.full((3, 2), -2))
