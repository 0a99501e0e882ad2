"""Local response normalisation across the channels of (N, C, pixels)."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from minicaffe.ops.array import DType, Shape
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Body, Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, round_up, share, threads_for
from minicaffe.ops.cpu.jit.simd import (
    N,
    Pointer,
    Real,
    Value,
    Variable,
    Vector,
    fma,
    loop,
    splat,
    vectors,
)
from minicaffe.ops.cpu.jit.target import MOST_LANES
from minicaffe.ops.formula import exp, log, maximum, minimum
from minicaffe.ops.view import View

# These were tuned on two cores with AVX-512.
_CYCLES_AN_ELEMENT = 2
_LONGEST_RUN = 512  # pixels, whose neighbouring channels must stay in cache


@dataclass
class _Plan(Words[N]):
    parts: N
    images: N
    channels: N
    pixels: N
    reach: N
    run: N


def _runs(task: Value, p: _Plan[Value]) -> Iterator[tuple[Value, Value]]:
    """Runs of pixels short enough for all their channels to stay in cache: (offset, count)."""
    runs = ceil_div(p.pixels, p.run)
    for unit in loop(*share(task, p.parts, p.images * runs)):
        start = unit % runs * p.run
        yield unit // runs * p.channels * p.pixels + start, minimum(p.pixels - start, p.run)


def _nearby(
    x: Pointer, stride: Value, c: Value, used: Value | None, p: _Plan[Value], squared: bool
) -> Vector:
    total = Variable(splat(0))
    for other in loop(maximum(c - p.reach, 0), minimum(c + p.reach + 1, p.channels)):
        value = x.load(other * stride, used)
        total.set(fma(value, value if squared else 1.0, total.get()))
    return total.get()


def normalised(x: Vector, base: Vector, beta: Real) -> Vector:
    return x * exp(-beta * log(base))


def _forward(
    task: Value,
    _: Pointer,
    x: Pointer,
    y: Pointer,
    alpha: Real,
    beta: Real,
    k: Real,
    p: _Plan[Value],
) -> None:
    for start, count in _runs(task, p):
        for c in loop(p.channels):
            for i, used in vectors(count):
                at = start + c * p.pixels + i
                base = k + alpha * _nearby(x + start + i, p.pixels, c, used, p, squared=True)
                y.store(at, normalised(x.load(at, used), base, beta), used)


def _backward(
    task: Value,
    terms: Pointer,
    x: Pointer,
    y: Pointer,
    dy: Pointer,
    dx: Pointer,
    alpha: Real,
    beta: Real,
    k: Real,
    p: _Plan[Value],
) -> None:
    for start, count in _runs(task, p):
        for c in loop(p.channels):
            for i, used in vectors(count):
                at = start + c * p.pixels + i
                base = k + alpha * _nearby(x + start + i, p.pixels, c, used, p, squared=True)
                diff = dy.load(at, used)
                dx.store(at, normalised(diff, base, beta), used)
                terms.store(c * p.run + i, diff * y.load(at, used) / base)
        for c in loop(p.channels):
            for i, used in vectors(count):
                at = start + c * p.pixels + i
                nearby = _nearby(terms + i, p.run, c, None, p, squared=False)
                dx.add(at, -2 * alpha * beta * x.load(at, used) * nearby, used)


def _plan(dtype: DType, body: Body, shape: Shape, size: int) -> Kernel:
    pixels, parts = prod(shape[2:]), threads_for(_CYCLES_AN_ELEMENT * prod(shape))
    runs = round_up(ceil_div(pixels, _LONGEST_RUN), ceil_div(parts, max(shape[0], 1)))
    run = max(round_up(ceil_div(pixels, max(runs, 1)), MOST_LANES), MOST_LANES)
    plan = _Plan(parts, shape[0], shape[1], pixels, size // 2, run)
    return Kernel(body, dtype, parts, plan, scratch=shape[1] * run)


def lrn(code: Code, x: View, y: View, size: int, *terms: float) -> None:
    code.plan(_plan, _forward, x.shape, size)(code, x, y, *terms)


def lrn_grad(code: Code, x: View, y: View, dy: View, dx: View, size: int, *terms: float) -> None:
    code.plan(_plan, _backward, x.shape, size)(code, x, y, dy, dx, *terms)
