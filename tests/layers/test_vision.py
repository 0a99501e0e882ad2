"""Convolution, Deconvolution, Im2col, Pooling, SPP and LRN."""

import numpy as np
import pytest

from minicaffe.compare import recorder
from minicaffe.compare.runners import MinicaffeRunner
from tests.harness import TRAIN, Case, layer_tests, uniform


def convolution(name, settings, shape, kind="Convolution", outputs=4, bottoms=1, **options):
    layer = f'type: "{kind}" convolution_param {{ num_output: {outputs} {settings} }}'
    inputs = {f"x{index}": shape for index in range(bottoms)}
    return Case(f"{kind}-{name}", layer, inputs, tops=bottoms, **options)


def pooling(name, settings, shape=(2, 2, 7, 6), **options):
    layer = f'type: "Pooling" pooling_param {{ {settings} }}'
    return Case(f"Pooling-{name}", layer, {"x": shape}, **options)


def windows(x, kernel, stride, count):
    """(N, C, H, W) as (N, C, rows, columns, taps), with zeros beyond the edge."""
    x = np.pad(x, [(0, 0), (0, 0), (0, kernel + stride), (0, kernel + stride)])
    views = np.lib.stride_tricks.sliding_window_view(x, (kernel, kernel), axis=(2, 3))
    picked = views[:, :, ::stride, ::stride][:, :, : count[0], : count[1]]
    return picked.reshape(*picked.shape[:4], -1)


WINDOWS = {
    "plain": ("kernel_size: 3", (2, 3, 6, 5)),
    "pointwise": ("kernel_size: 1", (2, 5, 3, 4)),
    "pointwise-strided": ("kernel_size: 1 stride: 2", (1, 3, 5, 6)),
    "pointwise-padded": ("kernel_size: 1 pad: 1", (1, 3, 4, 3)),
    "same": ("kernel_size: 3 pad: 1", (1, 2, 5, 7)),
    "leftover": ("kernel_size: 3 stride: 2 pad: 1", (3, 2, 6, 5)),
    "gaps": ("kernel_size: 2 stride: 3", (1, 2, 5, 4)),
    "h-and-w": ("kernel_h: 3 kernel_w: 2 stride_h: 1 stride_w: 2 pad_h: 1", (2, 2, 4, 5)),
    "per-axis": ("kernel_size: [1, 4] stride: [2, 1] pad: [0, 2]", (1, 2, 5, 5)),
    "dilated": ("kernel_size: 3 dilation: 2 pad: 2", (1, 2, 6, 5)),
    "dilated-per-axis": ("kernel_size: 2 dilation: [3, 1] stride: 2", (2, 2, 6, 4)),
    "1d": ("kernel_size: 3 stride: 2 pad: 1", (2, 3, 9)),
    "3d": ("kernel_size: [2, 3, 2] stride: [1, 2, 1] pad: [1, 0, 0]", (2, 2, 3, 4, 3)),
    "3d-dilated": ("kernel_size: 2 dilation: [1, 2, 1]", (1, 2, 3, 4, 2)),
    "4d": ("kernel_size: 2", (1, 2, 3, 2, 3, 2)),
    "axis-2": ("kernel_size: 2 axis: 2", (2, 2, 3, 3, 4)),
    "axis-from-end": ("kernel_size: 2 axis: -2", (2, 2, 3, 4)),
    "forced-nd": ("kernel_size: 3 force_nd_im2col: true", (1, 2, 4, 4)),
}
CASES = [
    convolution(name, settings, shape, kind)
    for kind in ("Convolution", "Deconvolution", "Im2col")
    for name, (settings, shape) in WINDOWS.items()
]
for kind in ("Convolution", "Deconvolution"):
    CASES += [
        convolution("no-bias", "kernel_size: 2 bias_term: false", (2, 2, 3, 3), kind),
        convolution("groups", "kernel_size: 3 group: 2 pad: 1", (2, 6, 4, 4), kind),
        convolution("depthwise", "kernel_size: 3 group: 4 pad: 1", (2, 4, 5, 5), kind),
        convolution(
            "depthwise-strided", "kernel_size: 4 group: 4 stride: 2 pad: 1", (1, 4, 5, 6), kind
        ),
        convolution("depth-multiplier", "kernel_size: 3 group: 2", (1, 2, 5, 4), kind),
        convolution("3d-groups", "kernel_size: 2 group: 2", (1, 4, 3, 3, 2), kind),
        convolution("two-bottoms", "kernel_size: 2 stride: 2", (2, 2, 4, 3), kind, bottoms=2),
        convolution("no-spatial-axes", "kernel_size: 1 axis: 3", (2, 2, 2, 3), kind),
    ]
CASES += [
    convolution("overhanging", "kernel_size: 3 stride: 2", (2, 2, 2, 2)),
    convolution("whole-image", "kernel_size: 4", (3, 2, 4, 4)),
    convolution("stem", "kernel_size: 7 stride: 2 pad: 3", (1, 3, 13, 12), outputs=5),
    convolution("wide", "kernel_size: 3 pad: 1", (1, 17, 13, 14), outputs=19),
]
for method in ("MAX", "AVE"):
    pool = f"pool: {method}"
    floor = {
        "expected": lambda x, m=method: getattr(np, {"MAX": "max", "AVE": "mean"}[m])(
            windows(x, 3, 2, (3, 2)), -1
        )
    }
    CASES += [
        pooling(f"{method}-tiled", f"{pool} kernel_size: 2 stride: 2", (2, 2, 4, 6)),
        pooling(f"{method}-stride-1", f"{pool} kernel_size: 3 pad: 1"),
        pooling(f"{method}-overhanging", f"{pool} kernel_size: 3 stride: 2"),
        pooling(f"{method}-padded-overhanging", f"{pool} kernel_size: 3 stride: 2 pad: 1"),
        pooling(f"{method}-last-dropped", f"{pool} kernel_size: 2 stride: 2 pad: 1"),
        pooling(
            f"{method}-dropped-by-other-axis",
            f"{pool} kernel_h: 2 kernel_w: 1 stride: 2 pad_h: 1 pad_w: 0",
        ),
        pooling(f"{method}-h-and-w", f"{pool} kernel_h: 2 kernel_w: 4 stride_h: 1 stride_w: 3"),
        pooling(f"{method}-larger-than-image", f"{pool} kernel_size: 3 stride: 2", (1, 2, 2, 2)),
        pooling(f"{method}-global", f"{pool} global_pooling: true"),
        pooling(
            f"{method}-round_mode", f"{pool} kernel_size: 3 stride: 2 round_mode: FLOOR", **floor
        ),
        pooling(
            f"{method}-ceil_mode", f"{pool} kernel_size: 3 stride: 2 ceil_mode: false", **floor
        ),
        pooling(
            f"{method}-outside-image",
            f"{pool} kernel_size: 1 stride: 2",
            (1, 2, 4, 4),
            expected=lambda x: windows(x, 1, 2, (3, 3))[..., 0],
        ),
        *(
            Case(
                f"SPP-{method}-{height}",
                f'type: "SPP" spp_param {{ {pool} pyramid_height: {height} }}',
                {"x": (2, 2, 8, 7)},
            )
            for height in (1, 3)
        ),
    ]
POSITIVE = uniform((2, 2, 7, 6), 0.1, 1)
STOCHASTIC = "pool: STOCHASTIC kernel_size: 3 stride: 2"
CASES += [
    pooling("mask", "kernel_size: 3 stride: 2 pad: 1", tops=2),
    pooling("negative", "kernel_size: 3 stride: 2 pad: 1", -POSITIVE),
    pooling(
        "ties",
        "kernel_size: 3 stride: 2",
        POSITIVE.round(),
        tops=2,
        skip={"gradient": "ties", "onnx": "ties"},
    ),
    pooling(
        "STOCHASTIC-test",
        STOCHASTIC,
        POSITIVE,
        expected=lambda x: (
            (windows(x, 3, 2, (3, 3)) ** 2).sum(-1) / windows(x, 3, 2, (3, 3)).sum(-1)
        ),
    ),
    pooling(
        "STOCHASTIC-train",
        STOCHASTIC,
        POSITIVE,
        phase=TRAIN,
        skip={"recording": "Caffe has it only on a GPU"},
    ),
]
LRNS = {
    "defaults": ("", (2, 7, 3, 2)),
    "all-set": ("local_size: 3 alpha: 0.3 beta: 0.6 k: 2", (2, 4, 3, 3)),
    "size-1": ("local_size: 1", (1, 3, 2, 2)),
    "larger-than-bottom": ("local_size: 7", (1, 2, 3, 2)),
}
CASES += [
    Case(
        f"LRN-{region}-{name}",
        f'type: "LRN" lrn_param {{ norm_region: {region} {settings} }}',
        {"x": shape},
    )
    for region in ("ACROSS_CHANNELS", "WITHIN_CHANNEL")
    for name, (settings, shape) in LRNS.items()
]

test_layer = layer_tests(CASES)


def test_stochastic_pooling_picks_in_proportion():
    x = np.tile(np.array([[1.0, 2.0], [0.0, 5.0]]), (40, 50, 1, 1))
    case = pooling("", "pool: STOCHASTIC kernel_size: 2", x, phase=TRAIN)
    picked = recorder.build(MinicaffeRunner(), case.job).forward()["y"]
    shares = [(picked == value).mean() for value in (0, 1, 2, 5)]
    assert shares == pytest.approx([0, 1 / 8, 2 / 8, 5 / 8], abs=0.04)


def draw(rng):
    def pick(low, high, count=None):
        return np.asarray(rng.integers(low, high + 1, count)).tolist()

    kind = rng.choice(
        ["Convolution"] * 4 + ["Deconvolution", "Im2col", "Pooling", "Pooling", "LRN"]
    )
    batch = pick(1, 3)
    if kind == "LRN":
        settings = f"local_size: {2 * pick(0, 3) + 1} norm_region: {pick(0, 1)} k: {pick(1, 3)} "
        settings += f"alpha: {rng.uniform(0.1, 2):.2f} beta: {rng.choice([0.5, 0.75, 1.2])}"
        return Case(
            "LRN", f'type: "LRN" lrn_param {{ {settings} }}', {"x": (batch, *pick(1, 9, 3))}
        )
    if kind == "Pooling":
        settings, size = f"pool: {pick(0, 1)}", []
        for axis in "hw":
            kernel = pick(1, 5)
            settings += f" kernel_{axis}: {kernel} stride_{axis}: {pick(1, kernel)}"
            settings += f" pad_{axis}: {pick(0, kernel - 1)}"
            size.append(kernel + pick(0, 20))
        return pooling("random", settings, (batch, pick(1, 20), *size))
    axes = rng.choice([1, 2, 2, 2, 2, 3])
    kernel, stride, dilation = pick(1, 4, axes), pick(1, 3, axes), pick(1, 2, axes)
    if rng.random() < 0.5:  # the settings that have kernels of their own
        kernel, stride, dilation = [2 * pick(0, 2) + 1] * axes, [pick(1, 2)] * axes, [1] * axes
    spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
    pad = [pick(0, span // 2) for span in spans]
    size = [span + pick(1, 22 if axes < 3 else 3) for span in spans]
    groups, inputs, outputs = [(1, *pick(1, 40, 2)), pick(1, 4, 3), (pick(2, 20), 1, 1)][pick(0, 2)]
    settings = f"kernel_size: {kernel} stride: {stride} dilation: {dilation} pad: {pad} "
    settings += f"group: {groups} bias_term: {pick(0, 1)}"
    return convolution("random", settings, (batch, groups * inputs, *size), kind, groups * outputs)
