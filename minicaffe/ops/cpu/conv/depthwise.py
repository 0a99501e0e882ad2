"""Convolution with one filter for each channel."""

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu.conv.plans import DataGrad, Forward, WeightGrad, in_copies
from minicaffe.ops.cpu.interleaved import Block, Planes, plan_blocks
from minicaffe.ops.cpu.jit.simd import (
    Pointer,
    Real,
    Value,
    context,
    fma,
    loop,
    splat,
    store_columns,
)
from minicaffe.ops.cpu.windows import Geometry
from minicaffe.ops.formula import maximum


def _depthwise(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    w: Pointer,
    bias: Pointer | None,
    y: Pointer,
    low: Real,
    p: Planes[Value],
    *tables: Pointer,
) -> None:
    block = Block(scratch, p, *tables)
    block.plane.fill(p.cells * context.lanes)
    for channel in block.each_block(task):
        block.read_weights(w)
        shift = splat(0) if bias is None else bias.load(channel, block.rows)
        for first in block.each_image():
            block.read_plane(x, first)
            block.slide(
                [y],
                first,
                [shift],
                lambda state, value, t: [
                    fma(value, block.weights.load(t * context.lanes), state[0])
                ],
                lambda state, o: [maximum(state[0], low)],
            )


def _depthwise_data_grad(
    task: Value,
    scratch: Pointer,
    dy: Pointer,
    w: Pointer,
    dx: Pointer,
    p: Planes[Value],
    *tables: Pointer,
) -> None:
    block = Block(scratch, p, *tables)
    for _ in block.each_block(task):
        block.read_weights(w)
        for first in block.each_image():
            block.spread(dy, dx, first, None, weighted=True)


def _depthwise_weight_grad(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    dy: Pointer,
    dw: Pointer,
    add: Value,
    p: Planes[Value],
    *tables: Pointer,
) -> None:
    block, lanes = Block(scratch, p, *tables), context.lanes
    totals = block.weights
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
            store_columns(columns, out, p.taps, block.rows, p.taps - t, add)


class Depthwise:
    """Plans for one set of shapes."""

    def __init__(self, x: Shape, w: Shape, y: Shape, window: Window, dtype: DType) -> None:
        self.shapes = (x, y, Geometry(x[2:], y[2:], window), dtype)

    def forward(self) -> Forward:
        return plan_blocks(_depthwise, *self.shapes)[0]

    def data_grad(self) -> DataGrad:
        return plan_blocks(_depthwise_data_grad, *self.shapes)[0]

    def weight_grad(self) -> WeightGrad:
        return in_copies(*plan_blocks(_depthwise_weight_grad, *self.shapes))
