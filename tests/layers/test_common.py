"""InnerProduct, ReLU, PReLU, BatchNorm, Scale, Bias, Eltwise and Split, alone and in chains."""

import numpy as np

from tests.harness import TEST, TRAIN, Case, layer_tests, uniform

IMAGE = (2, 3, 4, 5)
BLOCKS = {"InnerProduct": "inner_product", "BatchNorm": "batch_norm", "Convolution": "convolution"}


def fields(kind, settings=""):
    block = f" {BLOCKS.get(kind, kind.lower())}_param {{ {settings} }}" if settings else ""
    return f'type: "{kind}"{block}'


def single(kind, name, settings="", *shapes, **options):
    inputs = {f"x{index}": shape for index, shape in enumerate(shapes or [IMAGE])}
    return Case(f"{kind}-{name}", fields(kind, settings), inputs, **options)


def chain(layers, in_place, bottoms=("x",)):
    """Layers one after another, ending in "y". With `in_place`, they all write "y"."""
    text = []
    for index, layer in enumerate(layers):
        top = "y" if in_place or index == len(layers) - 1 else f"h{index}"
        wiring = " ".join(f'bottom: "{name}"' for name in bottoms)
        text.append(f'layer {{ name: "l{index}" {wiring} top: "{top}" {layer} }}')
        bottoms = [top]
    return "\n".join(text)


def standardised(x, *statistics):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


def normalised(x, means, variances, weight, gain, shift):
    mean, variance, gain, shift = (
        a[:, None, None] for a in (means / weight, variances / weight, gain, shift)
    )
    return (x - mean) / np.sqrt(variance + 1e-5) * gain + shift


SPARSE = np.maximum(uniform((9, 40), -9, 1), 0)
TIES = [uniform(IMAGE, 0, 2, seed).round() for seed in range(3)]
AT_ZERO = np.array([[-1.0, 0.0, 1.0]])
CASES = [
    single("InnerProduct", "plain", "num_output: 4"),
    single("InnerProduct", "no-bias", "num_output: 3 bias_term: false", (3, 5)),
    single("InnerProduct", "transpose", "num_output: 4 transpose: true", (3, 2, 3)),
    single("InnerProduct", "axis-0", "num_output: 2 axis: 0", (3, 4)),
    single("InnerProduct", "axis-2", "num_output: 3 axis: 2"),
    single("InnerProduct", "axis-from-end", "num_output: 5 axis: -1"),
    single("InnerProduct", "one-sample", "num_output: 7", (1, 33)),
    single("InnerProduct", "one-output", "num_output: 1", (17, 6)),
    single("InnerProduct", "sparse-bottom", "num_output: 5", SPARSE),
    single("ReLU", "plain"),
    single("ReLU", "leaky", "negative_slope: 0.1"),
    single("ReLU", "negative-slope", "negative_slope: -0.5", (7,)),
    single("ReLU", "at-zero", "negative_slope: 0.25", AT_ZERO, skip={"gradient": "a kink"}),
    single("PReLU", "plain"),
    single("PReLU", "shared", "channel_shared: true"),
    single("PReLU", "rows", "", (4, 3)),
    single("PReLU", "default-filler", params="fillers"),
    single("PReLU", "negative-slopes", params=[[-0.5, 0, 2]]),
    single("PReLU", "at-zero", "", AT_ZERO, skip={"gradient": "a kink"}),
    single("BatchNorm", "test"),
    single("BatchNorm", "train", phase=TRAIN),
    single("BatchNorm", "train-first-pass", phase=TRAIN, params="fillers"),
    single("BatchNorm", "untrained", params="fillers"),
    single("BatchNorm", "frozen-in-train", "use_global_stats: true eps: 0.01", phase=TRAIN),
    single("BatchNorm", "measured-in-test", "use_global_stats: false"),
    single("BatchNorm", "fraction", "moving_average_fraction: 0.5 eps: 0.1", phase=TRAIN),
    single("BatchNorm", "large-weight", params=[[90, -50, 0], [800, 1200, 50], [999]]),
    single("BatchNorm", "rows", "", (6, 4), phase=TRAIN),
    single("BatchNorm", "one-axis", "", (7,), phase=TRAIN, expected=standardised),
    single("BatchNorm", "5d", "", (1, 2, 3, 2, 3), phase=TRAIN),
    single("BatchNorm", "one-value", "", (1, 3), phase=TRAIN),
    single("BatchNorm", "offset", "", uniform(IMAGE, 8, 12), phase=TRAIN),
    single("BatchNorm", "scale_bias", "scale_bias: true", expected=normalised),
    single("Scale", "bias", "bias_term: true"),
    single("Scale", "default-filler", "bias_term: true", params="fillers"),
    single("Scale", "one-sample", "bias_term: true", (1, 3, 2, 2)),
    single("Scale", "bottom-and-bias", "bias_term: true", IMAGE, (3, 4)),
    single("Eltwise", "sum", "", IMAGE, IMAGE),
    single("Eltwise", "coeff", "coeff: [1, -0.5, 2]", *[(3, 4)] * 3),
    single("Eltwise", "prod", "operation: PROD", *[(3, 4)] * 3),
    single("Eltwise", "prod-unstable", "operation: PROD stable_prod_grad: false", (5,), (5,)),
    single("Eltwise", "prod-zeros", "operation: PROD", *TIES[:2]),
    single("Eltwise", "max", "operation: MAX", *[(3, 4)] * 3),
    single("Eltwise", "max-ignores-coeff", "operation: MAX coeff: [2, -1]", (6,), (6,)),
    single("Eltwise", "max-ties", "operation: MAX", *TIES, skip={"gradient": "ties"}),
    *(
        single("Split", tops, "", (2, 3), tops=tops, skip={"in_place": "it only shares"})
        for tops in (1, 2, 6)
    ),
]
for kind in ("Scale", "Bias"):
    CASES += [
        single(kind, "channels"),
        single(kind, "axis-0", "axis: 0 num_axes: 2"),
        single(kind, "middle", "axis: 2"),
        single(kind, "axis-from-end", "axis: -1"),
        single(kind, "to-the-end", "num_axes: -1"),
        single(kind, "scalar", "num_axes: 0"),
        single(kind, "bottom", "", IMAGE, (3,)),
        single(kind, "bottom-per-sample", "axis: 0", IMAGE, (2, 3)),
        single(kind, "bottom-whole", "axis: 0", (3, 4), (3, 4)),
        single(kind, "bottom-scalar", "", IMAGE, ()),
    ]

NORM, SCALE, RELU = fields("BatchNorm"), fields("Scale", "bias_term: true"), fields("ReLU")
CONV = fields("Convolution", "num_output: 4 kernel_size: 3 pad: 1 bias_term: false")
CHAINS = {
    "norm-scale-relu": [NORM, SCALE, RELU],
    "conv-norm-scale-relu": [CONV, NORM, SCALE, RELU],
    "conv-norm-scale-prelu": [CONV, NORM, SCALE, fields("PReLU")],
    "conv-relu-norm": [CONV, RELU, NORM],
    "conv-relu-scale": [CONV, RELU, SCALE],
    "conv-leaky": [CONV, fields("ReLU", "negative_slope: 0.1")],
    "product-relu": [fields("InnerProduct", "num_output: 6"), RELU],
    "scale-bias-scale": [SCALE, fields("Bias", "axis: 2"), fields("Scale", "axis: 0")],
    "relu-norm-relu": [RELU, NORM, RELU],
    "lrn-scale": [fields("LRN"), SCALE],
}
for name, layers in CHAINS.items():
    for phase in (TEST, TRAIN) if NORM in layers else (TEST,):
        apart, label = chain(layers, False), f"{name}-{'train' if phase == TRAIN else 'test'}"
        CASES += [
            Case(f"{label}-apart", apart, {"x": IMAGE}, phase=phase),
            # Caffe's own gradients are wrong for some of these chains in place.
            Case(
                f"{label}-together",
                chain(layers, True),
                {"x": IMAGE},
                phase=phase,
                equivalent=apart,
            ),
        ]
SHARED = 'param { name: "w" } param { name: "b" } ' + fields("InnerProduct", "num_output: 4")
CASES += [
    Case("sum-relu", chain([fields("Eltwise"), RELU], True, "ab"), {"a": IMAGE, "b": IMAGE}),
    Case(
        "one-bottom-twice", chain([fields("Eltwise", "operation: PROD")], False, "xx"), {"x": (5,)}
    ),
    Case("shared-weights", chain([SHARED, RELU, SHARED], False), {"x": (3, 4)}),
]

test_layer = layer_tests(CASES)


def draw(rng):
    shape = tuple(rng.integers(2, 8, rng.integers(2, 6)).tolist())
    axis = int(rng.integers(len(shape)))
    count = int(rng.integers(len(shape) - axis + 1))
    kind = rng.choice(["InnerProduct", "Scale", "Bias", "Eltwise", "chain", "chain"])
    if kind == "InnerProduct":
        flags = f"transpose: {rng.integers(2)} bias_term: {rng.integers(2)}"
        return single(
            kind, "random", f"num_output: {rng.integers(1, 40)} axis: {axis} {flags}", shape
        )
    if kind == "Eltwise":
        return single(
            kind, "random", f"operation: {rng.integers(3)}", *[shape] * rng.integers(2, 5)
        )
    if kind == "chain":
        layers = [NORM, *rng.choice([RELU, fields("PReLU"), SCALE], rng.integers(3))]
        options = {"phase": int(rng.integers(2)), "equivalent": chain(layers, False)}
        return Case("chain", chain(layers, rng.integers(2)), {"x": (8, *shape[1:4])}, **options)
    operand = [shape[axis : axis + count]] * rng.integers(2)
    return single(kind, "random", f"axis: {axis} num_axes: {count}", shape, *operand)
