"""Max pooling, and the sums behind average pooling."""

from math import inf

import numpy as np

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.interleaved import Block, Planes, plan_blocks
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Body, Fixed, Kernel
from minicaffe.ops.cpu.jit.simd import Pointer, Value, Vector, context, splat
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.windows import Geometry, extended, offsets, table_bytes
from minicaffe.ops.formula import maximum, minimum, multiply, where
from minicaffe.ops.view import View


def _max_pool(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    y: Pointer,
    index: Pointer | None,
    p: Planes[Value],
    *tables: Pointer,
) -> None:
    """`corners` is each window's first cell inside the image, and `starts` and `steps` make up
    positions in the unpadded plane."""
    *common, corners, starts, steps = tables
    block = Block(scratch, p, *common)
    block.plane.fill(p.cells * context.lanes, -inf)
    block.plane.store(p.cells * context.lanes, 0)

    def step(state: list[Vector], value: Vector, t: Value) -> list[Vector]:
        best, position = state
        return [maximum(best, value), where(value > best, steps[t], position)]

    def finish(state: list[Vector], o: Value) -> list[Vector]:
        best, position = state
        found = best > -inf
        fallback = block.plane.load(corners[o])
        return [where(found, best, fallback), where(found, position + starts[o], -1.0)]

    for first in block.each_block(task):
        block.read_plane(x, first)
        block.slide([y] if index is None else [y, index], first, [splat(-inf)] * 2, step, finish)


def _sum_pool(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    scale: Pointer,
    y: Pointer,
    p: Planes[Value],
    *tables: Pointer,
) -> None:
    block = Block(scratch, p, *tables)
    block.plane.fill(p.cells * context.lanes)
    for first in block.each_block(task):
        block.read_plane(x, first)
        block.slide(
            [y],
            first,
            [splat(0)],
            lambda state, value, t: [state[0] + value],
            lambda state, o: [state[0] * scale[minimum(o, p.outputs - 1)]],
        )


def _sum_pool_grad(
    task: Value,
    scratch: Pointer,
    dy: Pointer,
    scale: Pointer,
    dx: Pointer,
    p: Planes[Value],
    *tables: Pointer,
) -> None:
    block = Block(scratch, p, *tables)
    for first in block.each_block(task):
        block.spread(dy, dx, first, scale, weighted=False)


def _plan(dtype: DType, body: Body, x: Shape, y: Shape, window: Window) -> Kernel:
    more: tuple[Fixed, ...] = ()
    shape, size = Geometry(x[2:], y[2:], window), x[2:]
    if body is _max_pool:
        axes = zip(y[2:], window.stride, window.pad, strict=True)
        rows, columns = (np.maximum(np.arange(n) * stride - pad, 0) for n, stride, pad in axes)
        corners = np.add.outer((rows + window.pad[0]) * shape.padded[1], columns + window.pad[1])
        corners[rows >= size[0]] = corners[:, columns >= size[1]] = shape.cells
        starts = offsets(y[2:], window.stride, tuple(-pad for pad in window.pad), size)
        steps = offsets(window.kernel, (1, 1), (0, 0), size)
        more = (extended(corners.ravel()) * lanes_of(dtype), extended(starts).astype(dtype))
        more += (steps.astype(dtype),)
    planes = (1, x[0] * x[1])
    return plan_blocks(body, (*planes, *x[2:]), (*planes, *y[2:]), shape, dtype, *more)[0]


def _planned(code: Code, body: Body, x: View, y: View, window: Window) -> Kernel:
    size = table_bytes(x.shape, y.shape)
    return code.plan(_plan, body, x.shape, y.shape, window, table_bytes=size)


def _covers_all(x: View, y: View, window: Window) -> bool:
    return y.shape[2:] == (1, 1) and window.kernel == x.shape[2:] and not any(window.pad)


def max_pool(code: Code, x: View, y: View, index: View | None, window: Window) -> None:
    _planned(code, _max_pool, x, y, window)(code, x, y, index)


def sum_pool(code: Code, x: View, scale: View, y: View, window: Window) -> None:
    if _covers_all(x, y, window):
        elementwise.fill(code, y)
        elementwise.apply(code, multiply, (x, scale), totals=(y,), sums=1)
    else:
        _planned(code, _sum_pool, x, y, window)(code, x, scale, y)


def sum_pool_grad(code: Code, dy: View, scale: View, dx: View, window: Window) -> None:
    if _covers_all(dx, dy, window):
        elementwise.apply(code, multiply, (dy, scale), (dx,))
    else:
        _planned(code, _sum_pool_grad, dx, dy, window)(code, dy, scale, dx)
