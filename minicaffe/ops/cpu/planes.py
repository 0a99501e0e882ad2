"""Pooling and depthwise convolution, where each plane is on its own.

A vector's worth of planes is interleaved into one padded plane of vectors. Every lane is then
busy whatever the plane's size, and any stride is only a different table of offsets.
"""

from collections.abc import Callable, Iterator
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from minicaffe.ops.base import Shape, Window
from minicaffe.ops.cpu import elementwise, tape
from minicaffe.ops.cpu.conv.direct import summed_into
from minicaffe.ops.cpu.geometry import extended, geometry, offsets
from minicaffe.ops.cpu.jit.compiler import Launch
from minicaffe.ops.cpu.jit.simd import (
    Int,
    Pointer,
    Real,
    Variable,
    Vector,
    fma,
    lanes_of,
    load_columns,
    local_array,
    loop,
    now,
    splat,
    store_columns,
)
from minicaffe.ops.cpu.matmul.tile import ceil_div, round_up, task_ranges, tile_rows
from minicaffe.ops.cpu.team import divide, planned
from minicaffe.ops.formula import identity, maximum, minimum, multiply, where


class _Plan(NamedTuple):
    images: int
    channels: int
    pixels: int
    cells: int
    outputs: int
    taps: int
    block_parts: int
    image_parts: int


class _Block:
    """What a kernel knows about the planes in hand. Tables hold offsets into `plane`."""

    def __init__(self, scratch: Pointer, p: _Plan, *tables: Pointer) -> None:
        self.p = p
        self.origins, self.taps, self.inside = tables
        self.weights = scratch
        self.plane = scratch + round_up(p.taps, now.lanes) * now.lanes

    def each_block(self, task: Int) -> Iterator[Int]:
        """The first channel of each of the task's blocks."""
        p = self.p
        axes = (p.block_parts, ceil_div(p.channels, now.lanes)), (p.image_parts, p.images)
        blocks, self.images = task_ranges(task, *axes)
        for block in loop(*blocks):
            self.channel, self.rows = block * now.lanes, p.channels - block * now.lanes
            yield self.channel

    def each_image(self) -> Iterator[Int]:
        """The number of the block's first plane in each of the task's images."""
        for image in loop(*self.images):
            yield image * self.p.channels + self.channel

    def columns(self, array: Pointer, first: Int, size: Int) -> Iterator[tuple[Int, list[Vector]]]:
        """Read planes of `size` elements, a vector's length at a time."""
        # Small planes look ahead to the block that comes next, and large ones along themselves.
        following = where(self.p.images > 1, self.p.channels, now.lanes) * size
        ahead = where(size > 1024, 128, following)
        for i in loop(0, size, now.lanes):
            yield i, load_columns(array + first * size + i, size, self.rows, size - i, ahead)

    def read_weights(self, w: Pointer) -> None:
        for t, columns in self.columns(w, self.channel, self.p.taps):
            for j, column in enumerate(columns):
                self.weights.store((t + j) * now.lanes, column)

    def read_plane(self, x: Pointer, first: Int) -> None:
        for i, columns in self.columns(x, first, self.p.pixels):
            for j, column in enumerate(columns):
                self.plane.store(self.inside[i + j], column)

    def slide(
        self, outs: list[Pointer], first: Int, start: list[Vector], step: Any, finish: Any
    ) -> None:
        """For each output: state = step(state, value, tap) over the taps, then finish(state, o)."""
        p, lanes, rows = self.p, now.lanes, tile_rows()
        buffers = [local_array(lanes * lanes) for _ in outs]
        for i in loop(0, p.outputs, lanes):
            for j in loop(0, minimum(p.outputs - i, lanes), rows):
                windows = [self.plane + self.origins[i + j + r] for r in range(rows)]
                states = [[Variable(value) for value in start] for _ in windows]
                for t in loop(p.taps):
                    for window, state in zip(windows, states, strict=True):
                        new = step([v.get() for v in state], window.load(self.taps[t]), t)
                        for variable, value in zip(state, new, strict=True):
                            variable.set(value)
                for r, state in enumerate(states):
                    results = finish([v.get() for v in state], i + j + r)
                    for buffer, result in zip(buffers, results, strict=False):
                        buffer.store((j + r) * lanes, result)
            for out, buffer in zip(outs, buffers, strict=True):
                columns = [buffer.load(j * lanes) for j in range(lanes)]
                target = out + first * p.outputs + i
                store_columns(columns, target, p.outputs, self.rows, p.outputs - i)

    def spread(self, dy: Pointer, dx: Pointer, first: Int, scale: Any, weighted: bool) -> None:
        """The reverse of `slide` for a linear window."""
        p, lanes = self.p, now.lanes
        self.plane.fill(p.cells * lanes)
        for i, columns in self.columns(dy, first, p.outputs):
            if scale is not None:
                columns = [c * scale[minimum(i + j, p.outputs - 1)] for j, c in enumerate(columns)]
            windows = [self.plane + self.origins[i + j] for j in range(lanes)]
            for t in loop(p.taps):
                tap, weight = self.taps[t], self.weights.load(t * lanes) if weighted else 1.0
                for window, column in zip(windows, columns, strict=True):
                    window.store(tap, fma(column, weight, window.load(tap)))
        for i in loop(0, p.pixels, lanes):
            columns = [self.plane.load(self.inside[i + j]) for j in range(lanes)]
            store_columns(columns, dx + first * p.pixels + i, p.pixels, self.rows, p.pixels - i)


def _max_pool(task: Int, scratch: Pointer, x: Pointer, y: Pointer, index: Any, *plan: Any) -> None:
    """`corners` is each window's first cell inside the image, and `starts` and `steps` make up
    positions in the unpadded plane."""
    *common, corners, starts, steps = plan
    block = _Block(scratch, *common)
    block.plane.fill(block.p.cells * now.lanes, -inf)
    block.plane.store(block.p.cells * now.lanes, 0)

    def step(state: list[Vector], value: Vector, t: Int) -> list[Vector]:
        best, position = state
        return [maximum(best, value), where(value > best, steps[t], position)]

    def finish(state: list[Vector], o: Int) -> list[Vector]:
        best, position = state
        found = best > -inf
        fallback = block.plane.load(corners[o])
        return [where(found, best, fallback), where(found, position + starts[o], -1.0)]

    for first in block.each_block(task):
        block.read_plane(x, first)
        block.slide([y] if index is None else [y, index], first, [splat(-inf)] * 2, step, finish)


def _sum_pool(
    task: Int, scratch: Pointer, x: Pointer, scale: Pointer, y: Pointer, *plan: Any
) -> None:
    block = _Block(scratch, *plan)
    block.plane.fill(block.p.cells * now.lanes)
    for first in block.each_block(task):
        block.read_plane(x, first)
        block.slide(
            [y],
            first,
            [splat(0)],
            lambda state, value, t: [state[0] + value],
            lambda state, o: [state[0] * scale[minimum(o, block.p.outputs - 1)]],
        )


def _sum_pool_grad(
    task: Int, scratch: Pointer, dy: Pointer, scale: Pointer, dx: Pointer, *plan: Any
) -> None:
    block = _Block(scratch, *plan)
    for first in block.each_block(task):
        block.spread(dy, dx, first, scale, weighted=False)


def _depthwise(
    task: Int,
    scratch: Pointer,
    x: Pointer,
    w: Pointer,
    bias: Any,
    y: Pointer,
    low: Real,
    *plan: Any,
) -> None:
    block = _Block(scratch, *plan)
    block.plane.fill(block.p.cells * now.lanes)
    for channel in block.each_block(task):
        block.read_weights(w)
        shift = splat(0) if bias is None else bias.load(channel, block.rows)
        for first in block.each_image():
            block.read_plane(x, first)
            block.slide(
                [y],
                first,
                [shift],
                lambda state, value, t: [fma(value, block.weights.load(t * now.lanes), state[0])],
                lambda state, o: [maximum(state[0], low)],
            )


def _depthwise_data_grad(
    task: Int, scratch: Pointer, dy: Pointer, w: Pointer, dx: Pointer, *plan: Any
) -> None:
    block = _Block(scratch, *plan)
    for _ in block.each_block(task):
        block.read_weights(w)
        for first in block.each_image():
            block.spread(dy, dx, first, None, weighted=True)


def _depthwise_weight_grad(
    task: Int, scratch: Pointer, x: Pointer, dy: Pointer, dw: Pointer, *plan: Any
) -> None:
    block, lanes = _Block(scratch, *plan), now.lanes
    p, totals = block.p, block.weights
    dw += task % p.image_parts * p.channels * p.taps
    block.plane.fill(p.cells * lanes)
    for channel in block.each_block(task):
        totals.fill(p.taps * lanes)
        for first in block.each_image():
            block.read_plane(x, first)
            for i, columns in block.columns(dy, first, p.outputs):
                windows = [block.plane + block.origins[i + j] for j in range(lanes)]
                for t in loop(p.taps):
                    sums = [totals.load(t * lanes), splat(0)]
                    for j, (window, column) in enumerate(zip(windows, columns, strict=True)):
                        sums[j % 2] = fma(window.load(block.taps[t]), column, sums[j % 2])
                    totals.store(t * lanes, sums[0] + sums[1])
        for t in loop(0, p.taps, lanes):
            columns = [totals.load((t + j) * lanes) for j in range(lanes)]
            out = dw + channel * p.taps + t
            store_columns(columns, out, p.taps, block.rows, p.taps - t, add=True)


def _launch(body: Any, x: Shape, y: Shape, window: Window, dtype: np.dtype, *more: Any) -> Launch:
    shape, lanes = geometry(x[2:], y[2:], window), lanes_of(dtype)
    pixels, outputs, taps = prod(x[2:]), prod(y[2:]), len(shape.taps)
    cycles = 6 * pixels + outputs * (taps + 6)
    moved = (prod(x) + prod(y)) / lanes
    sizes = ceil_div(x[1], lanes), x[0]
    parts = divide(sizes, lambda blocks, images: blocks * images * cycles, moved * (x[0] > 1))
    plan = _Plan(x[0], x[1], pixels, shape.cells, outputs, taps, *parts)
    # After the plane come a cell of zeros, and a cell that takes what lies past the last pixel.
    tables = extended(shape.origins), shape.taps, extended(shape.inside, shape.cells + 1)
    scratch = (taps + lanes + shape.cells + 2) * lanes
    return Launch(
        body, dtype, prod(parts), plan, *(t * lanes for t in tables), *more, scratch=scratch
    )


class Depthwise:
    """Plans for a convolution with one filter for each channel."""

    def __init__(self, x: Shape, w: Shape, y: Shape, window: Window, dtype: np.dtype) -> None:
        self.shapes = (x, y, window, dtype)

    def forward(self) -> Callable[..., None]:
        return _launch(_depthwise, *self.shapes)

    def data_grad(self) -> Callable[..., None]:
        return _launch(_depthwise_data_grad, *self.shapes)

    def weight_grad(self) -> Callable[..., None]:
        launch = _launch(_depthwise_weight_grad, *self.shapes)
        return summed_into(launch, launch.fixed[0].image_parts)


@planned
def _plan_pool(body: Any, x: Shape, y: Shape, window: Window, dtype: np.dtype, *_: Any) -> Launch:
    more: tuple[np.ndarray, ...] = ()
    if body is _max_pool:
        shape, size = geometry(x[2:], y[2:], window), x[2:]
        axes = zip(y[2:], window.stride, window.pad, strict=True)
        rows, columns = (np.maximum(np.arange(n) * stride - pad, 0) for n, stride, pad in axes)
        corners = np.add.outer((rows + window.pad[0]) * shape.padded[1], columns + window.pad[1])
        corners[rows >= size[0]] = corners[:, columns >= size[1]] = shape.cells
        starts = offsets(y[2:], window.stride, tuple(-pad for pad in window.pad), size)
        steps = offsets(window.kernel, (1, 1), (0, 0), size)
        more = (extended(corners.ravel()) * lanes_of(dtype), extended(starts).astype(dtype))
        more += (steps.astype(dtype),)
    planes = (1, x[0] * x[1])
    return _launch(body, (*planes, *x[2:]), (*planes, *y[2:]), window, dtype, *more)


def _covers_all(x: np.ndarray, y: np.ndarray, window: Window) -> bool:
    return y.shape[2:] == (1, 1) and window.kernel == x.shape[2:] and not any(window.pad)


def max_pool(x: np.ndarray, y: np.ndarray, index: Any, window: Window) -> None:
    tape.run(_plan_pool(_max_pool, x.shape, y.shape, window, y.dtype, index is None), x, y, index)


def sum_pool(x: np.ndarray, scale: np.ndarray, y: np.ndarray, window: Window) -> None:
    if _covers_all(x, y, window):
        elementwise.apply(identity, 0.0, out=y)
        elementwise.apply(multiply, x, scale, sums=y)
    else:
        tape.run(_plan_pool(_sum_pool, x.shape, y.shape, window, y.dtype), x, scale, y)


def sum_pool_grad(dy: np.ndarray, scale: np.ndarray, dx: np.ndarray, window: Window) -> None:
    if _covers_all(dx, dy, window):
        elementwise.apply(multiply, dy, scale, out=dx)
    else:
        tape.run(_plan_pool(_sum_pool_grad, dx.shape, dy.shape, window, dx.dtype), dy, scale, dx)
