"""Elementwise activations, Softmax, MVN and Dropout."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minicaffe
from minicaffe.errors import NetError
from tests.harness import TRAIN, Case, layer_tests, uniform
from tests.layers.small_nets import build, choose, either_end, layer, random_shape, run

X = {"x": (2, 3, 4, 5)}
POSITIVE = {"x": uniform((2, 3, 5), 0.2, 3)}
WIDE = {"x": np.linspace(-95, 95, 20).reshape(2, 10)}


def case(name, kind, fields="", inputs=X, **more):
    block = f"{kind.lower()}_param {{ {fields} }}" if fields else ""
    return Case(name, f'type: "{kind}" {block}', inputs, **more)


def then_dropout(kind):
    """Caffe takes this gradient from the output, which an in-place Dropout overwrites."""
    first = layer(kind, "x", "y")
    apart = layer(kind, "x", "h") + layer("Dropout", "h", "y")
    text = first + layer("Dropout", "y", "y")
    return Case(f"{kind}-then-dropout", text, X, phase=TRAIN, equivalent=apart)


def chain(wirings):
    kinds = [
        ("Power", "power_param { power: 2 shift: 1 }"),
        ("BNLL", ""),
        ("Log", ""),
        ("TanH", ""),
    ]
    return "".join(layer(k, *w, f) for (k, f), w in zip(kinds, wirings, strict=True))


CASES = [
    case("absval", "AbsVal"),
    case("bnll", "BNLL"),
    case("bnll-wide", "BNLL", inputs=WIDE),
    case("elu", "ELU"),
    case("elu-half", "ELU", "alpha: 0.5"),
    case("elu-negative", "ELU", "alpha: -0.5"),
    case("sigmoid", "Sigmoid"),
    case("sigmoid-wide", "Sigmoid", inputs=WIDE),
    case("tanh", "TanH"),
    case("tanh-wide", "TanH", inputs=WIDE),
    case("exp", "Exp"),
    case("exp-shifted", "Exp", "scale: -0.5 shift: 1"),
    case("exp-base", "Exp", "base: 2 scale: 3 shift: 1"),
    case("log", "Log", inputs=POSITIVE),
    case("log-base", "Log", "base: 10 scale: 3 shift: 1", POSITIVE),
    case("power-default", "Power"),
    *(
        case(f"power-{power}", "Power", f"power: {power} scale: 1.5 shift: 0.25", POSITIVE)
        for power in (1, 2, 0.5, -0.5, -1, 0, 0.37, -2.4)
    ),
    case("power-of-negatives", "Power", "power: 3 scale: -2"),
    case("power-no-scale", "Power", "power: 0.5 scale: 0 shift: 4"),
    case(
        "threshold",
        "Threshold",
        "threshold: 0.5",
        {"x": np.array([[-1, 0.5, 0.6]])},
        skip={"caffe_backward": "Caffe has none", "gradient": "an input is on the step"},
    ),
    case("threshold-zero", "Threshold", skip={"caffe_backward": "Caffe has none"}),
    case("clip", "Clip", "min: -0.5 max: 1", kinks=(-0.5, 1), expected=lambda x: x.clip(-0.5, 1)),
    case("swish", "Swish", expected=lambda x: x / (1 + np.exp(-x))),
    case("swish-beta", "Swish", "beta: 1.5", WIDE, expected=lambda x: x / (1 + np.exp(-1.5 * x))),
    case("relu6", "ReLU6", inputs={"x": uniform((3, 9), -4, 9)}, expected=lambda x: x.clip(0, 6)),
    *(
        case(
            f"relu6-slope-{slope}",
            "ReLU6",
            f"negative_slope: {slope}",
            {"x": uniform((3, 9), -4, 9)},
            expected=lambda x, slope=slope: np.where(x > 0, x, slope * x).clip(max=6),
        )
        for slope in (0.25, -2)
    ),
    case("softmax", "Softmax"),
    case("softmax-wide", "Softmax", inputs=WIDE),
    case("softmax-first", "Softmax", "axis: 0"),
    case("softmax-last", "Softmax", "axis: -1"),
    case("mvn", "MVN"),
    case("mvn-across", "MVN", "across_channels: true"),
    case("mvn-mean-only", "MVN", "normalize_variance: false"),
    case("mvn-gains-axes", "MVN", "across_channels: true", {"x": (3, 5)}),
    case("mvn-eps", "MVN", "eps: 0.1", skip={"gradient": "Caffe's takes eps to be small"}),
    case("dropout-test", "Dropout"),
    case("dropout-train", "Dropout", phase=TRAIN),
    *(case(f"dropout-{r}", "Dropout", f"dropout_ratio: {r}", phase=TRAIN) for r in (0, 0.3)),
    case(
        "dropout-scales-test",
        "Dropout",
        "dropout_ratio: 0.3 scale_train: false",
        expected=lambda x: 0.7 * x,
    ),
    case(
        "dropout-unscaled-train",
        "Dropout",
        "scale_train: false",
        phase=TRAIN,
        equivalent=layer("Dropout", "x", "h")
        + layer("Power", "h", "y", "power_param { scale: 0.5 }"),
    ),
    case(
        "dropout-samples-in-test",
        "Dropout",
        "sample_weights_test: true",
        equivalent='type: "Dropout" phase: TRAIN',
    ),
    *map(then_dropout, ["Sigmoid", "TanH", "Exp", "Softmax"]),
    Case(
        "in-place-layers-that-need-their-input",
        chain([("x", "y"), ("y", "y"), ("y", "y"), ("y", "y")]),
        X,
        equivalent=chain(["xa", "ab", "bc", "cy"]),
    ),
]
test_layer = layer_tests(CASES)


def draw(rng):
    shape = random_shape(rng, 2, 4, smallest=2)
    positive = {"x": uniform(shape, 0.2, 2, int(rng.integers(1000)))}
    affine = f"scale: {rng.uniform(0.2, 2):.2f} shift: {choose(rng, 0, 0.5, 2)}"
    base = f"base: {choose(rng, -1, 0.5, 2, 10)}"
    flags = [choose(rng, "true", "false") for _ in range(2)]
    return choose(
        rng,
        *(
            case("drawn", kind, inputs={"x": shape})
            for kind in ("AbsVal", "BNLL", "Sigmoid", "TanH")
        ),
        case("drawn", "ELU", f"alpha: {rng.uniform(0, 2):.2f}", {"x": shape}),
        case("drawn", "Exp", f"{base} {affine}", {"x": shape}),
        case("drawn", "Log", f"{base} {affine}", positive),
        case("drawn", "Power", f"power: {choose(rng, 1, 2, 3, 0.5, -1, -0.75)} {affine}", positive),
        case("drawn", "Threshold", f"threshold: {rng.normal():.2f}", {"x": shape}, backward=False),
        case(
            "drawn",
            "Softmax",
            f"axis: {either_end(rng, rng.integers(len(shape)), shape)}",
            {"x": shape},
        ),
        case(
            "drawn",
            "MVN",
            f"across_channels: {flags[0]} normalize_variance: {flags[1]}",
            {"x": (*shape[:2], 3, 4)},
        ),
        case(
            "drawn",
            "Dropout",
            f"dropout_ratio: {rng.uniform(0, 0.9):.2f}",
            {"x": shape},
            phase=TRAIN,
        ),
    )


@pytest.mark.parametrize("power", [3, 1.5, 0])
def test_power_has_a_gradient_at_zero(power):
    net = run(f'type: "Power" loss_weight: 1 power_param {{ power: {power} }}', x=np.zeros(3))
    assert_array_equal(net.blobs["x"].diff, [0, 0, 0])


def test_clip_passes_the_gradient_at_both_ends():
    net = run('type: "Clip" loss_weight: 1 clip_param { min: 0 max: 2 }', x=np.arange(-1.0, 4))
    assert_array_equal(net.blobs["x"].diff, [0, 1, 1, 1, 0])


def test_sigmoid_reaches_zero():
    assert_array_equal(build('type: "Sigmoid"', x=np.array([-40, 40])).forward()["y"], [0, 1])


def test_mvn_of_a_constant_is_zero():
    assert not build('type: "MVN"', x=np.full((1, 2, 3, 3), 7)).forward()["y"].any()


def test_dropout_draws_a_new_mask_each_pass_and_follows_the_batch():
    minicaffe.set_random_seed(3)
    net = build('type: "Dropout"', phase=TRAIN, x=np.ones((1, 64)))
    first = net.forward()["y"].copy()
    assert (net.forward()["y"] != first).any()
    net.blobs["x"].reshape(50, 64)
    net.blobs["x"].data = 1
    assert_allclose(net.forward()["y"].mean(), 1, atol=0.1)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("Dropout", "dropout_ratio: 1", "dropout_ratio is 1"),
        ("Dropout", "dropout_ratio: -0.1", "dropout_ratio is -0.1"),
        ("Dropout", "dropout_ratio: 50", "dropout_ratio is 50"),
        ("Exp", "base: 0", "base is 0"),
        ("Log", "base: -2", "base is -2"),
        ("Log", "base: 1", "base 1"),
        ("Clip", "", "min and max"),
        ("Clip", "min: 2 max: 1", "exceeds"),
        ("Softmax", "axis: 4", "axis 4"),
        ("MVN", "eps: -1", "eps"),
    ],
)
def test_refusals(kind, fields, message):
    with pytest.raises(NetError, match=message):
        build(case("", kind, fields).layer, phase=TRAIN, **X)
