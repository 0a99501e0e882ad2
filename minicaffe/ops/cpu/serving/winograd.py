"""Winograd's convolution between channels-last images, from weights that are transformed once.

Its guard is that of `conv/guard.py` in a simpler form. Each of a tile's windows holds one of a few
central pixels. If none of those is far fainter than the whole tile, then no window is. The outputs
of any other tile are listed, for the direct kernel to compute again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import inf, prod
from typing import cast

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu.conv.winograd import FORWARD_RATIO
from minicaffe.ops.cpu.conv.winograd_matrices import matrices, transformed
from minicaffe.ops.cpu.jit.kernel import Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, divide, round_up, task_ranges
from minicaffe.ops.cpu.jit.simd import (
    I64,
    N,
    Pointer,
    Value,
    Variable,
    Vector,
    context,
    fma,
    fold,
    loop,
    splat,
    when,
)
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.matmul.tile import WIDTH, each_width, multiply, store_tile, tile_rows
from minicaffe.ops.cpu.serving.direct import zeros_for
from minicaffe.ops.cpu.serving.epilogue import Ending, Epilogue, Pitches
from minicaffe.ops.cpu.serving.filters import Panels
from minicaffe.ops.cpu.serving.pixels import Grid, distance, grid_of, locate
from minicaffe.ops.formula import add, minimum, where

# These were tuned on two cores with AVX-512.
_BLOCK_TILES = 32  # transformed and multiplied together
_CYCLES_TO_TRANSFORM = 5  # for each point of one vector of inputs or outputs
_CYCLES_TO_FETCH = 6  # a vector of weights, if there are too few products to hide that


@dataclass
class _Plan(Words[N]):
    panel_parts: N
    tile_parts: N
    block: N
    height: N  # of the result
    width: N
    row: N  # of transformed inputs, which are [point][tile][channel]
    point_step: N
    sums_at: N  # in the scratch space
    table_at: N


def _corner(number: Value, g: Grid[Value], p: _Plan[Value]) -> tuple[Value, Value, Value]:
    """A tile's first pixel, and the rows and columns that the image has from there on."""
    line, left = number // g.across, number % g.across * g.stride_w
    top = line % g.down * g.stride_h
    return (line // g.down * p.height + top) * p.width + left, p.height - top, p.width - left


def _convolve(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    w: Pointer,
    marks: Pointer,
    *rest: Pointer | Value,
    epilogue: Epilogue,
    kernel: int,
    tile: int,
) -> None:
    """Marks are [tile][group]. A task that shares a tile with another writes the same mark."""
    *operands, pitches, p, f, g, zeros = cast(
        "tuple[Pointer, Pitches[Value], _Plan[Value], Panels[Value], Grid[Value], Pointer]", rest
    )
    ending, lanes, rows = Ending(epilogue, operands, pitches), context.lanes, tile_rows()
    (a, _, bt), side = matrices(kernel, tile), kernel + tile - 1
    axes = (p.panel_parts, f.groups * f.panels), (p.tile_parts, g.count)
    (first_panel, last_panel), (first, last) = task_ranges(task, *axes)
    sums, sum_step = scratch + p.sums_at, (p.block * WIDTH + 1) * lanes
    table, corners = (
        (scratch + p.table_at).to(I64),
        (scratch + p.table_at).to(I64) + side**2 * p.block,
    )
    outside = distance(x, zeros)

    def read(number: Value, i: Value, group: Value) -> None:
        offsets, source = table + i * side**2, x + group * f.channels
        down, across = corners[3 * i + 1], corners[3 * i + 2]
        # Where the tile overhangs the image, its centre moves back.
        ends = [
            (g.height - p.height + g.pad_h - 1 + down),
            (g.width - p.width + g.pad_w - 1 + across),
        ]
        places = [kernel - 1, tile - 1] if tile > kernel else [tile - 1]
        lines = [[minimum(end, place) for place in places] for end in ends]
        centres = [source + offsets[r * side + c] for r, c in product(*lines)]
        whole, central = Variable(splat(0)), [Variable(splat(0)) for _ in centres]

        def note(column: list[Vector]) -> None:
            squares = column[0] * column[0]
            for value in column[1:]:
                squares = fma(value, value, squares)
            whole.set(whole.get() + squares)

        for c in loop(0, f.channels, lanes):

            def load(r: int, j: Value, c: Value = c) -> Vector:
                return (source + offsets[r * side + j]).load(c, f.channels - c)

            out = scratch + i * p.row + c
            for r, j, value in transformed(bt, load, note):
                out.store((r * side + j) * p.point_step, value)
            for centre, total in zip(centres, central, strict=True):
                value = centre.load(c, f.channels - c)
                total.set(fma(value, value, total.get()))
        energy = fold(whole.get(), add)
        faintest = reduce(minimum, [fold(total.get(), add) for total in central])
        is_even = (energy <= faintest * float(FORWARD_RATIO**2)) & (energy < inf)
        marks[number * f.groups + group] = ~is_even

    def write(i: Value, channel: Value, room: Value, source: Pointer) -> None:
        pixel, down, across = (corners[3 * i + k] for k in range(3))
        store = ending.for_channels(channel, room)
        for r, j, value in transformed(a.T, lambda r, j: source.load((r * side + j) * sum_step)):
            used = where((r < down) & (across > j), room, 0)
            store(value, pixel + r * p.width + j, used)

    for start in loop(first, last, p.block):
        count = minimum(last - start, p.block)
        locate(table, start, count, g, outside)
        for i in loop(count):
            for k, value in enumerate(_corner(start + i, g, p)):
                corners[3 * i + k] = value
        for panel in loop(first_panel, last_panel):
            group, own, width, before = f.place(panel)
            with when((panel == first_panel) | (own == 0)):
                for i in loop(count):
                    read(start + i, i, group)
            for known in each_width(width):
                size = f.channels * known * lanes
                for point in loop(side**2):
                    weights = w + before * side**2 * f.channels * lanes + point * size
                    for i in loop(0, count, rows):
                        left = scratch + point * p.point_step + i * p.row
                        # The tiles each fetch a part of the next point's weights as they go.
                        coming = weights + size + i // rows % known * f.channels * lanes
                        terms = _terms(f.channels, weights, known, coming)
                        products = multiply([left + r * p.row for r in range(rows)], known, terms)
                        store_tile(products, sums + point * sum_step + i * known * lanes)
            for i in loop(count):
                for v in loop(width):
                    channel, room = group * f.filters + own + v * lanes, f.filters - own - v * lanes
                    write(i, channel, room, sums + (i * width + v) * lanes)


def _terms(
    channels: Value, weights: Pointer, width: int, coming: Pointer
) -> Iterator[tuple[Value, Pointer]]:
    for c in loop(channels):
        coming.prefetch(c * context.lanes)
        yield c, weights + c * width * context.lanes


def _list_marked(
    task: Value,
    _: Pointer,
    marks: Pointer,
    listed: Pointer,
    p: _Plan[Value],
    f: Panels[Value],
    g: Grid[Value],
) -> None:
    """The count of the marked tiles' pixels, and then their numbers."""
    count = Variable(task * 0)
    for number in loop(g.count):
        found = Variable(task * 0)
        for group in loop(f.groups):
            found.set(found.get() | marks[number * f.groups + group])
        with when(found.get() != 0):
            pixel, down, across = _corner(number, g, p)
            for r in loop(minimum(down, g.stride_h)):
                for c in loop(minimum(across, g.stride_w)):
                    count.set(count.get() + 1)
                    listed[count.get()] = pixel + r * p.width + c
    listed[0] = count.get()


def cycles(tiles: int, points: int, channels: int, vectors: float, lanes: int) -> float:
    """The estimated cost. Two vector products take a cycle."""
    products = max(round_up(tiles, lanes // 2) / 2 + 1, _CYCLES_TO_FETCH) * channels * vectors
    return points * (products + _CYCLES_TO_TRANSFORM * tiles * (channels / lanes + vectors))


def plan_winograd(
    dtype: DType,
    f: Panels[int],
    x: Shape,
    pitch: int,
    size: Shape,
    window: Window,
    tile: int,
    pitches: Pitches[int],
    epilogue: Epilogue,
) -> tuple[Kernel, Kernel, int]:
    """The kernel for (x, weights, marks, the epilogue's operands), that for (marks, a list), and
    the number of marks."""
    kernel, lanes = window.kernel[0], lanes_of(dtype)
    side, counts = kernel + tile - 1, tuple(ceil_div(n, tile) for n in size)
    g = grid_of(x, pitch, counts, Window((side, side), (tile, tile), window.pad, (1, 1)))
    width, rows = f.vectors / f.panels, lanes // 2

    def cost(panels: int, tiles: int) -> float:
        groups = ceil_div(panels, f.panels)
        return groups * cycles(tiles, side**2, f.channels, panels * width / groups, lanes)

    moved = x[0] * prod(size) * f.groups * (f.channels + f.filters) / lanes
    parts = divide((f.groups * f.panels, g.count), cost, moved)
    register_tiles = ceil_div(ceil_div(g.count, parts[1]), rows)
    block = ceil_div(register_tiles, ceil_div(register_tiles, _BLOCK_TILES // rows)) * rows
    row = round_up(f.channels, lanes) | lanes  # An odd number of lines spreads over the cache.
    point_step = block * row + lanes
    sums_at = side**2 * point_step
    table_at = sums_at + side**2 * (block * WIDTH + 1) * lanes
    plan = _Plan(parts[0], parts[1], block, size[0], size[1], row, point_step, sums_at, table_at)
    fixed = pitches, plan, f, g, zeros_for(dtype, f.groups * f.channels)
    scratch = table_at + 2 * block * (side**2 + 3)
    constants = {"epilogue": epilogue, "kernel": kernel, "tile": tile}
    whole = Kernel(_convolve, dtype, prod(parts), *fixed, scratch=scratch, **constants)
    return whole, Kernel(_list_marked, dtype, 1, plan, f, g), g.count * f.groups
