"""Choosing a convolution kernel by shape."""

from collections.abc import Callable
from math import inf, prod
from typing import Any

import numpy as np

from minicaffe.ops.base import Shape, Window
from minicaffe.ops.cpu import elementwise, matmul
from minicaffe.ops.cpu.arrays import Workspace
from minicaffe.ops.cpu.direct import Direct
from minicaffe.ops.cpu.planes import Depthwise
from minicaffe.ops.cpu.simd import lanes_of
from minicaffe.ops.cpu.team import planned
from minicaffe.ops.cpu.tiles import ceil_div, round_up
from minicaffe.ops.cpu.winograd import TILE, Winograd
from minicaffe.ops.formula import identity

_turned = Workspace()


class Pointwise(Direct):
    """A 1×1 convolution is a matrix product for each image, on the arrays as they lie."""

    def _product(self, rows: int, depth: int) -> Callable[..., None]:
        p = self.plan
        sizes, strides = (rows, p.pixels, depth), (depth, p.pixels, p.pixels)
        return matmul.tiled(self.dtype, sizes, strides, False, p.images * p.groups, p.groups)

    def forward(self) -> Callable[..., None]:
        launch = self._product(self.plan.filters, self.plan.channels)
        return lambda x, w, bias, y, low: launch(w, x, y, bias, low)

    def data_grad(self) -> Callable[..., None]:
        p = self.plan
        launch = self._product(p.channels, p.filters)

        def run(dy: np.ndarray, w: np.ndarray, dx: np.ndarray) -> None:
            turned = _turned.array((p.groups, p.channels, p.filters), w.dtype)
            source = w.reshape(p.groups, p.filters, p.channels).swapaxes(1, 2)
            elementwise.apply(identity, source, out=turned)
            launch(turned, dy, dx, None, -inf)

        return run


def method(direction: str, x: Shape, w: Shape, y: Shape, window: Window, dtype: np.dtype) -> Any:
    pixels, lanes = prod(x[2:]), lanes_of(dtype)
    if w[1] == 1 and w[0] == x[1] > 1:
        return Depthwise
    if prod(w[2:]) == 1 and x[2:] == y[2:] and not any(window.pad) and set(window.stride) <= {1}:
        # The product's vectors run along pixels, and the direct kernel's along channels.
        channels = w[1] if direction == "data_grad" else w[0] * w[1] // x[1]
        if pixels / round_up(pixels, lanes) >= 0.85 * channels / round_up(channels, lanes):
            return Pointwise
    if Winograd.applies(x, y, window):
        channels, filters = w[1], w[0] * w[1] // x[1]
        if direction == "data_grad":
            channels, filters, tiles = filters, channels, x
        else:
            tiles = y
        count = x[0] * ceil_div(tiles[2], TILE) * ceil_div(tiles[3], TILE)
        deep, wide = ceil_div(channels, lanes), ceil_div(filters, lanes)
        points = (TILE + w[2] - 1) ** 2
        fast = points * (count * (6 * (deep + wide) + channels * wide / 2) + 6 * channels * wide)
        if fast < x[0] * prod(y[2:]) * wide * (channels * prod(w[2:]) / 2 + 6):
            return Winograd
    return Direct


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
    run(x, w, bias, y, 0.0 if rectify else -inf)


def data_grad(dy: np.ndarray, w: np.ndarray, dx: np.ndarray, window: Window) -> None:
    _plan("data_grad", (dx.shape, w.shape, dy.shape), window, dx.dtype)(dy, w, dx)


def weight_grad(x: np.ndarray, dy: np.ndarray, dw: np.ndarray, window: Window) -> None:
    _plan("weight_grad", (x.shape, dw.shape, dy.shape), window, dw.dtype)(x, dy, dw)
