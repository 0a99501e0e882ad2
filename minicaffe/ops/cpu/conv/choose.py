"""Choosing a convolution kernel by shape."""

from math import inf, prod
from typing import Literal

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.conv import winograd
from minicaffe.ops.cpu.conv.depthwise import Depthwise
from minicaffe.ops.cpu.conv.direct import Direct
from minicaffe.ops.cpu.conv.few_channels import CYCLES_TO_FOLD, FewChannels
from minicaffe.ops.cpu.conv.one_by_one import OneByOne, SmallMaps
from minicaffe.ops.cpu.conv.winograd import Winograd
from minicaffe.ops.cpu.conv.winograd_matrices import TILE
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Plan
from minicaffe.ops.cpu.jit.partition import ceil_div, round_up
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.windows import table_bytes
from minicaffe.ops.view import View

Direction = Literal["forward", "data_grad", "weight_grad"]
Method = type[Direct | Depthwise | Winograd]

# Fitted to timings on two cores with AVX-512, each of which makes two vector products a cycle.
_CYCLES_TO_TURN = 6  # to move one vector between channels first and channels last
_ONE_BY_ONE_EDGE = 0.85  # It turns nothing, so it wins even with its vectors this much emptier.


def method(
    direction: Direction, x: Shape, w: Shape, y: Shape, window: Window, dtype: DType
) -> Method:
    """The class of plans that is expected to take the fewest cycles."""
    if w[1] == 1 and w[0] == x[1] > 1:
        return Depthwise
    lanes, outputs, taps = lanes_of(dtype), prod(y[2:]), prod(w[2:])
    # Vectors run across the `wide` channels of the `result`, and sums along the `deep` ones.
    deep, wide, result = w[1], w[0] * w[1] // x[1], y
    if direction == "data_grad":
        deep, wide, result = wide, deep, x
    width = ceil_div(wide, lanes)
    if taps == 1 and x[2:] == y[2:] and not any(window.pad) and set(window.stride) == {1}:
        # This one's vectors run across pixels instead.
        filled = outputs / round_up(outputs, lanes)
        return OneByOne if filled >= _ONE_BY_ONE_EDGE * wide / (width * lanes) else SmallMaps
    cycles: dict[Method, float] = {
        Direct: x[0] * outputs * width * (deep * taps / 2 + _CYCLES_TO_TURN)
    }
    if direction == "data_grad":
        cycles[Direct] += x[0] * width * (outputs * taps + _CYCLES_TO_TURN * prod(x[2:]))
        columns = x[0] * round_up(outputs, lanes) * wide * taps
        cycles[FewChannels] = columns * (deep / lanes / 2 + CYCLES_TO_FOLD)
    if Winograd.applies(x, y, window):
        tiles = x[0] * ceil_div(result[2], TILE) * ceil_div(result[3], TILE)
        cycles[Winograd] = winograd.cycles(w[2], deep, width, tiles, lanes)
    return min(cycles, key=cycles.__getitem__)


def _plan(dtype: DType, direction: Direction, x: Shape, w: Shape, y: Shape, window: Window) -> Plan:
    if not window.kernel:  # no spatial axes
        x, w, y, window = (*x, 1), (*w, 1), (*y, 1), Window((1,), (1,), (0,), (1,))
    plans = method(direction, x, w, y, window, dtype)(x, w, y, window, dtype)
    if direction == "forward":
        return plans.forward()
    return plans.data_grad() if direction == "data_grad" else plans.weight_grad()


def _planned(code: Code, direction: Direction, x: View, w: View, y: View, window: Window) -> Plan:
    size = table_bytes(x.shape, y.shape) + 8 * prod(w.shape[1:])
    return code.plan(_plan, direction, x.shape, w.shape, y.shape, window, table_bytes=size)


def convolve(
    code: Code, x: View, w: View, bias: View | None, y: View, window: Window, rectify: bool
) -> None:
    if len(x):
        _planned(code, "forward", x, w, y, window)(code, x, w, bias, y, 0.0 if rectify else -inf)


def data_grad(code: Code, dy: View, w: View, dx: View, window: Window) -> None:
    if len(dx):
        _planned(code, "data_grad", dx, w, dy, window)(code, dy, w, dx)


def weight_grad(code: Code, x: View, dy: View, dw: View, window: Window, accumulate: bool) -> None:
    if len(x):
        _planned(code, "weight_grad", x, dw, dy, window)(code, x, dy, dw, accumulate)
    elif not accumulate:
        elementwise.fill(code, dw)
