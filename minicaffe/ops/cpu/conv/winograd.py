"""Winograd's convolution for 3×3 and 5×5 kernels at stride 1.

Once inputs and weights are transformed, a 4×4 tile of outputs takes 36 multiplications instead of
144, or 64 instead of 400, and summing them over channels is one matrix product for each of those
points. Vectors run across channels. A band is one row of tiles of one image; a block is as many
bands as are transformed, multiplied and written while they stay in cache. `guard` mends
the bands for which this arithmetic is not good enough.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from math import inf, prod
from typing import NamedTuple

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu.conv.direct import MarkedRows
from minicaffe.ops.cpu.conv.guard import Guard, Peaks, Sizes
from minicaffe.ops.cpu.conv.plans import DataGrad, Forward, WeightGrad, in_copies
from minicaffe.ops.cpu.conv.winograd_matrices import KERNELS, TILE, Matrix, matrices, transform
from minicaffe.ops.cpu.jit.kernel import Body, Fixed, Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, divide, round_up, task_ranges
from minicaffe.ops.cpu.jit.simd import (
    Int,
    N,
    Pointer,
    Real,
    Value,
    Vector,
    context,
    either,
    load_columns,
    load_rows,
    local_array,
    loop,
    splat,
    store_columns,
    transposed,
    when,
)
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.matmul.tile import WIDTH, each_width, multiply, panels, store_tile, tile_rows
from minicaffe.ops.cpu.windows import offsets
from minicaffe.ops.formula import maximum, minimum

# These were tuned on two cores with AVX-512.
_BLOCK_TILES = 32  # transformed and multiplied together, while they stay in cache
_GRAD_BLOCK_TILES = 96  # more for the weight gradient, whose blocks each add to all its totals
_CYCLES_TO_TRANSFORM = 6  # for each point of one vector of inputs, outputs or weights
_CYCLES_TO_TOTAL = 30  # to write one vector of a task's own copy of dw, and add it to the others
_CHANNELS_AHEAD = 12  # how far weights are prefetched
_FLIPPED_CHANNELS_AHEAD = 2  # the same, when a channel's weights lie far from the next one's

# How much weaker than its neighbours a window may be, which bounds how much larger its relative
# error is. Pixels of 1 and 255 may be neighbours, gradients are uneven by nature, and a weight's
# gradient is summed over all windows.
FORWARD_RATIO, _DATA_GRAD_RATIO, _WEIGHT_GRAD_RATIO = 512, 1024, 4096


@dataclass
class _Side(Words[N]):
    """The input or the output. A band of it is staged, channels last, in rows of `span` cells."""

    channels: N  # of one group
    height: N
    width: N
    pad: N
    span: N
    staged_at: N  # in the scratch space, like its transformed tiles
    tiles_at: N
    point_step: N


@dataclass
class _Plan(Words[N]):
    images: N
    groups: N
    down: N  # tiles
    across: N
    block: N  # bands
    weights_at: N
    peaks_at: N
    keep: N  # whether a panel of transformed weights must outlast a block
    group_parts: N
    vector_parts: N
    band_parts: N


def _shifted(shift: Vector, low: Real, y: Vector) -> Vector:
    return maximum(y + shift, low)


class _Bands:
    """Moves one side's bands between its array and tiles[point][tile][channel]."""

    def __init__(
        self, array: Pointer, scratch: Pointer, p: _Plan[Value], side: _Side[Value], cells: Pointer
    ) -> None:
        self.array, self.p, self.side, self.cells = array, p, side, cells
        self.staged, self.tiles = scratch + side.staged_at, scratch + side.tiles_at
        self.staged_steps = side.span * context.lanes, context.lanes
        self.pixels = side.height * side.width

    def _each(
        self, group: Value, bands: tuple[Value, Value], vector: Int, width: Value
    ) -> Iterator[tuple[Value, Value, Pointer, Value, Pointer]]:
        """(band, first channel, its plane, the band's first row, its first tile) of each vector."""
        p, lanes = self.p, context.lanes
        for band in loop(bands[0], bands[1]):
            for v in loop(width):
                channel = (vector + v) * lanes
                plane = (band // p.down * p.groups + group) * self.side.channels + channel
                tiles = self.tiles + ((band - bands[0]) * p.across * width + v) * lanes
                top = band % p.down * TILE - self.side.pad
                yield band, channel, self.array + plane * self.pixels, top, tiles

    def read(
        self,
        matrix: Matrix,
        peaks: Peaks | None,
        group: Value,
        bands: tuple[Value, Value],
        vector: Int,
        width: Value,
    ) -> None:
        side, lanes, (points, rows) = self.side, context.lanes, matrix.shape
        for band, channel, planes, top, tiles in self._each(group, bands, vector, width):
            for row in loop(rows):
                with when((top + row < 0) | (top + row >= side.height)):
                    (self.staged + row * side.span * lanes).fill(side.span * lanes)
            first, last = maximum(top, 0), minimum(top + rows, side.height)
            target, count = (
                self.staged + (first - top) * side.span * lanes,
                (last - first) * side.width,
            )
            for i in loop(0, count, lanes):
                source = planes + first * side.width + i
                square = load_rows(
                    source, self.pixels, side.channels - channel, count - i, TILE * side.width
                )
                if peaks is not None:
                    peaks.note(
                        band - bands[0], (first - top) * side.width + i, square, channel == 0
                    )
                for j, column in enumerate(transposed(square)):
                    target.store(self.cells[i + j], column)
            for tile in loop(self.p.across):
                corner, out = self.staged + tile * TILE * lanes, tiles + tile * width * lanes
                steps = points * side.point_step, side.point_step
                transform(matrix, corner, self.staged_steps, out, steps)

    def forget(self, index: Value, points: int) -> None:
        """Turn the block's `index`th band, as read with all its channels, into zeros."""
        count = self.p.across * round_up(self.side.channels, context.lanes)
        for point in loop(points):
            (self.tiles + point * self.side.point_step + index * count).fill(count)

    def write(
        self,
        matrix: Matrix,
        bias: Pointer | None,
        low: Real,
        peaks: Peaks,
        group: Value,
        bands: tuple[Value, Value],
        vector: Int,
        width: Value,
    ) -> None:
        side, lanes = self.side, context.lanes
        for band, channel, planes, top, tiles in self._each(group, bands, vector, width):
            room = side.channels - channel
            shift = splat(0) if bias is None else bias.load(group * side.channels + channel, room)
            for tile in loop(self.p.across):
                source = (
                    tiles + tile * width * lanes,
                    (matrix.shape[1] * side.point_step, side.point_step),
                )
                target = self.staged + tile * TILE * lanes, self.staged_steps
                transform(matrix, *source, *target, partial(_shifted, shift, low))
            count = minimum(side.height - top, TILE) * side.width
            for output in peaks.each_empty(band - bands[0], count):
                cell = self.staged + self.cells[output]
                cell.store(0, _shifted(shift, low, cell.load() * 0))  # A NaN weight still shows.
            for i in loop(0, count, lanes):
                columns = [self.staged.load(self.cells[i + j]) for j in range(lanes)]
                store_columns(columns, planes + top * side.width + i, self.pixels, room, count - i)


class _Work(NamedTuple):
    """A block of bands by a panel of filters."""

    group: Value
    bands: tuple[Value, Value]
    vector: Value
    width: Value
    panel: Pointer  # [point][channel][filter]: transformed weights, or their gradient
    point_step: Value
    is_first: Value
    is_last: Value


def _each_panel(
    task: Value, scratch: Pointer, x: _Bands, y: _Bands, peaks: Peaks, kernel: int
) -> Iterator[_Work]:
    """Transform each of the task's blocks of x, and go through the filters for it.

    Uneven bands are taken as zeros, since the direct method will do them.
    """
    p, lanes, bt = x.p, context.lanes, matrices(kernel)[2]
    deep = ceil_div(x.side.channels, lanes)
    axes = (p.group_parts, p.groups), (p.vector_parts, ceil_div(y.side.channels, lanes))
    groups, own, (first, last) = task_ranges(task, *axes, (p.band_parts, p.images * p.down))
    scratch.fill(x.side.tiles_at)
    for group in loop(*groups):
        for start in loop(first, last, p.block):
            bands = start, minimum(start + p.block, last)
            x.read(bt, peaks, group, bands, 0, deep)
            for band in loop(*bands):
                with when(peaks.mark(band - start, group, band)):
                    x.forget(band - start, bt.size)
            for vector, width in panels(*own):
                rows = (deep * lanes + 1) * lanes  # the odd one keeps points off one cache set
                panel = scratch + p.weights_at + p.keep * (vector - own[0]) * bt.size * rows
                ends = start == first, bands[1] == last
                yield _Work(group, bands, vector, width, panel, rows * width, *ends)


def _convolve(
    task: Value,
    scratch: Pointer,
    x_array: Pointer,
    w: Pointer,
    bias: Pointer | None,
    y_array: Pointer,
    low: Real,
    marks: Pointer,
    guarded: Sizes[Value],
    p: _Plan[Value],
    x_side: _Side[Value],
    x_cells: Pointer,
    y_side: _Side[Value],
    y_cells: Pointer,
    *,
    kernel: int,
    flipped: bool,
) -> None:
    """With `flipped`, the weights are turned half round and their two channel axes swapped."""
    x = _Bands(x_array, scratch, p, x_side, x_cells)
    y = _Bands(y_array, scratch, p, y_side, y_cells)
    (a, g, _), lanes, taps = matrices(kernel), context.lanes, kernel * kernel
    channels, filters = x.side.channels, y.side.channels
    filter_step, channel_step = (taps, filters * taps) if flipped else (channels * taps, taps)
    ahead = (_FLIPPED_CHANNELS_AHEAD if flipped else _CHANNELS_AHEAD) * channel_step
    raw, row = local_array(taps * lanes), round_up(channels, lanes)

    def transform_weights(work: _Work) -> None:
        for c in loop(channels):
            for v in loop(work.width):
                first = (work.vector + v) * lanes
                at = w + work.group * channels * filters * taps + first * filter_step
                at += c * channel_step
                for t in range(0, taps, lanes):
                    columns = load_columns(at + t, filter_step, filters - first, taps - t, ahead)
                    for tap, column in enumerate(columns[: taps - t], t):
                        raw.store((taps - 1 - tap if flipped else tap) * lanes, column)
                out = work.panel + (c * work.width + v) * lanes
                steps = len(g) * work.point_step, work.point_step
                transform(g, raw, (kernel * lanes, lanes), out, steps)

    peaks = Peaks(scratch + p.peaks_at, marks, guarded, kernel)
    for work in _each_panel(task, scratch, x, y, peaks, kernel):
        with when(work.is_first):
            transform_weights(work)
        for width in each_width(work.width):
            for point in loop(len(g) ** 2):
                weights = work.panel + point * work.point_step
                for tile in loop(0, (work.bands[1] - work.bands[0]) * p.across, tile_rows()):
                    left = x.tiles + point * x.side.point_step + tile * row
                    terms = ((c, weights + c * width * lanes) for c in loop(channels))
                    sums = multiply([left + r * row for r in range(tile_rows())], width, terms)
                    store_tile(sums, y.tiles + point * y.side.point_step + tile * width * lanes)
        y.write(a.T, bias, low, peaks, *work[:4])


def _weight_grad(
    task: Value,
    scratch: Pointer,
    x_array: Pointer,
    dy_array: Pointer,
    dw: Pointer,
    add: Value,
    marks: Pointer,
    guarded: Sizes[Value],
    p: _Plan[Value],
    x_side: _Side[Value],
    x_cells: Pointer,
    dy_side: _Side[Value],
    dy_cells: Pointer,
    *,
    kernel: int,
) -> None:
    """dw = Gᵀ[Σ (A·dy·Aᵀ) ∘ (Bᵀ·x·B)]G over tiles. Each range of bands has its own copy of dw."""
    x = _Bands(x_array, scratch, p, x_side, x_cells)
    dy = _Bands(dy_array, scratch, p, dy_side, dy_cells)
    (a, g, _), lanes, taps = matrices(kernel), context.lanes, kernel * kernel
    channels, filters = x.side.channels, dy.side.channels
    raw, row = local_array(lanes * taps * lanes), round_up(channels, lanes)
    dw += task % p.band_parts * p.groups * filters * channels * taps

    def write_weights(work: _Work) -> None:
        for v in loop(work.width):
            first = (work.vector + v) * lanes
            for start in loop(0, channels, lanes):
                count = minimum(channels - start, lanes)
                for c in loop(count):
                    source = work.panel + ((start + c) * work.width + v) * lanes
                    steps = len(g) * work.point_step, work.point_step
                    transform(g.T, source, steps, raw + c * taps * lanes, (kernel * lanes, lanes))
                out = dw + ((work.group * filters + first) * channels + start) * taps
                for t in loop(0, count * taps, lanes):
                    columns = [raw.load((t + j) * lanes) for j in range(lanes)]
                    sizes = channels * taps, filters - first, count * taps - t
                    store_columns(columns, out + t, *sizes, add)

    peaks = Peaks(scratch + p.peaks_at, marks, guarded, kernel)
    for work in _each_panel(task, scratch, x, dy, peaks, kernel):
        dy.read(a, None, *work[:4])
        for width in each_width(work.width):
            for point in loop(len(g) ** 2):
                right = dy.tiles + point * dy.side.point_step
                for c in loop(0, channels, tile_rows()):
                    left = x.tiles + point * x.side.point_step + c
                    tiles = loop((work.bands[1] - work.bands[0]) * p.across)
                    terms = ((t * row, right + t * width * lanes) for t in tiles)
                    sums = multiply([left + r for r in range(tile_rows())], width, terms)
                    out = work.panel + point * work.point_step + c * width * lanes
                    for fresh in either(work.is_first):
                        store_tile(sums, out, add=not fresh)
        with when(work.is_last):
            write_weights(work)


def cycles(kernel: int, channels: int, width: int, tiles: int, lanes: int) -> float:
    """The estimated cost for `width` vectors of filters. Two vector products take a cycle."""
    per_tile = _CYCLES_TO_TRANSFORM * (ceil_div(channels, lanes) + width) + channels * width / 2
    return (TILE + kernel - 1) ** 2 * (tiles * per_tile + _CYCLES_TO_TRANSFORM * channels * width)


def _bands_in_a_block(bands: int, across: int, rows: int, wanted: int) -> int:
    """About `wanted` tiles, and as few spare rows in the register tiles as can be."""

    def cost(count: int) -> float:
        """In rows of register tiles. Starting a block costs as much as four, and everything slows
        by a tenth for each `wanted` tiles too many, as the block outgrows the cache."""
        whole, rest = divmod(bands, count)
        total = whole * round_up(count * across, rows) + round_up(rest * across, rows)
        total += 4 * ceil_div(bands, count)
        return total * (1 + 0.1 * max(count * across / wanted - 1, 0))

    return min(range(1, min(bands, ceil_div(2 * wanted, across)) + 1), key=cost)


class _Planned(NamedTuple):
    kernel: Kernel
    band_parts: int
    guard: Guard
    direct: MarkedRows


class Winograd:
    """Plans for one set of shapes."""

    @staticmethod
    def applies(x: Shape, y: Shape, window: Window) -> bool:
        """On maps smaller than a tile it would be slower, and its rounding errors larger."""
        kernel, pad = window.kernel[0], window.pad[0]
        square = Window((kernel, kernel), (1, 1), (pad, pad), (1, 1))
        fits = min(*x[2:], *y[2:]) >= TILE
        return kernel in KERNELS and pad < kernel and window == square and fits

    def __init__(self, x: Shape, w: Shape, y: Shape, window: Window, dtype: DType) -> None:
        self.x, self.y, self.dtype = x, y, dtype
        self.kernel, self.pad, self.groups = window.kernel[0], window.pad[0], x[1] // w[1]

    def _kernel(
        self, body: Body, x: Shape, y: Shape, pad: int, wanted: int, ratio: int, **more: bool
    ) -> _Planned:
        """With blocks of about `wanted` tiles."""
        kernel, lanes = self.kernel, lanes_of(self.dtype)
        channels, filters = x[1] // self.groups, y[1] // self.groups
        down, across, side = ceil_div(y[2], TILE), ceil_div(y[3], TILE), kernel + TILE - 1
        sizes = (self.groups, ceil_div(filters, lanes), x[0] * down)

        def cost(groups: int, width: int, bands: int) -> float:
            dw_vectors = kernel**2 * channels * width if body is _weight_grad else 0
            own_copy = _CYCLES_TO_TOTAL * dw_vectors
            return groups * (cycles(kernel, channels, width, bands * across, lanes) + own_copy)

        parts = divide(sizes, cost, (prod(x) + prod(y)) / lanes)
        _, width, bands = map(ceil_div, sizes, parts)
        block = _bands_in_a_block(bands, across, lanes // 2, wanted)

        spans, row = (across * TILE + kernel - 1, across * TILE), round_up(channels, lanes)
        tiles, keep = round_up(block * across, lanes // 2), block < bands
        steps = tiles * row + lanes, (tiles * WIDTH + 1) * lanes
        lengths = [(side + lanes) * span * lanes for span in spans]
        lengths += [side * side * step for step in steps]
        lengths.append(side * side * (row + 1) * (width if keep else WIDTH) * lanes)
        guard = Guard(self.dtype, x, y, self.groups, kernel, pad, ratio)
        at = [0, *accumulate([*lengths, guard.scratch(block)])]
        plan = _Plan(x[0], self.groups, down, across, block, at[4], at[5], keep, *parts)
        fixed: list[Fixed] = [guard.sizes, plan]
        for i, (count, shape, margin) in enumerate([(channels, x, pad), (filters, y, 0)]):
            fixed.append(
                _Side(count, shape[2], shape[3], margin, spans[i], at[i], at[i + 2], steps[i])
            )
            fixed.append(
                offsets((side + lanes, shape[3]), (1, 1), (0, margin), (0, spans[i])) * lanes
            )
        whole = Kernel(body, self.dtype, prod(parts), *fixed, scratch=at[6], kernel=kernel, **more)
        window = Window((kernel, kernel), (1, 1), (pad, pad), (1, 1))
        direct = MarkedRows(x, (y[1], channels, kernel, kernel), y, window, self.dtype, TILE)
        return _Planned(whole, parts[2], guard, direct)

    def forward(self) -> Forward:
        sizes = self.x, self.y, self.pad, _BLOCK_TILES, FORWARD_RATIO
        kernel, _, guard, direct = self._kernel(_convolve, *sizes, flipped=False)
        return guard.convolution(kernel, direct.forward())

    def data_grad(self) -> DataGrad:
        sizes = self.y, self.x, self.kernel - 1 - self.pad, _BLOCK_TILES, _DATA_GRAD_RATIO
        kernel, _, guard, direct = self._kernel(_convolve, *sizes, flipped=True)
        plan = guard.convolution(kernel, direct.flipped())
        return lambda code, dy, w, dx: plan(code, dy, w, None, dx, -inf)

    def weight_grad(self) -> WeightGrad:
        sizes = self.x, self.y, self.pad, _GRAD_BLOCK_TILES, _WEIGHT_GRAD_RATIO
        kernel, copies, guard, direct = self._kernel(_weight_grad, *sizes)
        return guard.weight_grad(in_copies(kernel, copies), direct.weight_grad())
