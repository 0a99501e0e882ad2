"""The readings of Normalize without a gain, the derived Crop, and NVCaffe's BatchNorm."""

import numpy as np
import pytest

import minicaffe
from tests.harness import TRAIN, Case, layer_tests, uniform

FACE = 'type: "Normalize" normalize_param { %s }'


def l2(x):
    x = x.reshape(x.shape + (1,) * (4 - x.ndim))
    norm = np.sqrt((x * x).sum(1, keepdims=True) + 1e-6)
    return x / norm, norm


def l1(x):
    norm = abs(x).sum(1, keepdims=True) + 1e-6
    return x / norm, norm


def standardised(x, gain, shift):
    z = (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 1e-5)
    return z * gain[:, None] + shift[:, None]


CASES = [
    Case("features", FACE % "", {"x": (3, 5)}, expected=lambda x: l2(x)[0]),
    Case("pixels", FACE % "bp_norm: true", {"x": (2, 3, 4, 5)}, tops=2, expected=l2),
    Case("L1", FACE % 'normalize_type: "L1" bp_norm: true', {"x": (2, 3, 2, 2)}, 2, expected=l1),
    Case(
        "person search",
        'type: "Normalize" dialect: "person-search"',
        {"x": (2, 3, 4)},
        expected=lambda x: x / np.sqrt((x * x).sum((1, 2), keepdims=True)),
    ),
    Case(
        "derived crop",
        """layer { name: "p" type: "Pooling" bottom: "x" top: "p" pooling_param { kernel_size: 3 } }
        layer { name: "c" type: "AutoCrop" bottom: "x" bottom: "p" top: "y" }""",
        {"x": (2, 2, 5, 6)},
        expected=lambda x: x[..., 1:-1, 1:-1],
    ),
    Case(
        "gain first",
        'type: "BatchNorm" dialect: "nvcaffe15"',
        {"x": (4, 3, 5)},
        phase=TRAIN,
        params=[None, None, uniform(3, 0, 1), uniform(3, 1, 2), [1]],
        expected=lambda x, gain, shift, *_: standardised(x, gain, shift),
    ),
]
test_layer = layer_tests(CASES)


@pytest.mark.parametrize("order", [1, 2])
def test_against_pytorch(order):
    torch = pytest.importorskip("torch")
    x, dy = (uniform((2, 3, 4, 5), -3, 3, seed) for seed in (1, 2))
    net = minicaffe.Net(CASES[1].text(FACE % f'normalize_type: "L{order}"'))
    theirs = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    y = theirs / (theirs.abs().pow(order).sum(1, keepdim=True) + 1e-6) ** (1 / order)
    y.backward(torch.tensor(dy))
    np.testing.assert_allclose(net.forward(x=x)["y0"], y.detach(), atol=1e-6)
    ignored = np.ones((2, 1, 4, 5))  # without bp_norm
    np.testing.assert_allclose(net.backward(y0=dy, y1=ignored)["x"], theirs.grad, atol=1e-6)
