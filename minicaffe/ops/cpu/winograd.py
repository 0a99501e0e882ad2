"""Winograd's convolution for 3×3 and 5×5 kernels at stride 1.

A 4×4 tile of outputs is Aᵀ[(G·w·Gᵀ) ∘ (Bᵀ·x·B)]A. That takes 36 multiplications instead of 144,
or 64 instead of 400, and summing them over channels is one matrix product for each of those
points. Vectors run across channels. A band is one row of tiles of one image; a block is as many
bands as are transformed, multiplied and written while they stay in cache.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from minicaffe.ops.base import Shape, Window
from minicaffe.ops.cpu.compiler import Launch
from minicaffe.ops.cpu.direct import summed_into
from minicaffe.ops.cpu.geometry import offsets
from minicaffe.ops.cpu.simd import (
    Int,
    Pointer,
    Real,
    Vector,
    either,
    fma,
    lanes_of,
    load_columns,
    local_array,
    loop,
    now,
    splat,
    store_columns,
    when,
)
from minicaffe.ops.cpu.team import divide
from minicaffe.ops.cpu.tiles import (
    WIDTH,
    ceil_div,
    each_width,
    multiply,
    panels,
    round_up,
    task_ranges,
    tile_rows,
)
from minicaffe.ops.formula import maximum, minimum

TILE = 4
# Interpolation points, besides infinity. These keep the rounding error near 1e-6.
_POINTS = {3: (0, 2 / 3, -2 / 3, 1.5, -1.5), 5: (0, 1, -1, 2, -2, 0.5, -0.5)}


@cache
def _matrices(kernel: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, G and Bᵀ, by the Toom-Cook construction."""
    points = np.array(_POINTS[kernel])
    others = [np.delete(points, i) for i in range(len(points))]
    a, g = (np.vstack([np.vander(points, n, True), np.eye(n)[-1]]) for n in (TILE, kernel))
    g[:-1] /= [[prod(point - rest)] for point, rest in zip(points, others, strict=True)]
    bt = np.vstack([[*np.poly(rest)[::-1], 0] for rest in others] + [np.poly(points)[::-1]])
    return a, g, bt.round(12)


def _times(matrix: np.ndarray, values: Sequence[Vector]) -> list[Vector]:
    results = []
    for row in matrix.tolist():
        terms = [(factor, value) for factor, value in zip(row, values, strict=True) if factor]
        (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
        total = total if factor == 1 else total * factor
        for factor, value in rest:
            total = fma(factor, value, total)
        results.append(total)
    return results


def _transform(matrix: np.ndarray, read: Callable[..., Vector], write: Callable[..., None]) -> None:
    """matrix·X·matrixᵀ, where X[i, j] is read(i, j). Loops keep it within the registers."""
    (rows, inner), lanes = matrix.shape, now.lanes
    half = local_array(rows * inner * lanes)
    for j in loop(inner):
        for i, value in enumerate(_times(matrix, [read(i, j) for i in range(inner)])):
            half.store((i * inner + j) * lanes, value)
    for i in loop(rows):
        values = [half.load((i * inner + j) * lanes) for j in range(inner)]
        for j, value in enumerate(_times(matrix, values)):
            write(i, j, value)


class _Side(NamedTuple):
    """The input or the output. A band of it is staged, channels last, in rows of `span` cells."""

    channels: int  # of one group
    height: int
    width: int
    pad: int
    span: int


class _Plan(NamedTuple):
    images: int
    groups: int
    down: int  # tiles
    across: int
    block: int  # bands
    filter_step: int  # strides of the weights
    channel_step: int
    keep: int  # whether transformed weights outlive a block
    # Where each working array starts in the scratch space, and its stride from point to point.
    staged_at: int
    inputs_at: int
    inputs_step: int
    products_at: int
    products_step: int
    weights_at: int
    group_parts: int
    vector_parts: int
    band_parts: int


def _planes(array: Pointer, side: _Side, p: _Plan, band: Int, group: Int, channel: Int) -> Pointer:
    plane = (band // p.down * p.groups + group) * side.channels + channel
    return array + plane * side.height * side.width


def _each_tile(
    planes: Pointer, room: Int, band: Int, staged: Pointer, rows: int, side: _Side, *rest: Any
) -> Iterator[tuple[Int, Callable[..., Vector]]]:
    """Stage `rows` rows of a vector of planes, then give each tile's number and a reader for it."""
    (cells, p), lanes = rest, now.lanes
    top = band % p.down * TILE - side.pad
    first, last = maximum(top, 0), minimum(top + rows, side.height)
    for row in loop(rows):
        with when((top + row < 0) | (top + row >= side.height)):
            (staged + row * side.span * lanes).fill(side.span * lanes)
    source, target = planes + first * side.width, staged + (first - top) * side.span * lanes
    count = (last - first) * side.width
    for i in loop(0, count, lanes):
        for j, column in enumerate(
            load_columns(source + i, side.height * side.width, room, count - i)
        ):
            target.store(cells[i + j], column)
    for tile in loop(p.across):
        corner = staged + tile * TILE * lanes
        yield tile, lambda i, j: corner.load((i * side.span + j) * lanes)  # noqa: B023


def _transform_bands(
    matrix: np.ndarray,
    array: Pointer,
    side: _Side,
    cells: Pointer,
    staged: Pointer,
    out: Pointer,
    step: Int,
    group: Int,
    bands: tuple[Int, Int],
    channels: tuple[Int, Int],
    p: _Plan,
) -> None:
    """Fill out[point][tile][channel] from (first vector, vectors) of the channels."""
    lanes, (points, rows) = now.lanes, matrix.shape
    for band in loop(*bands):
        for v in loop(channels[1]):
            channel = (channels[0] + v) * lanes
            planes = _planes(array, side, p, band, group, channel)
            room = side.channels - channel
            for tile, read in _each_tile(planes, room, band, staged, rows, side, cells, p):
                at = out + (((band - bands[0]) * p.across + tile) * channels[1] + v) * lanes
                _transform(matrix, read, lambda i, j, x: at.store((i * points + j) * step, x))  # noqa: B023


def _each_block(task: Int, p: _Plan, filters: Int) -> tuple[Any, ...]:
    axes = (p.group_parts, p.groups), (p.vector_parts, ceil_div(filters, now.lanes))
    return tuple(task_ranges(task, *axes, (p.band_parts, p.images * p.down)))


def _convolve(
    task: Int,
    scratch: Pointer,
    x: Pointer,
    w: Pointer,
    bias: Any,
    y: Pointer,
    low: Real,
    p: _Plan,
    source: _Side,
    result: _Side,
    source_cells: Pointer,
    result_cells: Pointer,
    *,
    kernel: int,
    flipped: bool,
) -> None:
    (a, g, bt), lanes, taps = _matrices(kernel), now.lanes, kernel * kernel
    side, depth, deep = len(bt), source.channels, ceil_div(source.channels, lanes)
    staged, inputs, products = (scratch + at for at in (p.staged_at, p.inputs_at, p.products_at))
    raw = local_array(round_up(taps, lanes) * lanes)
    scratch.fill(p.inputs_at)

    def transform_weights(group: Int, vector: Int, width: Int, panel: Pointer) -> None:
        for c in loop(depth):
            for v in loop(width):
                first = (vector + v) * lanes
                at = w + group * depth * result.channels * taps + first * p.filter_step
                at += c * p.channel_step
                at.prefetch(4 * p.channel_step + v * lanes)
                for t in range(0, taps, lanes):
                    columns = load_columns(at + t, p.filter_step, result.channels - first, taps - t)
                    for tap, column in enumerate(columns[: taps - t], t):
                        raw.store((taps - 1 - tap if flipped else tap) * lanes, column)
                out = panel + (c * width + v) * lanes
                _transform(
                    g,
                    lambda i, j: raw.load((i * kernel + j) * lanes),
                    lambda i, j, u: out.store((i * side + j) * (depth + 1) * width * lanes, u),  # noqa: B023
                )

    def write_band(group: Int, band: Int, channel: Int, tiles: Pointer, width: Int) -> None:
        room, top = result.channels - channel, band % p.down * TILE
        shift = splat(0) if bias is None else bias.load(group * result.channels + channel, room)
        for tile in loop(p.across):
            at, corner = tiles + tile * width * lanes, staged + tile * TILE * lanes
            _transform(
                a.T,
                lambda i, j: at.load((i * side + j) * p.products_step),  # noqa: B023
                lambda i, j, v: corner.store(
                    (i * result.span + j) * lanes, maximum(v + shift, low)
                ),  # noqa: B023
            )
        out = _planes(y, result, p, band, group, channel) + top * result.width
        count = minimum(result.height - top, TILE) * result.width
        for i in loop(0, count, lanes):
            columns = [staged.load(result_cells[i + j]) for j in range(lanes)]
            store_columns(columns, out + i, result.height * result.width, room, count - i)

    groups, own, bands = _each_block(task, p, result.channels)
    for group in loop(*groups):
        for start in loop(*bands, p.block):
            block = start, minimum(start + p.block, bands[1])
            _transform_bands(
                bt,
                x,
                source,
                source_cells,
                scratch,
                inputs,
                p.inputs_step,
                group,
                block,
                (0, deep),
                p,
            )
            for vector, width in panels(*own):
                panel = scratch + p.weights_at
                panel += p.keep * (vector - own[0]) * side * side * (depth + 1) * lanes
                with when(start == bands[0]):
                    transform_weights(group, vector, width, panel)
                for known in each_width(width):
                    for point in loop(side * side):
                        weights = panel + point * (depth + 1) * known * lanes
                        for tile in loop(0, (block[1] - start) * p.across, tile_rows()):
                            left = inputs + point * p.inputs_step + tile * deep * lanes
                            rows = [left + r * deep * lanes for r in range(tile_rows())]
                            terms = ((c, weights + c * known * lanes) for c in loop(depth))
                            out = products + point * p.products_step + tile * known * lanes
                            for r, values in enumerate(multiply(rows, known, terms)):
                                for v, value in enumerate(values):
                                    out.store((r * known + v) * lanes, value)
                for band in loop(*block):
                    for v in loop(width):
                        tiles = products + ((band - start) * p.across * width + v) * lanes
                        write_band(group, band, (vector + v) * lanes, tiles, width)


def _weight_grad(
    task: Int,
    scratch: Pointer,
    x: Pointer,
    dy: Pointer,
    dw: Pointer,
    p: _Plan,
    source: _Side,
    result: _Side,
    source_cells: Pointer,
    result_cells: Pointer,
    *,
    kernel: int,
) -> None:
    """dw = Gᵀ[Σ over tiles of (A·dy·Aᵀ) ∘ (Bᵀ·x·B)]G. Each range of bands has its own copy of dw."""
    (a, g, bt), lanes, taps = _matrices(kernel), now.lanes, kernel * kernel
    side, depth, deep = len(bt), source.channels, ceil_div(source.channels, lanes)
    staged, inputs, products = (scratch + at for at in (p.staged_at, p.inputs_at, p.products_at))
    raw, rows_a_point = local_array(lanes * taps * lanes), deep * lanes + 1
    dw += task % p.band_parts * p.groups * result.channels * depth * taps
    scratch.fill(p.inputs_at)

    def write_weights(group: Int, vector: Int, width: Int, panel: Pointer) -> None:
        for v in loop(width):
            first = (vector + v) * lanes
            for c0 in loop(0, depth, lanes):
                count = minimum(depth - c0, lanes)
                for c in loop(count):
                    at, out = panel + ((c0 + c) * width + v) * lanes, raw + c * taps * lanes
                    _transform(
                        g.T,
                        lambda i, j: at.load((i * side + j) * rows_a_point * width * lanes),  # noqa: B023
                        lambda i, j, value: out.store((i * kernel + j) * lanes, value),  # noqa: B023
                    )
                target = dw + ((group * result.channels + first) * depth + c0) * taps
                for t in loop(0, count * taps, lanes):
                    columns = [raw.load((t + j) * lanes) for j in range(lanes)]
                    room = result.channels - first
                    store_columns(columns, target + t, depth * taps, room, count * taps - t, True)

    groups, own, bands = _each_block(task, p, result.channels)
    for group in loop(*groups):
        for start in loop(*bands, p.block):
            block = start, minimum(start + p.block, bands[1])
            _transform_bands(
                bt,
                x,
                source,
                source_cells,
                scratch,
                inputs,
                p.inputs_step,
                group,
                block,
                (0, deep),
                p,
            )
            for vector, width in panels(*own):
                panel = scratch + p.weights_at
                panel += p.keep * (vector - own[0]) * side * side * rows_a_point * lanes
                _transform_bands(
                    a,
                    dy,
                    result,
                    result_cells,
                    staged,
                    products,
                    p.products_step,
                    group,
                    block,
                    (vector, width),
                    p,
                )
                for known in each_width(width):
                    for point in loop(side * side):
                        right = products + point * p.products_step
                        for c in loop(0, depth, tile_rows()):
                            left = inputs + point * p.inputs_step + c
                            tiles = loop((block[1] - start) * p.across)
                            terms = ((t * deep * lanes, right + t * known * lanes) for t in tiles)
                            sums = multiply([left + r for r in range(tile_rows())], known, terms)
                            out = panel + (point * rows_a_point + c) * known * lanes
                            for fresh in either(start == bands[0]):
                                for r, values in enumerate(sums):
                                    for v, value in enumerate(values):
                                        (out.store if fresh else out.add)(
                                            (r * known + v) * lanes, value
                                        )
                with when(block[1] == bands[1]):
                    write_weights(group, vector, width, panel)


class Winograd:
    """Plans for one set of shapes."""

    @staticmethod
    def applies(x: Shape, y: Shape, window: Window) -> bool:
        """On maps smaller than a tile it would be slower, and its rounding errors larger."""
        kernel, pad = window.kernel[0], window.pad[0]
        square = Window((kernel, kernel), (1, 1), (pad, pad), (1, 1))
        fits = min(*x[2:], *y[2:]) >= TILE
        return kernel in _POINTS and pad < kernel and window == square and fits

    def __init__(self, x: Shape, w: Shape, y: Shape, window: Window, dtype: np.dtype) -> None:
        self.x, self.y, self.dtype = x, y, dtype
        self.kernel, self.pad, self.groups = window.kernel[0], window.pad[0], x[1] // w[1]

    def _launch(self, body: Any, x: Shape, y: Shape, pad: int, **constants: Any) -> Launch:
        lanes, taps, side = lanes_of(self.dtype), self.kernel**2, self.kernel + TILE - 1
        down, across, points = ceil_div(y[2], TILE), ceil_div(y[3], TILE), side * side
        source = _Side(x[1] // self.groups, *x[2:], pad, across * TILE + self.kernel - 1)
        result = _Side(y[1] // self.groups, *y[2:], 0, across * TILE)
        deep = ceil_div(source.channels, lanes)

        def cycles(groups: int, width: int, bands: int) -> float:
            per_tile = 6 * (deep + width) + source.channels * width / 2
            return groups * points * (bands * across * per_tile + 6 * source.channels * width)

        sizes = (self.groups, ceil_div(result.channels, lanes), x[0] * down)
        parts = divide(sizes, cycles)
        _, width, bands = map(ceil_div, sizes, parts)
        wanted = TUNE["grad" if body is _weight_grad else "tiles"](
            points, source.channels, width * lanes
        )
        block = min(
            range(1, min(bands, ceil_div(2 * wanted, across)) + 1),
            key=lambda n: (
                sum(
                    round_up(min(n, bands - i) * across, lanes // 2) + 4 for i in range(0, bands, n)
                )
                * (1 + 0.1 * max(n * across / wanted - 1, 0))
            ),
        )
        tiles, keep = round_up(block * across, lanes // 2), block < bands
        steps = (tiles * deep + 1) * lanes, (tiles * WIDTH + 1) * lanes
        lengths = [(side + lanes) * source.span * lanes] * 2 + [points * step for step in steps]
        lengths.append(points * (deep * lanes + 1) * (width if keep else WIDTH) * lanes)
        starts = np.cumsum(lengths).tolist()
        weights = (source.channels * taps, taps)
        if constants.get("flipped"):
            weights = (taps, result.channels * taps)
        places = (starts[0], starts[1], steps[0], starts[2], steps[1], starts[3])
        plan = _Plan(x[0], self.groups, down, across, block, *weights, keep, *places, *parts)
        cells = [
            offsets((side + lanes, s.width), (1, 1), (0, s.pad), (0, s.span)) * lanes
            for s in (source, result)
        ]
        fixed = (plan, source, result, *cells)
        return Launch(
            body,
            self.dtype,
            prod(parts),
            *fixed,
            scratch=starts[4],
            kernel=self.kernel,
            **constants,
        )

    def forward(self) -> Callable[..., None]:
        return self._launch(_convolve, self.x, self.y, self.pad, flipped=False)

    def data_grad(self) -> Callable[..., None]:
        launch = self._launch(_convolve, self.y, self.x, self.kernel - 1 - self.pad, flipped=True)
        return lambda dy, w, dx: launch(dy, w, None, dx, -inf)

    def weight_grad(self) -> Callable[..., None]:
        launch = self._launch(_weight_grad, self.x, self.y, self.pad)
        return summed_into(launch, launch.fixed[0].band_parts)


TUNE = {"tiles": lambda points, c, k: 32, "grad": lambda points, c, k: 96}
