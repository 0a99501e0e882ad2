"""Choosing a convolution kernel by shape."""

from math import inf, prod
from typing import Any

import numpy as np

from minicaffe.ops.base import Shape, Window
from minicaffe.ops.cpu import tape
from minicaffe.ops.cpu.conv import winograd
from minicaffe.ops.cpu.conv.direct import Direct
from minicaffe.ops.cpu.conv.one_by_one import FewChannels, Pointwise
from minicaffe.ops.cpu.conv.winograd import Winograd
from minicaffe.ops.cpu.conv.winograd_matrices import TILE
from minicaffe.ops.cpu.jit.simd import lanes_of
from minicaffe.ops.cpu.matmul.tile import ceil_div, round_up
from minicaffe.ops.cpu.planes import Depthwise
from minicaffe.ops.cpu.team import planned


def method(direction: str, x: Shape, w: Shape, y: Shape, window: Window, dtype: np.dtype) -> Any:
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
        return Pointwise if filled >= 0.85 * wide / (width * lanes) else Direct
    cycles: dict[type, float] = {Direct: x[0] * outputs * width * (deep * taps / 2 + 6)}
    if direction == "data_grad":
        cycles[Direct] += x[0] * width * (outputs * taps + 6 * prod(x[2:]))
        cycles[FewChannels] = x[0] * round_up(outputs, lanes) * wide * taps * (deep / lanes / 2 + 2)
    if Winograd.applies(x, y, window):
        tiles = x[0] * ceil_div(result[2], TILE) * ceil_div(result[3], TILE)
        cycles[Winograd] = winograd.cycles(w[2], deep, width, tiles, lanes)
    return min(cycles, key=cycles.__getitem__)


@planned
def _plan(
    direction: str, shapes: tuple[Shape, ...], window: Window, dtype: np.dtype, *_: Any
) -> Any:
    if shapes[0][0] == 0:
        return lambda *arrays: None
    if not window.kernel:  # no spatial axes
        shapes, window = tuple((*shape, 1) for shape in shapes), Window((1,), (1,), (0,), (1,))
    x, w, y = shapes
    return getattr(method(direction, x, w, y, window, dtype)(x, w, y, window, dtype), direction)()


def convolve(
    x: np.ndarray, w: np.ndarray, bias: Any, y: np.ndarray, window: Window, rectify: bool = False
) -> None:
    run = _plan("forward", (x.shape, w.shape, y.shape), window, y.dtype, bias is None)
    tape.run(run, x, w, bias, y, 0.0 if rectify else -inf)


def data_grad(dy: np.ndarray, w: np.ndarray, dx: np.ndarray, window: Window) -> None:
    tape.run(_plan("data_grad", (dx.shape, w.shape, dy.shape), window, dx.dtype), dy, w, dx)


def weight_grad(x: np.ndarray, dy: np.ndarray, dw: np.ndarray, window: Window) -> None:
    tape.run(_plan("weight_grad", (x.shape, dw.shape, dy.shape), window, dw.dtype), x, dy, dw)
