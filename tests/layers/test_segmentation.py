"""Class weights, the balanced cross-entropy of HED and RCF, and Unpooling."""

from functools import partial

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import DataError, NetError, NumericError
from tests.harness import Case, labels, layer_tests

WEIGHTS = [0.25, 4.0, 0.0, 1.5]
WEIGHTED = "weight_by_label_freqs: true" + "".join(f" class_weighting: {w}" for w in WEIGHTS)
SCORES = {"x": (2, 4, 3, 5), "label": labels((2, 1, 3, 5), 5)}
# The second sample has no target that counts, and the third has no edge.
TARGETS = np.array([[1, 0, 0, 0.3, 0, 1], [0.2, 2, 0.4, 0.1, 0.1, 0.2], [0] * 6]).reshape(
    3, 1, 2, 3
)
EDGES = {"x": (3, 1, 2, 3), "label": TARGETS}
POOLED = """layer { name: "pool" type: "Pooling" bottom: "x" top: "p" top: "mask"
    pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "layer" type: "Unpooling" bottom: "p" bottom: "mask" top: "y"
    unpooling_param { kernel_size: 2 stride: 2 unpool_h: 5 unpool_w: 6 } }"""


def weighted(x, label, divisor=None):
    logs = x - np.log(np.exp(x).sum(1, keepdims=True))
    total = -sum(w * logs[:, [k]][label == k].sum() for k, w in enumerate(WEIGHTS))
    return total / (divisor or (label != 4).sum())


def balanced(x, label, gain):
    total = 0
    for scores, targets in zip(x, label, strict=True):
        edges, rest = scores[targets == 1], scores[targets == 0]
        costs = len(rest) * np.logaddexp(0, -edges).sum()
        costs += gain * len(edges) * np.logaddexp(0, rest).sum()
        total += costs / max(len(edges) + len(rest), 1)
    return total / len(x)


def only_maxima(x):
    y = np.zeros_like(x)
    for i, j in np.ndindex(3, 3):
        window = np.s_[..., 2 * i : 2 * i + 2, 2 * j : 2 * j + 2]
        y[window] = x[window] * (x[window] == x[window].max((2, 3), keepdims=True))
    return y


def spread(x, method, size, kernel, stride, pad):
    y = np.zeros((*x.shape[:2], *size))
    for i, j in np.ndindex(x.shape[2:]):
        start = np.array([i, j]) * stride - pad
        stop = np.minimum(start + kernel, np.add(size, pad))
        if method == "MAX":
            y[(..., *start.clip(0, np.subtract(size, 1)))] = x[..., i, j]
        elif (stop > start).all():
            area = np.prod(stop - start) if method == "AVE" else 1
            y[(..., *map(slice, start.clip(0), stop))] += x[..., i, j, None, None] / area
    return y


def unpooling(method, size, kernel, stride, pad=0):
    fields = f"unpool: {method} unpool_h: {size[0]} unpool_w: {size[1]} kernel_size: {kernel}"
    return Case(
        f"{method}-{size[0]}x{size[1]}-{kernel}-{stride}-{pad}",
        f'type: "Unpooling" unpooling_param {{ {fields} stride: {stride} pad: {pad} }}',
        {"x": (2, 3, 3, 4)},
        expected=lambda x: spread(x, method, size, kernel, stride, pad),
    )


def softmax_loss(more=""):
    return f'type: "SoftmaxWithLoss" loss_param {{ {WEIGHTED} ignore_label: 4 {more} }}'


def edge_loss(dialect, more=""):
    return f'type: "SigmoidCrossEntropyLoss" dialect: "{dialect}" {more}'


CASES = [
    Case("weighted", softmax_loss(), SCORES, expected=weighted),
    Case(
        "by-batch", softmax_loss("normalize: false"), SCORES, expected=partial(weighted, divisor=2)
    ),
    Case("hed", edge_loss("hed"), EDGES, expected=partial(balanced, gain=1)),
    Case("rcf", edge_loss("rcf"), EDGES, expected=partial(balanced, gain=1.1)),
    Case("to-maxima", POOLED, {"x": (2, 3, 5, 6)}, expected=only_maxima),
    *(
        unpooling(method, *geometry)
        for method in ("MAX", "AVE", "TILE")
        # Overlapping and padded; cut short, with windows wholly outside; larger than the windows.
        for geometry in [((6, 7), 3, 2, 1), ((3, 5), 2, 2), ((11, 13), 2, 3)]
    ),
]
test_layer = layer_tests(CASES)


def build(layer, inputs, tops=1):
    case = Case("", layer, inputs, tops)
    return minicaffe.Net(case.text(layer)), case.arrays


def assert_like_torch(layer, inputs, function):
    torch = pytest.importorskip("torch")
    net, arrays = build(layer, inputs)
    x, *rest = (torch.tensor(array) for array in arrays.values())
    y = function(torch, torch.nn.functional, x.requires_grad_(), *rest)
    dy = np.random.default_rng(0).normal(size=y.shape).astype(np.float32)
    y.backward(torch.tensor(dy))
    np.testing.assert_allclose(net.forward(**arrays)["y"], y.detach(), rtol=1e-5, atol=1e-6)
    net.blobs["y"].diff = dy
    net.run_backward()
    np.testing.assert_allclose(net.blobs["x"].diff, x.grad, rtol=1e-5, atol=1e-6)


def test_class_weights_match_pytorch():
    def loss(torch, nn, x, label):
        target, weights = label[:, 0].long(), torch.tensor(WEIGHTS)
        total = nn.cross_entropy(x, target, weights, ignore_index=4, reduction="sum")
        return total / (target != 4).sum()

    assert_like_torch(softmax_loss(), SCORES, loss)


@pytest.mark.parametrize(("dialect", "gain"), [("hed", 1), ("rcf", 1.1)])
def test_edge_loss_matches_pytorch(dialect, gain):
    def loss(torch, nn, x, label):
        ones, zeros = ((label == value).sum((1, 2, 3), keepdim=True) for value in (1, 0))
        weights = ((label == 1) * zeros + (label == 0) * gain * ones) / (ones + zeros).clamp(1)
        return nn.binary_cross_entropy_with_logits(x, label, weights, reduction="sum") / len(x)

    assert_like_torch(edge_loss(dialect), EDGES, loss)


def test_unpooling_to_maxima_matches_pytorch():
    def unpool(torch, nn, x):
        pooled = nn.max_pool2d(x, 2, ceil_mode=True, return_indices=True)
        return nn.max_unpool2d(*pooled, 2, output_size=(5, 6))

    assert_like_torch(POOLED, {"x": (2, 3, 5, 6)}, unpool)


@pytest.mark.parametrize(("method", "kernel"), [("TILE", 1), ("AVE", 1 / 9), ("MAX", None)])
def test_unpooling_by_window_matches_pytorch(method, kernel):
    def unpool(torch, nn, x):
        weights = torch.full((3, 1, 3, 3), float(kernel or 0))
        weights[..., 0, 0] = kernel or 1
        return nn.conv_transpose2d(x, weights, stride=2, groups=3)

    assert_like_torch(unpooling(method, (7, 9), 3, 2).layer, {"x": (2, 3, 3, 4)}, unpool)


PLANE, PAIR = {"x": (1, 1, 2, 2)}, {"x": (2, 4), "label": labels((2,), 4)}
REFUSALS = [
    (softmax_loss("class_weighting: 1"), SCORES, "4 classes, and there are 5 class_weighting"),
    (softmax_loss().replace("0.25", "-1"), SCORES, "0 or more"),
    (softmax_loss().replace("0.25", "nan"), SCORES, "finite"),
    ('type: "SoftmaxWithLoss" softmax_param { normalize_type: "L2" }', PAIR, 'only "Softmax"'),
    *(
        (f'type: "{kind}" loss_param {{ {WEIGHTED} }}', inputs, "are for SoftmaxWithLoss")
        for kind, inputs in [
            ("InfogainLoss", {**PAIR, "h": (4, 4)}),
            ("MultinomialLogisticLoss", PAIR),
            ("HingeLoss", PAIR),
            ("EuclideanLoss", EDGES),
            ("SigmoidCrossEntropyLoss", EDGES),
        ]
    ),
    (edge_loss("hed", "loss_param { class_weighting: 1 }"), EDGES, "are for SoftmaxWithLoss"),
    (edge_loss("hed", "loss_param { normalization: VALID }"), EDGES, "by the batch size"),
    (edge_loss("rcf", "loss_param { ignore_label: 0 }"), EDGES, "0 and 1 count"),
    ('type: "Unpooling" unpooling_param { kernel_size: 2 }', PLANE, "either unpool_size"),
    ('type: "Unpooling" unpooling_param { kernel_size: 2 unpool_h: 4 }', PLANE, "both unpool_h"),
    ('type: "Unpooling" unpooling_param { unpool_size: 4 }', PLANE, "needs kernel_size"),
    (unpooling("AVE", (4, 4), 2, 2, 2).layer, PLANE, "pad must be below"),
]


@pytest.mark.parametrize(("layer", "inputs", "message"), REFUSALS)
def test_refusals(layer, inputs, message):
    with pytest.raises(NetError, match=message):
        build(layer, inputs)


def test_class_weights_that_are_not_switched_on_are_reported(caplog):
    net, arrays = build(softmax_loss().replace("true", "false"), SCORES)
    plain, _ = build('type: "SoftmaxWithLoss" loss_param { ignore_label: 4 }', SCORES)
    assert net.forward(**arrays)["y"] == plain.forward(**arrays)["y"]
    assert "ignored without weight_by_label_freqs" in caplog.text


@pytest.mark.parametrize(
    ("layer", "inputs", "blob", "value", "error"),
    [
        *((softmax_loss(), SCORES, "label", bad, DataError) for bad in (1e9, -1, 0.5, np.nan)),
        (edge_loss("hed"), EDGES, "label", np.nan, DataError),
        (edge_loss("hed"), EDGES, "x", np.inf, NumericError),
    ],
)
def test_bad_values_are_named(layer, inputs, blob, value, error):
    net, arrays = build(layer, inputs)
    arrays[blob].flat[3] = value
    with pytest.raises(error, match="position 3"):
        net.forward(**arrays)


def test_a_top_too_small_for_the_indices_names_its_own_fields():
    net, arrays = build(POOLED.replace("unpool_h: 5", "unpool_h: 4"), {"x": (1, 1, 5, 6)})
    with pytest.raises(DataError, match="with unpool_size"):
        net.forward(**arrays)


@pytest.mark.parametrize(
    ("kind", "block"), [("SoftmaxWithLoss", "loss_param"), ("Accuracy", "accuracy_param")]
)
def test_unlabelled_pixels_get_advice_that_works(kind, block):
    net, arrays = build(f'type: "{kind}"', SCORES)
    with pytest.raises(DataError, match=f"label 4 .* {block}.ignore_label"):
        net.forward(**arrays)
    net, _ = build(f'type: "{kind}" {block} {{ ignore_label: 4 }}', SCORES)
    assert net.forward(**arrays)["y"] > 0
