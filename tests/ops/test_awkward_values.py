"""Every CPU kernel on zero regions, offsets, outliers and numbers that are not finite.

An output's error is judged against the size of its own terms, so it gets no allowance for what
lies beside its window. With no terms, it must be exactly 0.
"""

from math import inf, nan

import numpy as np
import pytest

from minicaffe.ops import Window
from minicaffe.ops.cpu.conv import choose as convolution
from tests.ops import plain
from tests.ops.tools import Arrays, ops, output_size, run

pytestmark = [
    pytest.mark.usefixtures("threads", "dirty_workspace"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def zero_regions(x, rng):
    """A few patches on a background of zeros."""
    keep = np.zeros(x.shape, bool)
    for _ in range(3):
        row, column = rng.integers(x.shape[-2:])
        keep[..., row : row + 3, column : column + 4] = True
    x[~keep] = 0


def offset(x, rng):
    x += 200


def faint_region(x, rng):
    x[..., x.shape[-1] // 2 :] *= 1e-6


def spot(value):
    def spoil(x, rng):
        x.flat[[0, x.size - 1, rng.integers(x.size)]] = value

    spoil.__name__ = f"spot_{value}"
    return spoil


SPOILERS = [zero_regions, offset, faint_region, *map(spot, (1e8, -3e32, inf, -inf, nan))]
every_spoiler = pytest.mark.parametrize("spoil", SPOILERS)


def check(found, expected, size, tolerance=1e-5):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert (abs(found - expected) <= tolerance * size)[finite].all()


def check_sum(found, expected, size, tolerance):
    """A sum over a whole batch may turn an infinity into NaN."""
    check(*(np.where(np.isinf(each), nan, each) for each in (found, expected)), size, tolerance)


def square(kernel, stride, pad):
    return Window((kernel, kernel), (stride, stride), (pad, pad), (1, 1))


# The method, groups, channels and filters of a group, and the window.
CONVOLUTIONS = {
    "direct": (convolution.Direct, 2, 5, 19, square(3, 2, 1)),
    "winograd3": (convolution.Winograd, 1, 20, 33, square(3, 1, 1)),
    "winograd3_groups": (convolution.Winograd, 2, 17, 18, square(3, 1, 0)),
    "winograd5": (convolution.Winograd, 1, 20, 17, square(5, 1, 2)),
    "winograd5_picture": (convolution.Winograd, 1, 3, 32, square(5, 1, 2)),
    "depthwise": (convolution.Depthwise, 19, 1, 1, square(3, 1, 1)),
    "one_by_one": (convolution.OneByOne, 1, 20, 17, square(1, 1, 0)),
}
DATA_GRADIENTS = CONVOLUTIONS | {
    "few_channels": (convolution.FewChannels, 1, 3, 10, square(5, 2, 1))
}


class Convolution:
    def __init__(self, name):
        method, groups, channels, filters, self.window = DATA_GRADIENTS[name]
        self.new = new = Arrays(0)
        self.x = new(3, groups * channels, 22, 27)
        self.w = new(groups * filters, channels, *self.window.kernel)
        self.dy = new(3, len(self.w), *output_size(self.x.shape[2:], self.window))
        self.plans = method(self.x.shape, self.w.shape, self.dy.shape, self.window, self.x.dtype)

    def plainly(self, each=np.asarray):
        """y, dx and dw. As in Caffe, the padding's zeros are multiplied like any others."""
        pad = self.window.pad[0]
        x = np.pad(each(self.x), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
        y, dx, dw = plain.convolution(
            x, each(self.w), each(self.dy), self.window._replace(pad=(0, 0))
        )
        return y, dx[..., pad : pad + 22, pad : pad + 27], dw

    def forward(self):
        run(self.plans.forward(), self.x, self.w, None, y := self.new(*self.dy.shape), -inf)
        return y

    def data_grad(self):
        run(self.plans.data_grad(), self.dy, self.w, dx := self.new(*self.x.shape))
        return dx

    def weight_grad(self):
        run(self.plans.weight_grad(), self.x, self.dy, dw := self.new(*self.w.shape), False)
        return dw


def tolerance_of(name):
    """Winograd's error follows the neighbours of a window, up to its guard's ratio."""
    return 2e-4 if name.startswith("winograd") else 1e-5


@every_spoiler
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_of_awkward_inputs(name, spoil):
    c = Convolution(name)
    spoil(c.x, c.new.rng)
    (y, _, dw), (y_size, _, dw_size) = c.plainly(), c.plainly(abs)
    check(c.forward(), y, y_size, tolerance_of(name))
    check_sum(c.weight_grad(), dw, dw_size, tolerance_of(name))


@every_spoiler
@pytest.mark.parametrize("name", DATA_GRADIENTS)
def test_convolution_of_awkward_gradients(name, spoil):
    c = Convolution(name)
    spoil(c.dy, c.new.rng)
    (_, dx, dw), (_, dx_size, dw_size) = c.plainly(), c.plainly(abs)
    check(c.data_grad(), dx, dx_size, tolerance_of(name))
    if name.startswith("winograd"):  # Its taps are summed together, and so share their rounding.
        dw_size = dw_size.max((2, 3), keepdims=True)
    if name in CONVOLUTIONS:
        check_sum(c.weight_grad(), dw, dw_size, tolerance_of(name))


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_nan_weight_spoils_its_own_filter_even_on_zeros(name):
    c = Convolution(name)
    zero_regions(c.x, c.new.rng)
    c.w[4].flat[0] = nan
    check(c.forward(), c.plainly()[0], c.plainly(abs)[0], tolerance_of(name))


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_window_of_zeros_gives_exactly_the_bias(name):
    c = Convolution(name)
    zero_regions(c.x, c.new.rng)
    bias, y = c.new(len(c.w)), c.new(*c.dy.shape)
    run(c.plans.forward(), c.x, c.w, bias, y, 0.0)
    empty = c.plainly(abs)[0] == 0
    assert empty.any()
    assert (y == np.maximum(bias, 0)[:, None, None])[empty].all()


# (m, n, k), whether b is stored by columns, and the share of zeros in a: one for each kernel.
PRODUCTS = {
    "one_row": ((1, 700, 50), False, 0.5),
    "small": ((7, 100, 21), False, 0.5),
    "sparse": ((20, 4500, 131), False, 0.95),
    "tiles": ((49, 130, 70), False, 0.5),
    "dots": ((5, 23, 2100), True, 0.5),
    "turned": ((64, 300, 301), True, 0.5),
}


@every_spoiler
@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_of_awkward_factors(name, accumulate, spoil):
    (m, n, k), by_columns, zeros = PRODUCTS[name]
    new = Arrays(0)
    for spoiled in range(2):
        a, b, out = new(m, k), new(n, k).T if by_columns else new(k, n), new(m, n)
        a[new.rng.random(a.shape) < zeros] = 0
        a[:, 0] = 0  # so b's first row is never needed
        spoil((a, b)[spoiled], new.rng)
        expected = (a[:, :, None].astype(float) * b).sum(1) + accumulate * out
        size = abs(a).astype(float) @ abs(b) + accumulate * abs(out)
        ops.matmul(a, b, out, accumulate)
        check(out, expected, size)


@pytest.mark.parametrize("row", [0, 1])
def test_a_nan_is_not_hidden_by_the_zero_that_multiplies_it(row):
    """One row of b is skipped by all of a's rows, and one by some."""
    a, b, out = np.zeros((3, 4), "f"), np.ones((4, 600), "f"), np.empty((3, 600), "f")
    a[0, 1], b[row, 300] = 1, nan
    ops.matmul(a, b, out)
    assert np.isnan(out[:, 300]).all()
    assert np.isnan(out).sum() == 3


@every_spoiler
@pytest.mark.parametrize("window", [square(3, 2, 1), Window((13, 18), (1, 1), (0, 0), (1, 1))])
def test_pooling_of_awkward_inputs(window, spoil):
    new = Arrays(0)
    x = new(2, 19, 13, 18)
    result = output_size(x.shape[2:], window)
    (y, dy), dx, scale = (new(2, 19, *result) for _ in range(2)), new(*x.shape), new(*result)
    spoil(x, new.rng)
    spoil(dy, new.rng)
    ops.max_pool(x, y, None, window)
    np.testing.assert_array_equal(y, plain.max_pool(x, result, window)[0])
    ops.sum_pool(x, scale, y, window)
    ops.sum_pool_grad(dy, scale, dx, window)
    sizes = plain.sum_pool(abs(x), abs(scale), abs(dy), window)
    for each in zip((y, dx), plain.sum_pool(x, scale, dy, window), sizes, strict=True):
        check(*each)


@every_spoiler
def test_lrn_of_awkward_inputs(spoil):
    new = Arrays(0)
    x, y, dy, dx = (new(2, 20, 7, 9) for _ in range(4))
    spoil(x, new.rng)
    settings = (5, 0.3, 0.75, 2.0)
    ops.lrn(x, y, *settings)
    ops.lrn_grad(x, y, dy, dx, *settings)
    expected = plain.lrn(x, *settings)  # in float32, whose squares overflow as Caffe's do
    check(y, expected, abs(expected))
    check(dx, *plain.lrn_grad(x, expected, dy, *settings))


def add_and_compare(a, b):
    return a * b, a, a


@every_spoiler
def test_sums_and_maxima_of_awkward_inputs(spoil):
    new = Arrays(0)
    a, b, out = new(3, 5, 37, 41), new(5, 1, 1), new(3, 5, 37, 41)
    total, peak = np.zeros((5, 1, 1), "f"), np.full((3, 1, 37, 41), -inf, "f")
    spoil(a, new.rng)
    ops.map(add_and_compare, a, b, out=out, sums=total, peaks=peak)
    np.testing.assert_array_equal(out, a * b)
    check(total.ravel(), a.sum((0, 2, 3), float), abs(a).sum((0, 2, 3), float))
    usual = ~np.isnan(a).any(1, keepdims=True)
    np.testing.assert_array_equal(peak[usual], a.max(1, keepdims=True)[usual])


@every_spoiler
def test_gather_and_scatter_move_only_the_rows_that_they_name(spoil):
    new = Arrays(0)
    x, out, index = new(2, 6, 21), new(2, 3, 21), np.float32([[3, -1, 1]])
    spoil(x, new.rng)
    ops.gather(x, index, out)
    np.testing.assert_array_equal(out, np.stack([x[:, 3], np.zeros((2, 21)), x[:, 1]], 1))
    rows, expected = x[:, :3].copy(), x.copy()
    expected[:, [3, 1]] = rows[:, [0, 2]]
    ops.scatter(rows, index, x, accumulate=False)
    np.testing.assert_array_equal(x, expected)
