"""The face forks' layers and fields, L1Loss, and Embed's other reading. All data is synthetic."""

from functools import partial

import numpy as np
import pytest

from minicaffe import fillers
from minicaffe.errors import DataError, NetError, NumericError
from minicaffe.random import Random
from minicaffe.schema import pb
from tests.harness import TEST, TRAIN, Case, labels, layer_tests, uniform
from tests.layers.small_nets import build

KINDS = ["SINGLE", "DOUBLE", "TRIPLE", "QUADRUPLE"]
BLOCKS = {
    "LargeMarginInnerProduct": "largemargin_inner_product_param",
    "MarginInnerProduct": "margin_inner_product_param",
}
FROZEN = "param { lr_mult: 0 }"
NO_DERIVATIVE = {"gradient": "the fork's rule is no derivative; it has a test of its own"}
close = partial(np.testing.assert_allclose, rtol=2e-5, atol=2e-5)


def unit(w, axis=1):
    return w / np.linalg.norm(w, axis=axis, keepdims=True)


def margin(kind, m, fields="base: 2 gamma: 0.5 power: 2 iteration: 1"):
    return f'type: "{kind}" {BLOCKS[kind]} {{ num_output: 4 type: {KINDS[m - 1]} {fields} }}'


def with_angle(m, rescale, x, label, w):
    w, own, blend = rescale(w), (np.arange(len(x)), label.astype(int)), 0.5
    y, lengths = x @ w.T, np.linalg.norm(x, axis=1) * np.linalg.norm(w[own[1]], axis=1)
    theta = np.arccos(y[own] / lengths)
    k = np.floor(m * theta / np.pi)
    y[own] = (blend * y[own] + lengths * ((-1) ** k * np.cos(m * theta) - 2 * k)) / (1 + blend)
    return y, [blend]


def on_own(change):
    def expected(x, label):
        y, own = x.copy(), (np.arange(len(x)), label.astype(int))
        y[own] = change(x[own])
        return y

    return expected


def arc(c, m=0.9):
    return np.where(np.arccos(c) + m < np.pi, np.cos(np.arccos(c) + m), c - m * np.sin(m))


def per_location(a, b, scale=1, plateau=0, epsilon=0.01):
    squares = scale * np.nansum((a - b) ** 2, axis=1)
    return np.sqrt(np.where(squares < plateau**2, 0, squares) + epsilon).sum()


FEATURES = {"x": (24, 3), "label": labels(24, 4)}
COSINES = {"x": uniform((24, 4), -0.95, 0.95), "label": labels(24, 4)}
IMAGES, PAIR = {"x": (2, 3, 4, 5)}, {"a": (2, 3, 4, 2), "b": (2, 3, 4, 2)}
HOLES = np.where(uniform((2, 3, 4, 2), 0, 1) < 0.3, np.nan, uniform((2, 3, 4, 2), -1, 1, 1))
PRODUCT = 'type: "InnerProduct" %s inner_product_param { %s }'
CENTERS = 'type: "CenterLoss" %s center_loss_param { num_output: 5 }'
ADD = 'type: "LabelSpecificAdd" label_specific_add_param { %s }'
ARC = 'type: "CosinAddm" cosin_add_m_param { m: 0.9 %s }'
L1 = 'type: "L1Loss" l1_loss_param { %s }'
EMBED = 'type: "Embed" dialect: "bottom-up" embed_param { num_output: 3 input_dim: 4 }'

# fmt: off
CASES = [
    *(Case(f"l-softmax-{m}", margin("LargeMarginInnerProduct", m), FEATURES, 2, TRAIN,
           expected=partial(with_angle, m, np.array)) for m in (1, 2, 3, 4)),
    *(Case(f"sphere-{m}", margin("MarginInnerProduct", m), FEATURES, 2, TRAIN,
           expected=partial(with_angle, m, unit), skip=NO_DERIVATIVE) for m in (1, 4)),
    Case("add", ADD % "bias: -0.35", COSINES, phase=TRAIN,
         expected=on_own(lambda s: np.where(s > 0.35, s - 0.35, s))),
    Case("add-test", ADD % "bias: -0.35 transform_test: true", COSINES, 2,
         expected=lambda x, _: (x, [0])),
    Case("arc", ARC % "", COSINES, phase=TRAIN, expected=on_own(arc)),
    Case("arc-test", ARC % "", COSINES, expected=lambda x, _: x),
    Case("arc-transform-test", ARC % "transform_test: true", COSINES, expected=on_own(arc),
         skip={"onnx": "a margin has no ONNX form"}),
    Case("centers", CENTERS % FROZEN, {"x": (6, 2, 2), "label": labels(6, 5)},
         expected=lambda x, label, c: ((x.reshape(6, 4) - c[label.astype(int)]) ** 2).sum() / 12),
    Case("normalize", PRODUCT % (FROZEN, "num_output: 4 normalize: true"), {"x": (2, 9)},
         expected=lambda x, w, b: x @ unit(w).T + b),
    Case("normalize-transposed",
         PRODUCT % (FROZEN, "num_output: 4 normalize: true transpose: true"), {"x": (2, 9)},
         expected=lambda x, w, b: x @ unit(w, 0) + b),
    Case("weights-bottom", PRODUCT % ("", ""), {"x": (2, 5), "w": (4, 5, 1, 1)},
         expected=lambda x, w, b: x @ w[..., 0, 0].T + b),
    Case("bias-bottom", PRODUCT % ("", "num_output: 4 transpose: true axis: 2"),
         {"x": (2, 3, 5), "w": (5, 4), "b": (1, 4)}, expected=lambda x, w, b: x @ w + b),
    Case("limits", f'type: "Scale" {FROZEN} scale_param {{ min_value: 0 max_value: 2 }}', IMAGES,
         params=[[-1, 1, 3]], expected=lambda x, _: x * np.reshape([0, 1, 2], (3, 1, 1))),
    Case("lower-limit", f'type: "Scale" {FROZEN} scale_param {{ min_value: 0 bias_term: true }}',
         {"x": (2, 3)}, params=[[-1, 1, 3], None], expected=lambda x, _, b: x * [0, 1, 3] + b),
    Case("insanity", 'type: "Insanity"', IMAGES,
         expected=lambda x: np.where(x > 0, x, x * np.log(2) / 5)),
    Case("insanity-train", 'type: "Insanity"', IMAGES, phase=TRAIN, skip={"recording": "random"}),
    Case("insanity-negative", 'type: "Insanity" insanity_param { lb: -3 ub: -3 }', IMAGES,
         phase=TRAIN, expected=lambda x: np.where(x > 0, x, x / -3)),
    *(Case(f"flip-{h}{w}", f'type: "Flip" flip_param {{ flip_height: {h} flip_width: {w} }}',
           IMAGES, expected=partial(np.flip, axis=(2,) * h + (3,) * w))
      for h in (0, 1) for w in (0, 1)),
    Case("l1", 'type: "L1Loss"', PAIR, expected=lambda a, b: abs(a - b).sum() / 2),
    Case("l1-one-bottom", L1 % "plateau: 0.5", {"d": (3, 5)}, kinks=(-0.5, 0.5),
         expected=lambda d: abs(d)[abs(d) >= 0.5].sum() / 3),
    Case("l1-locations", L1 % "l2_per_location: true", PAIR,
         expected=lambda a, b: per_location(a, b) / 2),
    Case("l1-plateau",
         L1 % "l2_per_location: true l2_prescale_by_channels: true plateau: 1 epsilon: 0", PAIR,
         expected=lambda a, b: per_location(a, b, 1 / 3, 1, 0) / 2),
    Case("identities", 'type: "ContrastiveLoss" contrastive_loss_param { margin: 0 }',
         {"a": (8, 3), "b": (8, 3), "first": labels(8, 2), "second": labels(8, 2, 1)},
         expected=lambda a, b, first, second: ((a - b)[first == second] ** 2).sum() / 16),
    Case("embed-drops", EMBED, {"x": labels((5, 1), 4)},
         expected=lambda x, w, b: w[x[:, 0].astype(int)] + b),
    Case("embed-keeps", EMBED, {"x": labels((5, 2), 4)},
         expected=lambda x, w, b: w[x.astype(int)] + b),
]
# fmt: on
test_layer = layer_tests(CASES)


def after_backward(text, weights=None, **inputs):
    """The net, and the dy that it was given."""
    net = build(text, phase=TRAIN, **inputs)
    if weights is not None:
        net.params["layer"][0].data = weights
    net.forward()
    net.blobs["y"].diff = dy = uniform(net.blobs["y"].shape, 0.5, 2)
    net.run_backward()
    return net, dy


@pytest.mark.parametrize("m", [1, 2, 3, 4])
def test_sphereface_rescales_the_coefficients_of_its_gradient(m):
    net, dy = after_backward(margin("MarginInnerProduct", m), uniform((4, 3), -1, 1), **FEATURES)
    x, label, w = net.blobs["x"].data, FEATURES["label"], net.params["layer"][0].data
    close(w, unit(uniform((4, 3), -1, 1)))
    close(net.params["layer"][0].diff, dy.T @ x)
    length = np.linalg.norm(x.astype(float), axis=1)
    theta = np.arccos((x * w[label]).sum(axis=1) / length)
    k = np.floor(m * theta / np.pi)
    a = (-1) ** k * m * np.sin(m * theta) / np.sin(theta)
    b = ((-1) ** k * np.cos(m * theta) - 2 * k - a * np.cos(theta)) / length
    a, b = unit(np.array([a, b]), 0)[..., None]
    own = dy[np.arange(24), label][:, None]
    close(net.blobs["x"].diff, dy @ w + own * (a * w[label] + b * x - w[label]) / 1.5)


@pytest.mark.parametrize("kind", BLOCKS)
@pytest.mark.parametrize("weight", [0, 1])
def test_vectors_of_zeros_give_no_nan(kind, weight):
    x = np.array([[0.0, 0, 0], [1, 1, 1], [-1, -1, -1]])
    net, _ = after_backward(margin(kind, 4), weight, x=x, label=labels(3, 4))
    for array in (net.blobs["y"].data, net.blobs["x"].diff, net.params["layer"][0].diff):
        assert np.isfinite(array).all()


def test_arcface_at_the_ends_of_the_cosine():
    x = np.array([[1.0], [1.001], [-1], [-1.001]])
    net, dy = after_backward(ARC % "", x=x, label=np.zeros(4, int))
    close(net.blobs["y"].data, np.where(x > 0, np.cos(0.9), x - 0.9 * np.sin(0.9)))
    close(net.blobs["x"].diff, dy)


def test_centres_take_the_papers_step_whatever_the_loss_weight():
    centres, label = uniform((5, 3), -1, 1), FEATURES["label"]
    net, _ = after_backward(CENTERS % "", centres, **FEATURES)
    x = net.blobs["x"].data
    steps = [(c - x[label == k]).sum(0) / (1 + sum(label == k)) for k, c in enumerate(centres)]
    close(net.params["layer"][0].diff, steps)
    net.run_backward()
    close(net.params["layer"][0].diff, 2 * np.array(steps))


def test_normalize_rescales_the_stored_rows_once_and_backward_ignores_it():
    start = uniform((4, 300), -1, 1)
    net, dy = after_backward(PRODUCT % ("", "num_output: 4 normalize: true"), start, x=(2, 300))
    weights = net.params["layer"][0]
    close(weights.data, unit(start))
    close(weights.diff, dy.T @ net.blobs["x"].data)
    once = weights.data.copy()
    net.forward()
    assert np.array_equal(weights.data, once)


def test_scale_limits_the_stored_gain():
    text = 'type: "Scale" scale_param { max_value: 2 }'
    net, dy = after_backward(text, [-5, 1, 3], x=(4, 3))
    assert net.params["layer"][0].data.tolist() == [-5, 1, 2]
    close(net.params["layer"][0].diff, (dy * net.blobs["x"].data).sum(0))


def test_insanity_draws_each_divisor_anew():
    net = build('type: "Insanity"', phase=TRAIN, x=-np.ones(4000))
    first, second = (-1 / net.forward()["y"] for _ in range(2))
    close(np.quantile(first, [0, 0.5, 1]), [5, 7.5, 10], atol=0.25)
    assert (first != second).mean() > 0.99


def test_msra_divides_its_variance_by_one_plus_alpha_squared():
    plain, leaky = np.empty((2, 5, 7), np.float32)
    fillers.fill(plain, pb.FillerParameter(type="msra"), Random(1))
    fillers.fill(leaky, pb.FillerParameter(type="msra", alpha=0.75), Random(1))
    close(leaky, plain / 1.25)


@pytest.mark.parametrize(
    ("fields", "slope"), [("", 0), ('dialect: "flownet"', -1), ("l1_loss_param {}", -1)]
)
def test_the_slope_of_l1_at_zero(fields, slope):
    net, dy = after_backward(f'type: "L1Loss" {fields}', a=np.ones((1, 2)), b=np.ones((1, 2)))
    close(net.blobs["a"].diff, slope * dy)
    close(net.blobs["b"].diff, -slope * dy)


@pytest.mark.parametrize("by_location", [0, 1])
def test_flownet_leaves_out_unknown_values(by_location):
    torch = pytest.importorskip("torch")
    text = L1 % f"normalize_by_num_entries: true l2_per_location: {by_location}"
    net, dy = after_backward(text, a=HOLES.shape, b=HOLES)
    a = torch.tensor(net.blobs["a"].data, requires_grad=True)
    d = (a - torch.tensor(HOLES)).nan_to_num()
    total = ((d * d).sum(1) + 0.01).sqrt().sum() if by_location else d.abs().sum()
    loss = total / (np.isfinite(HOLES).sum() / 3)
    loss.backward()
    close(net.blobs["y"].data, loss.item())
    close(net.blobs["a"].diff, dy * a.grad.numpy())


def test_l1_reports_values_that_are_not_finite():
    with pytest.raises(NumericError, match="found nan"):
        build('type: "L1Loss"', a=HOLES.shape, b=HOLES).forward()
    with pytest.raises(NumericError, match="found inf"):
        build('type: "L1Loss"', d=np.array([[np.nan, np.inf]])).forward()


@pytest.mark.parametrize("bad", [-1, 5, 0.5, np.nan, 1e12])
@pytest.mark.parametrize(
    "text", [*(margin(kind, 2) for kind in BLOCKS), ADD % "", ARC % "", CENTERS % ""]
)
def test_labels_are_checked(text, bad):
    net = build(text, phase=TRAIN, x=(2, 4), label=np.array([0, bad]))
    with pytest.raises(DataError, match=r'layer "layer".* at position 1'):
        net.forward()


@pytest.mark.parametrize(
    ("text", "inputs", "message"),
    [
        (margin("MarginInnerProduct", 2), {"x": (2, 3), "label": (3,)}, "expected 2 class ind"),
        (margin("MarginInnerProduct", 2, "lambda_min: -1"), FEATURES, "lambda_min is -1"),
        (margin("MarginInnerProduct", 2, "gamma: -1"), FEATURES, "no finite value"),
        (CENTERS % "", {"x": (2, 3), "label": (2, 2)}, "expected 2 class indices"),
        (PRODUCT % ("", "num_output: 4"), {"x": (2, 3), "w": (2, 3)}, "weights, 4×3 here"),
        (PRODUCT % ("", ""), {"x": (2, 3), "w": (4, 3), "b": (3,)}, "must have 4 values"),
        (PRODUCT % ("", "normalize: true"), {"x": (2, 3), "w": (4, 3)}, "remove it"),
        ('type: "Scale" scale_param { min_value: 2 max_value: 1 }', IMAGES, "not be above"),
        ('type: "Scale" scale_param { min_value: 2 }', {"x": (2, 3), "g": (3,)}, "is a bottom"),
        ('type: "Insanity" insanity_param { lb: -1 }', IMAGES, "one side of 0"),
        ('type: "Flip"', {"x": (2, 3)}, "N×C×H×W"),
        (L1 % "epsilon: -1", PAIR, "at least 0"),
    ],
)
def test_refusals(text, inputs, message):
    with pytest.raises(NetError, match=message):
        build(text, **inputs).forward()


@pytest.mark.parametrize(
    ("text", "phase", "expected"),
    [
        (
            margin("MarginInnerProduct", 2, "base: 12 gamma: 1 lambda_min: 3.5"),
            TRAIN,
            [6, 4, 3.5, 3.5],
        ),
        (margin("MarginInnerProduct", 2, "base: 12 gamma: 1"), TEST, [6, 6, 6, 6]),
        (
            ADD % "bias_base: 0 bias_gamma: -0.1 bias_min: -0.35 iteration: 1",
            TRAIN,
            [-0.1, -0.2, -0.3, -0.35],
        ),
    ],
)
def test_schedules_count_training_passes(text, phase, expected):
    net = build(text, tops=2, phase=phase, **COSINES)
    close([net.forward()["y1"].item() for _ in expected], expected)
