"""Convolution of any geometry, straight from the image.

Vectors run across channels, and tables of offsets stand in for im2col: stride, dilation and the
number of axes change only the tables. x is (N, G·C, pixels), w is (G·K, C, taps) and y is
(N, G·K, outputs), for G groups.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.conv.padding import padding_first
from minicaffe.ops.cpu.conv.plans import DataGrad, Forward, WeightGrad, in_copies
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Body, Fixed, Kernel, Plan, Table, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, divide, round_up, task_ranges, threads_for
from minicaffe.ops.cpu.jit.simd import (
    AHEAD_IN_LONG_ROW,
    LONG_ROW,
    N,
    Pointer,
    Real,
    Value,
    context,
    either,
    load_columns,
    loop,
    splat,
    store_columns,
    when,
)
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.matmul.tile import WIDTH, each_width, multiply, panels, store_tile, tile_rows
from minicaffe.ops.cpu.windows import Geometry, extended
from minicaffe.ops.formula import maximum, minimum, where
from minicaffe.ops.view import View

# These were tuned on two cores with AVX-512.
_FORWARD_UNIT = 400  # outputs, whose results wait in cache to be turned channels first
_WEIGHT_GRAD_UNIT = 1024  # outputs, whose part of dy is packed into one panel
_LEAST_SHARED_VECTORS = 4  # of one image's outputs, beyond which threads may share the image
# The cycles that one vector costs besides its products, two of which take a cycle:
_CYCLES_TO_TURN = 8  # of an image, moved between channels first and channels last
_CYCLES_TO_PACK = 10  # of weights, packed into a panel
_CYCLES_TO_TOTAL = 40  # of dw, zeroed, turned and added to the other copies
_IMAGE_COST = 0.3  # Reading the image costs each task as much as this many more vectors of width.


@dataclass
class _Plan(Words[N]):
    images: N
    groups: N
    channels: N
    filters: N
    pixels: N
    cells: N  # in a padded plane
    outputs: N
    taps: N
    # A unit of work is several whole small images, or a run of one large image's outputs.
    unit_images: N
    unit_outputs: N
    group_parts: N
    vector_parts: N
    unit_parts: N
    mark_step: N  # between the marks of units; 0 when one mark serves for all

    @property
    def tasks(self) -> N:
        return self.group_parts * self.vector_parts * self.unit_parts


def _units(p: _Plan[N]) -> N:
    return ceil_div(p.images, p.unit_images) * ceil_div(p.outputs, p.unit_outputs)


def _each_unit(
    group: Value, units: tuple[Value, Value], marks: Pointer, p: _Plan[Value]
) -> Iterator[tuple[Value, Value, Value, Value]]:
    """(first image, images, first output, outputs) of those that are marked."""
    runs, own = ceil_div(p.outputs, p.unit_outputs), marks + group * _units(p) * p.mark_step
    for unit in loop(*units):
        with when(own[unit * p.mark_step] != 0):
            image, start = unit // runs * p.unit_images, unit % runs * p.unit_outputs
            images = minimum(p.images - image, p.unit_images)
            yield image, images, start, minimum(p.outputs - start, p.unit_outputs)


def _each_panel(
    task: Value, p: _Plan[Value], channels: Value, units: Value
) -> Iterator[tuple[Value, Value, Value, tuple[Value, Value]]]:
    """(group, first channel of the panel, its width in vectors, the task's range of units)."""
    axes = (p.group_parts, p.groups), (p.vector_parts, ceil_div(channels, context.lanes))
    groups, own, unit_range = task_ranges(task, *axes, (p.unit_parts, units))
    for group in loop(*groups):
        for vector, width in panels(*own):
            yield group, vector * context.lanes, width, unit_range


def _pack(
    source: Pointer, stride: Value, rows: Value, count: Value, panel: Pointer, width: Value
) -> None:
    """panel[i][r] = source[r·stride + i]. It may write up to a vector's length past `count`."""
    lanes = context.lanes
    for v in loop(width):
        for i in loop(0, count, lanes):
            ahead = where(count > LONG_ROW, AHEAD_IN_LONG_ROW, lanes * stride)
            block = source + v * lanes * stride + i
            for j, column in enumerate(
                load_columns(block, stride, rows - v * lanes, count - i, ahead)
            ):
                panel.store(((i + j) * width + v) * lanes, column)


def _forward(
    task: Value,
    panel: Pointer,
    x: Pointer,
    w: Pointer,
    bias: Pointer | None,
    y: Pointer,
    low: Real,
    marks: Pointer,
    p: _Plan[Value],
    origins: Pointer,
    taps: Pointer,
) -> None:
    """Tile rows are outputs; the panel is the weights of some filters. x is already padded."""
    lanes, depth = context.lanes, p.channels * p.taps
    results = panel + round_up(depth, lanes) * WIDTH * lanes
    for group, first, width, units in _each_panel(task, p, p.filters, _units(p)):
        number, room = group * p.filters + first, p.filters - first
        _pack(w + number * depth, depth, room, depth, panel, width)
        for image, images, start, count in _each_unit(group, units, marks, p):
            source = x + (image * p.groups + group) * p.channels * p.cells
            for known in each_width(width):
                for i in loop(0, images * count, tile_rows()):
                    last = images * count - 1
                    rows = [
                        source + origins[start + minimum(i + r, last)] for r in range(tile_rows())
                    ]
                    terms = ((taps[k], panel + k * known * lanes) for k in loop(depth))
                    store_tile(multiply(rows, known, terms), results + i * known * lanes)
            for n in loop(images):
                for v in loop(width):
                    own = room - v * lanes
                    shift = splat(0) if bias is None else bias.load(number + v * lanes, own)
                    plane = (image + n) * p.groups * p.filters + number + v * lanes
                    for i in loop(0, count, lanes):
                        block = results + ((n * count + i) * width + v) * lanes
                        columns = [block.load(j * width * lanes) for j in range(lanes)]
                        columns = [maximum(column + shift, low) for column in columns]
                        out = y + plane * p.outputs + start + i
                        store_columns(columns, out, p.outputs, own, count - i)


def _weight_grad(
    task: Value,
    totals: Pointer,
    x: Pointer,
    dy: Pointer,
    dw: Pointer,
    add: Value,
    marks: Pointer,
    p: _Plan[Value],
    origins: Pointer,
    taps: Pointer,
) -> None:
    """Forward with the tables swapped: tile rows are taps, and the panel is part of dy.

    Each range of units has a copy of dw of its own.
    """
    lanes, depth = context.lanes, p.channels * p.taps
    panel = totals + round_up(depth, lanes) * WIDTH * lanes
    dw += task % p.unit_parts * p.groups * p.filters * depth
    for group, first, width, units in _each_panel(task, p, p.filters, _units(p)):
        number, room = group * p.filters + first, p.filters - first
        totals.fill(round_up(depth, lanes) * width * lanes)
        for image, images, start, count in _each_unit(group, units, marks, p):
            for n in loop(images):
                block = dy + ((image + n) * p.groups * p.filters + number) * p.outputs + start
                _pack(block, p.outputs, room, count, panel + n * count * width * lanes, width)
            source = x + (image * p.groups + group) * p.channels * p.cells
            for known in each_width(width):
                for k in loop(0, depth, tile_rows()):
                    rows = [source + taps[k + r] for r in range(tile_rows())]
                    terms = (
                        (origins[start + i], panel + i * known * lanes)
                        for i in loop(images * count)
                    )
                    store_tile(multiply(rows, known, terms), totals + k * known * lanes, add=True)
        for v in loop(width):
            for k in loop(0, depth, lanes):
                columns = [totals.load(((k + j) * width + v) * lanes) for j in range(lanes)]
                out = dw + (number + v * lanes) * depth + k
                store_columns(columns, out, depth, room - v * lanes, depth - k, add)


def _data_grad(
    task: Value,
    panel: Pointer,
    dy: Pointer,
    w: Pointer,
    dx: Pointer,
    p: _Plan[Value],
    origins: Pointer,
    taps: Pointer,
    inside: Pointer,
) -> None:
    """Tile rows are outputs and the panel is one tap's weights. Tiles add into a padded image
    with channels last, which is col2im done a vector at a time."""
    lanes, rows = context.lanes, tile_rows()
    strip = panel + p.taps * p.filters * WIDTH * lanes
    image = strip + p.filters * lanes
    for group, first, width, units in _each_panel(task, p, p.channels, p.images):
        room = p.channels - first
        for k in loop(p.filters):
            for v in loop(width):
                source = w + ((group * p.filters + k) * p.channels + first + v * lanes) * p.taps
                target, step = panel + (k * width + v) * lanes, p.filters * width * lanes
                for single in either(p.taps == 1):
                    if single:
                        target.store(0, source.load(0, room - v * lanes))
                        continue
                    for t in loop(0, p.taps, lanes):
                        columns = load_columns(source + t, p.taps, room - v * lanes, p.taps - t)
                        for j, column in enumerate(columns):
                            with when(t + j < p.taps):
                                target.store((t + j) * step, column)
        for n in loop(*units):
            image.fill(p.cells * width * lanes)
            source = dy + (n * p.groups + group) * p.filters * p.outputs
            for start in loop(0, p.outputs, lanes):
                for k in loop(p.filters):
                    source.prefetch(k * p.outputs + start + 2 * lanes)
                    strip.store(k * lanes, source.load(k * p.outputs + start, p.outputs - start))
                for known in each_width(width):
                    for t in loop(p.taps):
                        weights = panel + t * p.filters * known * lanes
                        for i in loop(0, minimum(p.outputs - start, lanes), rows):
                            left = [strip + i + r for r in range(rows)]
                            terms = (
                                (k * lanes, weights + k * known * lanes) for k in loop(p.filters)
                            )
                            for r, values in enumerate(multiply(left, known, terms)):
                                cell = image + (origins[start + i + r] + taps[t]) * known * lanes
                                for j, value in enumerate(values):
                                    cell.add(j * lanes, value)
            for v in loop(width):
                out = dx + ((n * p.groups + group) * p.channels + first + v * lanes) * p.pixels
                for i in loop(0, p.pixels, lanes):
                    columns = [
                        image.load((inside[i + j] * width + v) * lanes) for j in range(lanes)
                    ]
                    store_columns(columns, out + i, p.pixels, room - v * lanes, p.pixels - i)


class Direct:
    """Plans for one set of shapes."""

    _marks: tuple[Table, ...] = (np.ones(1, np.int64),)  # for every unit

    def __init__(self, x: Shape, w: Shape, y: Shape, window: Window, dtype: DType) -> None:
        self.dtype, self.lanes, self.x = dtype, lanes_of(dtype), x
        self.geometry = Geometry(x[2:], y[2:], window)
        self.vectors = (prod(x) + prod(y)) / self.lanes
        groups = x[1] // w[1]
        sizes = (prod(x[2:]), self.geometry.cells, prod(y[2:]), prod(w[2:]))
        self.plan = _Plan(x[0], groups, w[1], w[0] // groups, *sizes, 1, 1, 1, 1, 1, 0)

    def _divided(
        self, plan: _Plan[int], channels: int, units: int, work: float, setup: float
    ) -> _Plan[int]:
        """For each vector of channels, a unit takes `work` cycles and the panel `setup`."""

        def cycles(groups: int, width: int, share: int) -> float:
            return groups * (width + _IMAGE_COST) * (share * work + setup)

        parts = divide((plan.groups, ceil_div(channels, self.lanes), units), cycles, self.vectors)
        return replace(plan, group_parts=parts[0], vector_parts=parts[1], unit_parts=parts[2])

    def _in_units(self, unit: int) -> _Plan[int]:
        """With about so many outputs to a unit."""
        p, threads = self.plan, threads_for(np.inf)
        images = max(min(unit // p.outputs, ceil_div(p.images, threads)), 1)
        runs = ceil_div(p.outputs, unit)
        if p.images < threads and p.outputs > _LEAST_SHARED_VECTORS * self.lanes:
            runs = round_up(runs, threads)
        outputs = p.outputs if runs == 1 else round_up(ceil_div(p.outputs, runs), self.lanes)
        return replace(p, unit_images=images, unit_outputs=outputs)

    def _over_outputs(self, body: Body, unit: int, setup: float) -> tuple[Kernel, int]:
        """Forward and the weight gradient share their tables. Returns the ranges of units too.

        A panel costs `setup` cycles for each weight.
        """
        p, shape, lanes = self._in_units(unit), self.geometry, self.lanes
        images, outputs = p.unit_images, p.unit_outputs
        depth = p.channels * p.taps
        work = images * outputs * (depth / 2 + _CYCLES_TO_TURN)
        p = self._divided(p, p.filters, _units(p), work, setup * depth)
        origins = np.add.outer(np.arange(images) * self.x[1] * p.cells, shape.origins).ravel()
        taps = np.add.outer(np.arange(p.channels) * p.cells, shape.taps).ravel()
        scratch = (depth + images * outputs + 3 * lanes) * WIDTH * lanes
        fixed: tuple[Fixed, ...] = *self._marks, p, origins, extended(taps)
        return Kernel(body, self.dtype, p.tasks, *fixed, scratch=scratch), p.unit_parts

    def forward(self) -> Forward:
        kernel, _ = self._over_outputs(_forward, _FORWARD_UNIT, _CYCLES_TO_PACK)
        return padding_first(kernel, self.x, self.geometry, self.dtype)

    def weight_grad(self) -> WeightGrad:
        plan = in_copies(*self._over_outputs(_weight_grad, _WEIGHT_GRAD_UNIT, _CYCLES_TO_TOTAL))
        return padding_first(plan, self.x, self.geometry, self.dtype)

    def data_grad(self) -> DataGrad:
        p, shape = self.plan, self.geometry
        depth = p.filters * p.taps
        work = p.outputs * depth / 2 + _CYCLES_TO_TURN * p.cells
        p = self._divided(p, p.channels, p.images, work, _CYCLES_TO_PACK * depth)
        tables = extended(shape.origins), shape.taps, extended(shape.inside)
        width = min(ceil_div(p.channels, self.lanes), WIDTH)
        scratch = ((depth + p.filters) * WIDTH + p.cells * width) * self.lanes
        return Kernel(_data_grad, self.dtype, p.tasks, p, *tables, scratch=scratch)


class MarkedRows(Direct):
    """Works only on marked runs of `rows` rows of outputs, and leaves the rest alone.

    Its plans take one more argument, the marks: a word for each group, image and run.
    """

    _marks = ()

    def __init__(
        self, x: Shape, w: Shape, y: Shape, window: Window, dtype: DType, rows: int
    ) -> None:
        super().__init__(x, w, y, window, dtype)
        self.plan = replace(self.plan, unit_outputs=rows * y[-1], mark_step=1)

    def _in_units(self, unit: int) -> _Plan[int]:
        return self.plan

    def flipped(self) -> Plan:
        """Forward, with the weights turned half round and their two channel axes swapped."""
        p, self.geometry.taps = self.plan, self.geometry.taps[::-1]
        forward: Plan = self.forward()

        def plan(code: Code, x: View, w: View, *others: View | float | None) -> None:
            swapped = w.reshape(p.groups, p.channels, p.filters, p.taps).swapaxes(1, 2)
            forward(code, x, elementwise.contiguous(code, swapped), *others)

        return plan
