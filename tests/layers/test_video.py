"""Convolution and pooling over three spatial axes, in each fork's spelling."""

import numpy as np
import pytest

from minicaffe.errors import NetError
from tests.harness import TRAIN, Case, layer_tests, uniform
from tests.layers.outside_judges import assert_matches_torch
from tests.layers.small_nets import build, whole

CLIP = (2, 2, 5, 7, 6)


def shapes(kernel, stride, pad):
    sizes = {"kernel": kernel, "stride": stride, "pad": pad}
    return " ".join(f"{name}_shape {{ dim: {list(each)} }}" for name, each in sizes.items())


def pooled(x, method, kernel, stride, pad, result):
    y = np.zeros((*x.shape[:2], *result))
    for at in np.ndindex(*result):
        start = np.multiply(at, stride) - pad
        stop = np.minimum(start + kernel, np.add(x.shape[2:], pad))
        values = x[(..., *map(slice, np.maximum(start, 0), stop))].reshape(*x.shape[:2], -1)
        if values.size:
            y[(..., *at)] = {
                "MAX": values.max(-1),
                "AVE": values.sum(-1) / np.prod(stop - start),
                "STOCHASTIC": (values**2).sum(-1) / values.sum(-1),
            }[method]
    return y


def pooling(name, method, window, result, fields=None, kind="Pooling", x=CLIP):
    block = "pooling3d_param" if kind == "Pooling3D" else "pooling_param"
    text = f'type: "{kind}" {block} {{ pool: {method} {fields or shapes(*window)} }}'
    return Case(
        f"{kind}-{method}-{name}",
        text,
        {"x": x},
        expected=lambda x: pooled(x, method, *window, result),
    )


def convolved(x, w, bias=np.zeros(1)):  # noqa: B008
    """With strides (2, 1, 1) and pads (0, 1, 1)."""
    padded = np.pad(x, [(0, 0)] * 3 + [(1, 1)] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3, 4))[:, :, ::2]
    return np.einsum("nclhwijk,ocijk->nolhw", windows, w) + bias.reshape(-1, 1, 1, 1)


OVERHANGING = (2, 3, 3), (2, 2, 2), (0, 0, 0)
PADDED = (3, 3, 2), (2, 2, 2), (1, 1, 1)
C3D = "kernel_depth: 2 kernel_size: 3 temporal_stride: 2"
CONVOLUTIONS = {
    "NdConvolution": f"convolution_param {{ num_output: 3 "
    f"{shapes((2, 3, 3), (2, 1, 1), (0, 1, 1))} }}",
    "Convolution": "convolution_param { num_output: 3 kernel_shape { dim: [2, 3, 3] } "
    "stride: [2, 1, 1] pad: [0, 1, 1] bias_term: false }",
    "Convolution3D": f"convolution3d_param {{ num_output: 3 {C3D} pad: 1 "
    "filter_group: 3 group: 2 }",
}
CASES = [
    Case(kind, f'type: "{kind}" {block}', {"x": CLIP}, expected=convolved)
    for kind, block in CONVOLUTIONS.items()
]
for method in ("MAX", "AVE"):
    CASES += [
        pooling("overhanging", method, OVERHANGING, (3, 3, 3)),
        pooling("padded", method, PADDED, (3, 4, 4), kind="NdPooling"),
        pooling("frames", method, ((1, 2, 2), (1, 2, 2), (0, 0, 0)), (5, 4, 3)),
        pooling("beyond", method, ((1, 2, 1), (3, 2, 4), (0, 0, 0)), (3, 4, 3)),
        pooling("global", method, (CLIP[2:], 1, 0), (1, 1, 1), "global_pooling: true"),
        pooling("mixed", method, (3, 2, 1), (3, 4, 4), "kernel_shape { dim: 3 } stride: 2 pad: 1"),
        pooling("plain", method, OVERHANGING, (3, 3, 3), f"{C3D} stride: 2", "Pooling3D"),
    ]
CASES += [
    pooling(
        "last-kept",
        "AVE",
        ((2, 3, 3), (2, 3, 3), (0, 2, 2)),
        (3, 4, 4),
        f"{C3D} stride: 3 pad: 2",
        "Pooling3D",
    ),
    pooling("expected", "STOCHASTIC", OVERHANGING, (3, 3, 3), x=uniform(CLIP, 0.1, 1)),
    pooling("two-axes", "MAX", ((3, 2), (2, 1), (1, 0)), (4, 5), kind="NdPooling", x=(2, 2, 7, 6)),
]
test_layer = layer_tests(CASES)
BY_ID = {case.id: case for case in CASES}


@pytest.mark.parametrize("kind", CONVOLUTIONS)
def test_convolution_matches_torch(kind):
    functional = pytest.importorskip("torch").nn.functional

    def function(x, w, bias=None):
        return functional.conv3d(x, w, bias if bias is None else bias.ravel(), (2, 1, 1), (0, 1, 1))

    assert_matches_torch(BY_ID[kind].layer, {"x": CLIP}, function)


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize(
    ("name", "window"),
    [
        ("Pooling-{}-overhanging", OVERHANGING),
        ("NdPooling-{}-padded", PADDED),
        ("Pooling3D-{}-plain", OVERHANGING),
    ],
)
def test_pooling_matches_torch_on_ties(name, window, method):
    functional = pytest.importorskip("torch").nn.functional
    pool = functional.max_pool3d if method == "MAX" else functional.avg_pool3d
    text = BY_ID[name.format(method)].layer
    assert_matches_torch(text, {"x": whole(CLIP)}, lambda x: pool(x, *window, ceil_mode=True))


def test_the_bias_has_the_shape_that_c3d_stores():
    net = build(BY_ID["Convolution3D"].layer, x=CLIP)
    assert [blob.shape for blob in net.params["layer"]] == [(3, 2, 2, 3, 3), (1, 1, 1, 1, 3)]


def test_stochastic_pooling_picks_the_only_value():
    x = np.zeros((1, 2, 2, 2, 2), np.float32)
    x[0, 0, 1, 0, 1], x[0, 1, 0, 1, 1] = 3, 5
    net = build('type: "Pooling" pooling_param { pool: STOCHASTIC kernel_size: 2 }', 1, TRAIN, x=x)
    y = net.forward()["y"].copy()
    assert y.ravel().tolist() == [3, 5]
    np.testing.assert_array_equal(net.backward(y=y)["x"], x)


@pytest.mark.parametrize("method", ["MAX", "AVE"])
def test_the_size_may_change_but_not_the_number_of_axes(method):
    net = build(BY_ID[f"Pooling-{method}-overhanging"].layer, x=CLIP)
    for size, result in (((4, 5, 9), (2, 2, 4)), ((3, 4, 8), (2, 2, 4)), ((4, 5, 9), (2, 2, 4))):
        x = uniform((1, 2, *size), 0.1, 1)
        net.blobs["x"].reshape(*x.shape)
        expected = pooled(x, method, *OVERHANGING, result)
        np.testing.assert_allclose(net.forward(x=x)["y"], expected, rtol=1e-5)
    net.blobs["x"].reshape(1, 2, 4, 4)
    with pytest.raises(NetError, match="built for 3 spatial axes"):
        net.forward()


@pytest.mark.parametrize(
    ("kind", "block", "fields", "options", "message"),
    [
        ("Pooling", "pooling", "kernel_shape { dim: [2, 2] }", {}, "each of the 3 spatial axes"),
        ("Pooling", "pooling", "kernel_shape { dim: -2 }", {}, "negative or too large"),
        ("Pooling", "pooling", "kernel_shape { dim: 2 } kernel_size: 2", {}, "not both"),
        ("Pooling", "pooling", "kernel_size: 2 stride_shape { dim: 0 }", {}, "at least 1"),
        ("Pooling", "pooling", "global_pooling: true pad_shape { dim: 1 }", {}, "takes no kernel"),
        ("Pooling", "pooling", "kernel_size: 2", {"tops": 2}, "no second top"),
        ("Pooling3D", "pooling3d", "kernel_size: 2", {}, "kernel_depth"),
        ("Pooling3D", "pooling3d", f"{C3D} pad: 1", {}, "only AVE"),
        ("Pooling3D", "pooling3d", C3D, {"x": (1, 2, 4, 4)}, "N×C×L×H×W"),
        ("Convolution3D", "convolution3d", C3D, {}, "convolution3d_param needs a num_output"),
    ],
)
def test_mistakes_are_explained(kind, block, fields, options, message):
    with pytest.raises(NetError, match=message):
        build(f'type: "{kind}" {block}_param {{ {fields} }}', **{"x": CLIP} | options)
