"""Every CPU kernel against its plain version, on seeded awkward shapes and thread counts."""

from math import inf

import numpy as np
import pytest

from minicaffe.ops import Window, formula
from minicaffe.ops.cpu.conv import choose as convolution
from minicaffe.ops.cpu.conv import winograd
from tests.ops import plain
from tests.ops.tools import Arrays, draw_window, ops, output_size, run

pytestmark = pytest.mark.usefixtures("threads", "dirty_workspace")


def three_results(a, b, c):
    return a * b + c, a - b, a + c


@pytest.mark.parametrize("seed", range(40))
def test_map_broadcasts_sums_and_takes_maxima(seed):
    new = Arrays(seed)
    rank = new.pick(0, 1, 2, 3, 4, 6)
    shape = [new.pick(1, 2, 3, 5) for _ in range(rank)]
    if rank:
        shape[new.rng.integers(rank)] = new.pick(1, 17, 100, 40000 // 3 ** (rank - 1) * 3)

    def part():
        return [new.pick(1, n) for n in shape]

    a = new(*shape) if seed % 3 or not rank else new(*shape[:-1], 2 * shape[-1])[..., ::2]
    b, out, total, peak = new(*part()), new(*shape), new(*part()), new(*part())

    def over(function, values, target):
        axes = tuple(i for i, n in enumerate(target.shape) if n == 1)
        return function(np.broadcast_to(values, shape), axis=axes, keepdims=True)

    expected = total + over(np.sum, a.astype(float) - b, total)
    highest = np.maximum(peak, over(np.max, a + np.float32(2), peak))
    ops.map(three_results, a, b, 2, out=out, sums=total, peaks=peak)
    new.check(out, a * b + 2)
    new.check(total, expected, 1e-4)
    np.testing.assert_array_equal(peak, highest)


def test_an_operand_and_a_literal_of_its_number_have_their_own_kernels():
    new = Arrays(0)
    a, b, out = new(9), new(9), new(9)
    for function in (lambda a, b: (a + b) * b, lambda a, b: (a + b) * 1, lambda a, b: (a + b) * a):
        ops.map(function, a, b, out=out)
        new.check(out, function(a, b))


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0), (1, 0, 2, 3)])
def test_copy_transposes(order):
    new = Arrays(0)
    x = new(3, 37, 19, 21).transpose(order)
    out = new(*x.shape)
    ops.copy(x, out)
    new.check(out, x, 0)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "log1p"])
def test_functions_are_accurate_everywhere(name):
    special = [0, inf, -inf, np.nan, 1, 88.7, 89, -87, -103, -200, 1e-42]
    sweep = np.geomspace(1e-38, 3e38, 20001)
    x = np.concatenate([special, sweep, -sweep, np.linspace(-90, 90, 20001)]).astype(np.float32)
    if name == "log1p":
        x = x[np.isfinite(x) & (x < 1e38)]
    y = np.empty_like(x)
    ops.map(getattr(formula, name), x, out=y)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(y, expected, rtol=6e-7, atol=3e-45)


@pytest.mark.parametrize("seed", range(60))
def test_matmul(seed):
    new = Arrays(seed)
    m, n, k = (new.pick(1, 2, 7, 20, 49, 130, 600) for _ in range(3))
    k = new.pick(k, k, 3100)

    def matrix(rows, columns):
        return new.pick(lambda: new(rows, columns + 3)[:, 3:], lambda: new(columns, rows).T)()

    a, b, out, accumulate = matrix(m, k), matrix(k, n), matrix(m, n), new.pick(False, True)
    if seed % 3 == 0:
        a[new.rng.random(a.shape) < 0.95] = 0
    expected = a.astype(float) @ b + accumulate * out
    ops.matmul(a, b, out, accumulate)
    new.check(out, expected)


@pytest.mark.parametrize("width", [1, 21])
def test_gather_and_scatter_skip_bad_indices(width):
    new = Arrays(0)
    x, out = new(2, 4, width), new(2, 7, width)
    index = np.float32([[3, -1, 4, np.nan, 1e30, 0, 3]])
    ops.gather(x, index, out)
    new.check(out, x[:, [3, 0, 0, 0, 0, 0, 3]] * np.array([1, 0, 0, 0, 0, 1, 1])[:, None], 0)
    expected = x * np.array([2, 1, 1, 3])[:, None]
    ops.scatter(out, index, x)
    new.check(x, expected)


def check_convolution(new, method, images, groups, channels, filters, size, window):
    x, w = new(images, groups * channels, *size), new(groups * filters, channels, *window.kernel)
    shape = (images, groups * filters, *output_size(size, window))
    dy, y, dx, dw, bias = new(*shape), new(*shape), new(*x.shape), new(*w.shape), new(len(w))
    expected_y, expected_dx, expected_dw = plain.convolution(x, w, dy, window)
    start = dw.copy()
    plans = method(x.shape, w.shape, shape, window, x.dtype)
    run(plans.forward(), x, w, None, y, -inf)
    new.check(y, expected_y)
    run(plans.forward(), x, w, bias, y, 0.0)
    new.check(y, np.maximum(expected_y + bias.reshape(-1, *[1] * len(size)), 0))
    run(plans.data_grad(), dy, w, dx)
    new.check(dx, expected_dx)
    run(plans.weight_grad(), x, dy, dw, True)
    new.check(dw, expected_dw + start)
    run(plans.weight_grad(), x, dy, dw, False)
    new.check(dw, expected_dw)


@pytest.mark.parametrize("seed", range(30))
def test_direct_convolution(seed):
    new = Arrays(seed)
    axes = new.pick(1, 2, 2, 2, 3)
    size = tuple(new.pick(1, 4, 7, 13, 40 if axes < 3 else 5) for _ in range(axes))
    counts = new.pick(1, 2, 5), new.pick(1, 1, 3), new.pick(1, 3, 20, 70), new.pick(1, 17, 50, 100)
    check_convolution(new, convolution.Direct, *counts, size, draw_window(new, axes))


@pytest.mark.parametrize("seed", range(30))
def test_winograd_convolution(seed):
    new = Arrays(seed)
    kernel = new.pick(3, 3, 5)
    size = (new.pick(4, 5, 7, 13, 30), new.pick(4, 6, 14, 33, 150))
    counts = new.pick(1, 2, 5), new.pick(1, 1, 2), new.pick(1, 20, 70), new.pick(1, 17, 50, 100)
    pad = int(new.rng.integers(kernel))
    size = tuple(max(n, winograd.TILE + kernel - 1 - 2 * pad) for n in size)
    window = Window((kernel, kernel), (1, 1), (pad, pad), (1, 1))
    check_convolution(new, winograd.Winograd, *counts, size, window)


@pytest.mark.parametrize("seed", range(15))
def test_depthwise_convolution(seed):
    new = Arrays(seed)
    size = (new.pick(1, 7, 30), new.pick(2, 14, 33))
    counts = new.pick(1, 2, 5), new.pick(2, 16, 37), 1, 1
    check_convolution(new, convolution.Depthwise, *counts, size, draw_window(new, 2))


@pytest.mark.parametrize("seed", range(15))
def test_pointwise_convolution(seed):
    new = Arrays(seed)
    size = (new.pick(1, 7, 30), new.pick(2, 14, 63))
    counts = new.pick(1, 3), new.pick(1, 2), new.pick(1, 20, 600), new.pick(1, 17, 100)
    window = Window((1, 1), (1, 1), (0, 0), (1, 1))
    for method in (convolution.OneByOne, convolution.SmallMaps):
        check_convolution(new, method, *counts, size, window)


@pytest.mark.parametrize("seed", range(10))
def test_data_gradient_of_few_channels(seed):
    new = Arrays(seed)
    x = new(new.pick(1, 7), new.pick(2, 6), new.pick(7, 200), new.pick(2, 150))
    window = draw_window(new, 2)
    w = new(10, x.shape[1] // new.pick(1, 2), *window.kernel)
    dy, dx = new(len(x), 10, *output_size(x.shape[2:], window)), new(*x.shape)
    plans = convolution.FewChannels(x.shape, w.shape, dy.shape, window, x.dtype)
    run(plans.data_grad(), dy, w, dx)
    new.check(dx, plain.convolution(x, w, dy, window)[1])


@pytest.mark.parametrize("seed", range(25))
def test_pooling(seed):
    new = Arrays(seed)
    x = new(new.pick(1, 3), new.pick(1, 5, 37), new.pick(1, 7, 30), new.pick(2, 14, 33))
    x[...] = x.round()  # ties
    window = draw_window(new, 2, dilations=(1,))
    result = output_size(x.shape[2:], window, overhang=new.pick(0, 1))
    if seed % 8 == 0:
        window, result = Window(x.shape[2:], (1, 1), (0, 0), (1, 1)), (1, 1)
    y, index, dy = (new(*x.shape[:2], *result) for _ in range(3))
    expected_y, expected_index = plain.max_pool(x, result, window)
    ops.max_pool(x, y, None, window)
    new.check(y, expected_y, 0)
    ops.max_pool(x, y, index, window)
    new.check(index, expected_index, 0)

    scale, dx = new(*result), new(*x.shape)
    expected_y, expected_dx = plain.sum_pool(x, scale, dy, window)
    ops.sum_pool(x, scale, y, window)
    new.check(y, expected_y)
    ops.sum_pool_grad(dy, scale, dx, window)
    new.check(dx, expected_dx)


def test_max_pooling_does_not_hide_a_window_of_nan():
    x = np.float32([[[[np.nan, 1, np.nan, np.nan, -inf, -inf]]]])
    y = np.empty((1, 1, 1, 3), np.float32)
    ops.max_pool(x, y, None, Window((1, 2), (1, 2), (0, 0), (1, 1)))
    np.testing.assert_array_equal(y.ravel(), [1, np.nan, -inf])


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 7, 5, 3), (1, 20, 40, 33)])
def test_lrn(shape):
    new = Arrays(0)
    x, y, dy, dx, direction = (new(*shape) for _ in range(5))
    settings = (5, 0.3, 0.75, 2.0)
    ops.lrn(x, y, *settings)
    new.check(y, plain.lrn(x.astype(float), *settings))
    ops.lrn_grad(x, y, dy, dx, *settings)
    ahead, behind = (plain.lrn(x + h * direction.astype(float), *settings) for h in (1e-6, -1e-6))
    new.check(np.vdot(dx.astype(float), direction), np.vdot(dy, ahead - behind) / 2e-6, 1e-4)
