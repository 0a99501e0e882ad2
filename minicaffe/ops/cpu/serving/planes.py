"""Depthwise convolution, pooling and LRN between channels-last images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import inf, prod
from typing import cast

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Body, Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, share, threads_for
from minicaffe.ops.cpu.jit.simd import (
    I64,
    N,
    Pointer,
    Real,
    Value,
    Variable,
    Vector,
    context,
    fma,
    loop,
    splat,
    vectors,
)
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.lrn import normalised
from minicaffe.ops.cpu.serving.direct import zeros_for
from minicaffe.ops.cpu.serving.epilogue import Ending, Epilogue, Pitches
from minicaffe.ops.cpu.serving.pixels import (
    Grid,
    distance,
    grid_of,
    locate,
    pitch_of,
    rows_from,
    tile_pixels,
)
from minicaffe.ops.formula import add, maximum, minimum, where
from minicaffe.ops.view import View

_BLOCK_TILES = 8  # whose taps are located together
_LRN_PIXELS = 8  # whose squares are stored together, long enough before they are read unaligned


@dataclass
class _Plan(Words[N]):
    parts: N
    channels: N


class _Slider:
    """A tile of windows, at one vector of channels."""

    def __init__(
        self, x: Pointer, table: Pointer, taps: Value, numbers: list[Value], used: Value | None
    ) -> None:
        self._x, self._used, self._taps = x, used, taps
        self._entries = [table + number * taps for number in numbers]

    def tap(self, t: Value | int) -> list[Vector]:
        return [self._x.load(entries[t], self._used) for entries in self._entries]

    def reduced(
        self, start: float, step: Callable[[Value], Callable[[Vector, Vector], Vector]]
    ) -> list[Vector]:
        """`step(tap)` gives the function of (value, total) that takes that tap in."""
        totals = [Variable(splat(start)) for _ in self._entries]
        for t in loop(self._taps):
            combine = step(t)
            for value, total in zip(self.tap(t), totals, strict=True):
                total.set(combine(value, total.get()))
        return [total.get() for total in totals]


def _each_tile(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    p: _Plan[Value],
    g: Grid[Value],
    zeros: Pointer | None,
) -> Iterator[tuple[_Slider, list[Value], Value, Value | None]]:
    """(the windows, their pixels' numbers, the first channel, the lanes used)."""
    rows, table = tile_pixels(context.lanes), scratch.to(I64)
    first, last = share(task, p.parts, ceil_div(g.count, rows))
    stop = minimum(last * rows, g.count)
    for start in loop(first * rows, stop, _BLOCK_TILES * rows):
        count = minimum(stop - start, _BLOCK_TILES * rows)
        locate(table, start, count, g, None if zeros is None else distance(x, zeros))
        for i in loop(0, count, rows):
            numbers = rows_from(i, count)
            for c, used in vectors(p.channels):
                yield (
                    _Slider(x + c, table, g.taps, numbers, used),
                    [start + n for n in numbers],
                    c,
                    used,
                )


def _depthwise(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    w: Pointer,
    *rest: Pointer | Value,
    epilogue: Epilogue,
) -> None:
    *operands, pitches, p, g, zeros = cast(
        "tuple[Pointer, Pitches[Value], _Plan[Value], Grid[Value], Pointer]", rest
    )
    ending = Ending(epilogue, operands, pitches)
    for windows, pixels, c, used in _each_tile(task, scratch, x, p, g, zeros):
        sums = windows.reduced(0, lambda t: partial(fma, w.load(t * p.channels + c, used)))  # noqa: B023
        store = ending.for_channels(c, used)
        for value, pixel in zip(sums, pixels, strict=True):
            store(value, pixel, used)


def _max_pool(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    y: Pointer,
    pitches: Pitches[Value],
    p: _Plan[Value],
    g: Grid[Value],
    zeros: Pointer,
) -> None:
    """Taps in the padding repeat the nearest pixel, which changes no maximum."""
    for windows, pixels, c, used in _each_tile(task, scratch, x, p, g, None):
        peaks = windows.reduced(-inf, lambda t: lambda value, peak: maximum(peak, value))
        for best, first, pixel in zip(peaks, windows.tap(0), pixels, strict=True):
            y.store(pixel * pitches.y + c, where(best > -inf, best, first), used)


def _sum_pool(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    scale: Pointer,
    y: Pointer,
    pitches: Pitches[Value],
    p: _Plan[Value],
    g: Grid[Value],
    zeros: Pointer,
) -> None:
    for windows, pixels, c, used in _each_tile(task, scratch, x, p, g, zeros):
        for total, pixel in zip(windows.reduced(0, lambda t: add), pixels, strict=True):
            y.store(pixel * pitches.y + c, total * scale[pixel % (g.down * g.across)], used)


def _plan(
    dtype: DType,
    body: Body,
    x: Shape,
    pitch: int,
    size: Shape,
    window: Window,
    pitches: Shape,
    *epilogue: Epilogue,
) -> Kernel:
    g, lanes = grid_of(x, pitch, size, window), lanes_of(dtype)
    parts = threads_for(g.count * g.taps * (3 + ceil_div(x[1], lanes)))
    fixed = Pitches(*pitches), _Plan(parts, x[1]), g, zeros_for(dtype, x[1])
    constants = {"epilogue": epilogue[0]} if epilogue else {}
    scratch = 2 * _BLOCK_TILES * tile_pixels(lanes) * g.taps
    return Kernel(body, dtype, parts, *fixed, scratch=scratch, **constants)


def depthwise(
    code: Code, x: View, y: View, window: Window, pitches: Shape, epilogue: Epilogue
) -> Kernel:
    """Call the result with (x, weights, the epilogue's operands)."""
    return code.plan(
        _plan, _depthwise, x.shape, pitch_of(x), y.shape[2:], window, pitches, epilogue
    )


def _pooling(code: Code, body: Body, x: View, y: View, window: Window) -> Kernel:
    return code.plan(_plan, body, x.shape, pitch_of(x), y.shape[2:], window, (pitch_of(y), 0))


def max_pool(code: Code, x: View, y: View, window: Window) -> None:
    """Every window must touch the image."""
    _pooling(code, _max_pool, x, y, window)(code, x, y)


def sum_pool(code: Code, x: View, scale: View, y: View, window: Window) -> None:
    _pooling(code, _sum_pool, x, y, window)(code, x, scale, y)


@dataclass
class _Normalising(Words[N]):
    parts: N
    pixels: N
    channels: N
    reach: N
    x_pitch: N
    y_pitch: N


def _lrn(
    task: Value,
    squares: Pointer,
    x: Pointer,
    y: Pointer,
    alpha: Real,
    beta: Real,
    k: Real,
    p: _Normalising[Value],
) -> None:
    """Each pixel's squares lie between margins of zeros."""
    row, (first, last) = p.channels + p.reach, share(task, p.parts, p.pixels)
    squares.fill(_LRN_PIXELS * row + p.reach)
    for start in loop(first, last, _LRN_PIXELS):
        count = minimum(last - start, _LRN_PIXELS)
        for i in loop(count):
            for c, used in vectors(p.channels):
                value = x.load((start + i) * p.x_pitch + c, used)
                squares.store(i * row + p.reach + c, value * value, used)
        for i in loop(count):
            for c, used in vectors(p.channels):
                total = Variable(splat(0))
                for shift in loop(2 * p.reach + 1):
                    total.set(total.get() + squares.load(i * row + c + shift, used))
                value = x.load((start + i) * p.x_pitch + c, used)
                result = normalised(value, k + alpha * total.get(), beta)
                y.store((start + i) * p.y_pitch + c, result, used)


def _plan_lrn(dtype: DType, shape: Shape, size: int, *pitches: int) -> Kernel:
    parts = threads_for(2 * prod(shape))
    plan = _Normalising(parts, prod(shape) // shape[1], shape[1], size // 2, *pitches)
    return Kernel(_lrn, dtype, parts, plan, scratch=(_LRN_PIXELS + 1) * (shape[1] + size))


def lrn(code: Code, x: View, y: View, size: int, *terms: float) -> None:
    code.plan(_plan_lrn, x.shape, size, pitch_of(x), pitch_of(y))(code, x, y, *terms)
