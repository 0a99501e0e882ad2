"""`map` on the PyTorch provider, at sizes beyond one tile, and the windows' edges."""

import os

import numpy as np
import pytest

from minicaffe.compare.device import OPERATIONS, check_device
from minicaffe.layers.vision.pooling import pooled_size
from minicaffe.ops import Window
from minicaffe.ops.cpu import CpuOps
from tests.ops import plain
from tests.ops.test_kernels import Arrays, draw_window, output_size, three_results

pytest.importorskip("torch")
from minicaffe.ops.torch import TorchOps
from minicaffe.ops.torch.primitives import PLAIN

ops = TorchOps(os.environ.get("MINICAFFE_TEST_DEVICE", "cpu"))


def test_triton_is_used_wherever_it_can_run():
    can_run = ops.cuda or os.environ.get("TRITON_INTERPRET") == "1"
    pytest.importorskip("triton")
    assert (ops.kernels.primitives is not PLAIN) == can_run


def host(tensor):
    return tensor.cpu().numpy()


@pytest.mark.parametrize("seed", range(12))
def test_map_matches_the_cpu(seed):
    new = Arrays(seed)
    shape = new.rng.permutation([3, 37, 90]).tolist()
    shapes = [shape, [new.pick(1, n) for n in shape]] * 2 + [[new.pick(1, n) for n in shape]]
    arrays = [new(*own) for own in shapes]
    tensors = list(map(ops.asarray, arrays))
    for provider, (a, b, out, total, peak) in ((ops, tensors), (CpuOps(), arrays)):
        provider.map(three_results, a, b, 2, out=out, sums=total, peaks=peak)
    for tensor, array in zip(tensors, arrays, strict=True):
        new.check(host(tensor), array)


@pytest.mark.parametrize("seed", range(15))
def test_convolution_over_any_number_of_axes(seed):
    new, axes = Arrays(seed), 1 + seed % 5
    window, size = draw_window(new, axes, (1, 2, 3)), tuple(new.pick(2, 5) for _ in range(axes))
    x, w = new(2, 4, *size), new(6, 2, *window.kernel)
    dy = new(2, 6, *output_size(size, window))
    expected = plain.convolution(x, w, dy, window)
    y, dx, dw = (ops.zeros(array.shape) for array in (dy, x, w))
    x, w, dy = map(ops.asarray, (x, w, dy))
    ops.convolve(x, w, None, y, window)
    ops.convolve_data_grad(dy, w, dx, window)
    ops.convolve_weight_grad(x, dy, dw, window)
    for tensor, array in zip((y, dx, dw), expected, strict=True):
        new.check(host(tensor), array)


@pytest.mark.parametrize("seed", range(40))
def test_pooling_keeps_caffes_ties_and_edges(seed):
    new = Arrays(seed)
    kernel, stride = ((new.pick(1, 2, 3, 4), new.pick(1, 2, 3)) for _ in range(2))
    pad = tuple(int(new.rng.integers(k)) for k in kernel)
    window, size = Window(kernel, stride, pad, (1, 1)), (new.pick(4, 5, 9), new.pick(4, 7, 8))
    result = pooled_size(size, window, round_up=seed % 4 > 0)
    x = new.rng.choice(np.float32([-2, -1, 1, np.nan, -np.inf]), (2, 5, *size))
    dy, scale = new(2, 5, *result), new(*result)
    found = []
    for provider in (ops, CpuOps()):
        best, index, sums, dx = (provider.zeros(like.shape) for like in (dy, dy, dy, x))
        provider.max_pool(provider.asarray(x), best, index, window)
        provider.sum_pool(provider.asarray(x > 0), provider.asarray(scale), sums, window)
        provider.sum_pool_grad(provider.asarray(dy), provider.asarray(scale), dx, window)
        found.append((best, index, sums, dx))
    for check, tensor, array in zip(
        [np.testing.assert_array_equal] * 2 + [new.check] * 2, *found, strict=True
    ):
        check(host(tensor), array)


def test_the_device_check_passes():
    outcomes = list(check_device(ops))
    assert [each.name for each in outcomes if each.passed] == [*OPERATIONS, "training", "inference"]


def test_max_pooling_skips_nan_and_gives_zero_outside():
    x = ops.asarray([[[[np.nan, 1, np.nan, np.nan, -np.inf, -np.inf]]]])
    y, index = ops.zeros((2, 1, 1, 1, 4))
    ops.max_pool(x, y, index, Window((1, 2), (1, 2), (0, 0), (1, 1)))
    np.testing.assert_array_equal(host(y).ravel(), [1, np.nan, -np.inf, 0])
    np.testing.assert_array_equal(host(index).ravel(), [1, -1, -1, -1])
