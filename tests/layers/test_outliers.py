"""Layers that take statistics, on data with a large offset or an outlier at either end."""

import numpy as np
import pytest

import minicaffe

SHAPE = (4, 3, 96, 96)
# The layer, the axes that it measures over, and the divisor that it makes of a variance.
LAYERS = {
    "BatchNorm": ("", (0, 2, 3), lambda v: np.sqrt(v + 1e-5)),
    "MVN": ("", (2, 3), lambda v: np.sqrt(v) + 1e-9),
    "BN": ("bn_param { slope_filler { value: 1 } }", (0, 2, 3), lambda v: np.sqrt(v + 1e-5)),
}


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(
    ("offset", "position", "outlier"), [(0, 0, 1e3), (0, -1, 1e3), (0, 0, -1e8), (50, 0, 0)]
)
def test_statistics_do_not_depend_on_where_an_outlier_lies(kind, offset, position, outlier):
    settings, axes, divisor = LAYERS[kind]
    dims = " ".join(f"dim: {n}" for n in SHAPE)
    layer = f'layer {{ type: "{kind}" bottom: "x" top: "y" {settings} }}'
    net = minicaffe.Net(f'input: "x" input_shape {{ {dims} }} {layer}', minicaffe.TRAIN)
    x = np.random.RandomState(0).randn(*SHAPE).astype(np.float32) + offset
    x[position, :, position, position] = outlier
    exact = x.astype(float)
    expected = (exact - exact.mean(axes, keepdims=True)) / divisor(exact.var(axes, keepdims=True))
    found = net.forward(x=x)["y"]
    assert np.linalg.norm(found - expected) < 2e-5 * np.linalg.norm(expected)
