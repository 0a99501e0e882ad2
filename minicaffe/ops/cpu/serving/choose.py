"""Choosing a frozen convolution's kernel by shape."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import cast

import numpy as np

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu.conv.padding import padding_first
from minicaffe.ops.cpu.conv.winograd import Winograd
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel, Plan, Table, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, round_up, share, threads_for
from minicaffe.ops.cpu.jit.simd import N, Pointer, Value, context, loop, pairs_of
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.serving import direct, planes, winograd
from minicaffe.ops.cpu.serving.direct import plan_direct
from minicaffe.ops.cpu.serving.epilogue import Epilogue, Pitches
from minicaffe.ops.cpu.serving.filters import Filters
from minicaffe.ops.cpu.serving.one_row import plan_one_row
from minicaffe.ops.cpu.serving.pixels import grid_of, pitch_of
from minicaffe.ops.cpu.serving.winograd import plan_winograd
from minicaffe.ops.cpu.windows import Geometry
from minicaffe.ops.view import View

_ONE_TAP = Window((1, 1), (1, 1), (0, 0), (1, 1))
_LEAST_PAIRED = 16  # channels, with fewer of which rounding them costs more than it saves
# Winograd's weights take four times the memory, so they are made anew where that costs little.
_MANY_TILES = 100
_FEW_POINTS = 2**16


@dataclass
class _Rounding(Words[N]):
    parts: N
    pixels: N
    channels: N
    pitch: N
    out_pitch: N


def _to_pairs(task: Value, _: Pointer, x: Pointer, out: Pointer, p: _Rounding[Value]) -> None:
    lanes = context.lanes
    for pixel in loop(*share(task, p.parts, p.pixels)):
        source, target = x + pixel * p.pitch, out + pixel * p.out_pitch
        for c in loop(0, p.channels, 2 * lanes):
            halves = [source.load(c + at, p.channels - c - at) for at in (0, lanes)]
            target.store(c >> 1, pairs_of(*halves))


@lru_cache(maxsize=256)
def _in_a_row(count: int) -> Table:
    return np.arange(count)


def _winograd_tile(filters: Filters, x: Shape, y: Shape, window: Window, speed: int) -> int:
    """The side of the tile that is expected to take the fewest cycles, or 0 for none. The direct
    kernel has `speed` times the usual rate."""
    f, lanes, kernel = filters.layout, lanes_of(filters.dtype), window.kernel[0]
    depth = f.channels * filters.taps // speed
    costs = {0: direct.cycles(y[0] * prod(y[2:]), depth, f.vectors, lanes)}
    for tile in (4, 2) if Winograd.applies(x, y, window) else ():
        tiles = y[0] * ceil_div(y[2], tile) * ceil_div(y[3], tile)
        costs[tile] = winograd.cycles(tiles, (kernel + tile - 1) ** 2, f.channels, f.vectors, lanes)
    return min(costs, key=costs.__getitem__)


def _from_planes(
    dtype: DType,
    filters: Filters,
    x: Shape,
    y: Shape,
    window: Window,
    pitches: Pitches[int],
    epilogue: Epilogue,
) -> Plan:
    """x has channels first. Each window is one run of products over the padded planes."""
    f, geometry = filters.layout, Geometry(x[2:], y[2:], window)
    steps = np.add.outer(geometry.taps, np.arange(f.channels) * geometry.cells).ravel()
    starts = Window((1, 1), window.stride, (0, 0), (1, 1))
    g = grid_of((*x[:2], *geometry.padded), 1, y[2:], starts, x[1] * geometry.cells)
    kernel = plan_direct(dtype, f, g, steps, f.channels * geometry.cells, pitches, epilogue)
    padded: Plan = padding_first(kernel, x, geometry, dtype)
    return lambda code, x, *operands: padded(code, x, filters.packed, code.flags(1), *operands)


def _plan(
    dtype: DType,
    filters: Filters,
    x: Shape,
    pitch: int | None,
    y: Shape,
    window: Window,
    pitches: tuple[int, int],
    epilogue: Epilogue,
    halved: bool,
) -> Plan:
    """It takes (code, x, the epilogue's operands). `pitch` is None if x has channels first."""
    f, ending = filters.layout, (Pitches(*pitches), epilogue)
    if pitch is None:
        return _from_planes(dtype, filters, x, y, window, *ending)
    halved &= f.channels % 2 == 0 and f.channels >= _LEAST_PAIRED
    if tile := _winograd_tile(filters, x, y, window, 1 + halved):
        transform, size = filters.to_points(tile)
        tiles = y[0] * ceil_div(y[2], tile) * ceil_div(y[3], tile)
        kept = filters.at_points(tile) if tiles < _MANY_TILES or size < _FEW_POINTS else None
        kernel, list_marked, count = plan_winograd(dtype, f, x, pitch, y[2:], window, tile, *ending)
        g = grid_of(x, pitch, y[2:], window)
        again = plan_direct(dtype, f, g, _in_a_row(f.channels), f.channels, *ending, is_listed=True)

        def guarded(code: Code, x: View, *operands: View | float) -> None:
            marks, listed = code.flags(count), code.flags(1 + g.count)
            if (points := kept) is None:
                transform(code, filters.packed, points := code.temporary((size,)))
            kernel(code, x, points, marks, *operands)
            list_marked(code, marks, listed)
            with code.only_if(listed):
                again(code, x, filters.packed, listed, *operands)

        return guarded

    run, weights = (f.channels // 2, filters.in_pairs) if halved else (f.channels, filters.packed)
    own_pitch = round_up(x[1] // 2, lanes_of(dtype)) | lanes_of(dtype) if halved else pitch
    g = grid_of(x, own_pitch, y[2:], window)
    is_one_row = g.count == f.groups == 1 and g.is_plain
    if is_one_row:
        kernel = plan_one_row(dtype, f, run, epilogue, halved)
    else:
        kernel = plan_direct(dtype, f, g, _in_a_row(run), run, *ending, in_pairs=halved)
    pixels = prod(x) // x[1]
    parts = threads_for(prod(x) / 8)
    rounding = Kernel(_to_pairs, dtype, parts, _Rounding(parts, pixels, x[1], pitch, own_pitch))

    def plan(code: Code, x: View, *operands: View | float) -> None:
        if halved:
            rounding(code, x, x := code.temporary((pixels, own_pitch)))
        kernel(code, x, weights, *([] if is_one_row else [code.flags(1)]), *operands)

    return plan


def convolve(code: Code, x: View, *rest: View | float | Filters | Window | Epilogue | bool) -> None:
    """After x come the epilogue's operands but for y, then y, the Filters, the Window, the Epilogue
    and whether products may be in bfloat16. x has channels last, or is contiguous."""
    *operands, y, filters, window, epilogue, halved = cast(
        "tuple[View, View, Filters, Window, Epilogue, bool]", rest
    )
    like_y = y if epilogue.like_y is None else operands[3 + epilogue.like_y]
    pitches = pitch_of(y), pitch_of(like_y)
    if filters.is_depthwise:
        kernel = planes.depthwise(code, x, y, window, pitches, epilogue)
        return kernel(code, x, filters.packed, y, *operands)
    pitch = pitch_of(x) if x.strides[1] == 1 else None
    plan = code.plan(_plan, filters, x.shape, pitch, y.shape, window, pitches, epilogue, halved)
    plan(code, x, y, *operands)
