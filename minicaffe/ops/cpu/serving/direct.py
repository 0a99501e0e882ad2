"""Convolution into a channels-last result, from packed panels."""

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import TYPE_CHECKING, cast

from minicaffe.ops.array import DType, HostArray
from minicaffe.ops.cpu.jit.kernel import Kernel, Table, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, divide, round_up, task_ranges
from minicaffe.ops.cpu.jit.simd import I64, N, Pointer, Value, context, fma, fma_of_pairs, loop
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.matmul.tile import BLOCK, WIDTH, Tile, each_width
from minicaffe.ops.cpu.serving.epilogue import Ending, Epilogue, Pitches
from minicaffe.ops.cpu.serving.filters import Panels
from minicaffe.ops.cpu.serving.pixels import Grid, distance, locate, rows_from, tile_pixels
from minicaffe.ops.formula import minimum, where
from minicaffe.system import aligned_zeros

# These were tuned on two cores with AVX-512.
_BLOCK_PIXELS = 112  # that go through all of a task's panels together
_CYCLES_TO_FETCH = 3  # a vector of weights, as far as products do not hide that
_CYCLES_TO_STORE = 4  # a vector of results


@dataclass
class _Plan(Words[N]):
    panel_parts: N
    tile_parts: N
    block: N
    run: N  # the products for each tap, whose offsets a table gives
    group_step: N
    is_listed: N


if TYPE_CHECKING:
    _Arguments = tuple[
        Pointer, Pitches[Value], _Plan[Value], Panels[Value], Grid[Value], Pointer, Pointer
    ]


def _convolve(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    w: Pointer,
    listed: Pointer,
    *rest: Pointer | Value,
    epilogue: Epilogue,
    in_pairs: bool,
) -> None:
    """Tile rows are pixels. If `is_listed`, they are only those in `listed`, after their count."""
    *operands, pitches, p, f, g, steps, zeros = cast("_Arguments", rest)
    ending, lanes, rows = (
        Ending(epilogue, operands, pitches),
        context.lanes,
        tile_pixels(context.lanes),
    )
    is_listed, listed = p.is_listed != 0, listed.to(I64)
    total, depth = where(is_listed, listed[0], g.count), g.taps * p.run
    axes = (p.panel_parts, f.groups * f.panels), (p.tile_parts, ceil_div(total, rows))
    panels, (first, last) = task_ranges(task, *axes)
    pixels = scratch.to(I64)
    table, stop = pixels + p.block, minimum(last * rows, total)

    def one_panel(panel: Value, count: Value) -> None:
        group, own, width, before = f.place(panel)
        weights, source = w + before * depth * lanes, x + group * p.group_step
        channel, room = group * f.filters + own, f.filters - own
        for known in each_width(width):
            for i in loop(0, count, rows):
                tile, numbers = (
                    Tile(rows, known, fma_of_pairs if in_pairs else fma),
                    rows_from(i, count),
                )
                # The first tiles each fetch a part of the next panel as they go.
                coming = weights + (known + minimum(i // rows, WIDTH - 1)) * depth * lanes
                for t in loop(g.taps):
                    left = [source + table[number * g.taps + t] for number in numbers]
                    for k in loop(p.run):
                        coming.prefetch((t * p.run + k) * lanes)
                        tile.add(left, steps[k], weights + (t * p.run + k) * known * lanes)
                places = [pixels[number] for number in numbers]
                for v, column in enumerate(zip(*tile.sums(), strict=True)):
                    used = room - v * lanes if v == known - 1 else None
                    store = ending.for_channels(channel + v * lanes, used)
                    for sums, place in zip(column, places, strict=True):
                        store(sums, place, used)

    for start in loop(first * rows, stop, p.block):
        count = minimum(stop - start, p.block)
        for i in loop(count):
            pixels[i] = where(is_listed, listed[where(is_listed, 1 + start + i, 0)], start + i)
        for i in loop(where(is_listed, count, 1)):
            length = where(is_listed, 1, count)
            locate(table + i * g.taps, pixels[i], length, g, distance(x, zeros))
        for panel in loop(*panels):
            one_panel(panel, count)


def cycles(pixels: int, depth: int, vectors: float, lanes: int) -> float:
    """The estimated cost. Two vector products take a cycle."""
    rows = round_up(pixels, tile_pixels(lanes))
    return vectors * (rows * (depth / 2 + _CYCLES_TO_STORE) + _CYCLES_TO_FETCH * depth)


def plan_direct(
    dtype: DType,
    f: Panels[int],
    g: Grid[int],
    steps: Table,
    group_step: int,
    pitches: Pitches[int],
    epilogue: Epilogue,
    *,
    is_listed: bool = False,
    in_pairs: bool = False,
) -> Kernel:
    """Call the result with (x, packed weights, a list of pixels, the epilogue's operands)."""
    lanes, depth = lanes_of(dtype), g.taps * len(steps)
    rows, width = tile_pixels(lanes), f.vectors / f.panels
    sizes = f.groups * f.panels, ceil_div(g.count, rows)
    moved = g.count * f.groups * (f.channels + f.filters) / lanes
    parts = divide(sizes, lambda n, tiles: cycles(tiles * rows, depth, n * width, lanes), moved)
    most = max(min(_BLOCK_PIXELS, BLOCK // len(steps)) // rows, 2)
    tiles = ceil_div(sizes[1], parts[1])
    block = ceil_div(tiles, ceil_div(tiles, most)) * rows
    plan = _Plan(parts[0], parts[1], block, len(steps), group_step, is_listed)
    fixed = pitches, plan, f, g, steps, zeros_for(dtype, f.groups * f.channels)
    scratch = 2 * block * (g.taps + 1)
    constants = {"epilogue": epilogue, "in_pairs": in_pairs}
    return Kernel(_convolve, dtype, prod(parts), *fixed, scratch=scratch, **constants)


def zeros_for(dtype: DType, channels: int) -> HostArray:
    """A pixel of padding."""
    return _zeros(dtype, 1 << channels.bit_length())


@cache
def _zeros(dtype: DType, count: int) -> HostArray:
    return aligned_zeros(count + lanes_of(dtype), dtype)
