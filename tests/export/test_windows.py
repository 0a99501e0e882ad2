"""One export must be exact at every height and width, Caffe's edge cases included."""

from itertools import product

import numpy as np
import pytest

from minicaffe import MinicaffeError
from tests.export.nets import build, run_onnx

pytest.importorskip("onnxruntime")
from minicaffe.export import to_onnx

WINDOWS = [(1, 2, 0), (2, 2, 0), (2, 3, 0), (2, 3, 1), (3, 1, 1), (3, 2, 0), (3, 2, 1), (3, 3, 2)]


def pooling(method, window, more=""):
    settings = "kernel_size: {} stride: {} pad: {}".format(*window)
    return f'type: "Pooling" pooling_param {{ pool: {method} {settings} {more} }}'


def convolution(kind, settings):
    return f'type: "{kind}" convolution_param {{ num_output: 4 {settings} }}'


LAYERS = [
    *(pooling(*pair) for pair in product(("MAX", "AVE"), WINDOWS)),
    *(pooling(method, (3, 2, 1), "round_mode: FLOOR") for method in ("MAX", "AVE")),
    *(pooling("MAX", window) + ' top: "mask"' for window in WINDOWS[:4]),
    pooling("STOCHASTIC", (3, 2, 0)),
    'type: "Pooling" pooling_param { pool: AVE kernel_h: 1 kernel_w: 3 stride: 3 pad_w: 1 }',
    convolution("Convolution", "kernel_size: 5 stride: 3"),
    convolution("Convolution", "kernel_size: 3 stride: 4 dilation: 3 pad: 1 group: 2"),
    convolution("Deconvolution", "kernel_size: 4 stride: 2 pad: 1 group: 2"),
    convolution("Im2col", "kernel_size: 3 stride: 2"),
    *(f'type: "SPP" spp_param {{ pyramid_height: 3 pool: {m} }}' for m in ("MAX", "AVE")),
    'type: "LRN" lrn_param { local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL }',
]


@pytest.mark.parametrize("layer", LAYERS)
def test_every_size(layer):
    net = build((1, 2, 8, 8), f'layer {{ name: "x" bottom: "data" top: "y" {layer} }}')
    dynamic, rng, checked = run_onnx(to_onnx(net)), np.random.default_rng(0), 0
    for size in [(n, n + shift) for n in range(1, 10) for shift in (0, 2)]:
        x = rng.standard_normal((2, 2, *size), np.float32)
        x = abs(x) if "STOCHASTIC" in layer else x
        net.blobs["data"].reshape(*x.shape)
        try:
            expected = net.forward(data=x)
        except MinicaffeError:
            continue
        for found in (dynamic(data=x), net.freeze("onnxruntime").forward(data=x)):
            for name, array in expected.items():
                np.testing.assert_allclose(found[name], array, rtol=1e-4, atol=1e-5)
        checked += 1
    assert checked >= 6
