"""The product a·bᵀ as dot products of rows, for when a has few of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from minicaffe.ops.array import DType
from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, round_up, task_ranges, threads_for
from minicaffe.ops.cpu.jit.simd import (
    N,
    Pointer,
    Value,
    Variable,
    context,
    either,
    fma,
    fold,
    loop,
    splat,
    vectors,
    when,
)
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.matmul.tile import BLOCK
from minicaffe.ops.formula import add, minimum
from minicaffe.ops.view import View

Product: TypeAlias = Callable[[Code, View, View, View], None]
"""A plan for c = a·b, which takes (code, a, b, c)."""

# These were tuned on two cores with AVX-512.
_LEAST_TALL = 3  # rows of a; with fewer, a tile has one row and a stays in cache whole
_DEEPEST = 1024  # elements of each row in one sweep, so that a tile's rows of b stay in cache
_LEAST_PART = 512  # elements of each row that are worth a thread
_SMALL_RESULT = 8  # a result is small if k is this many times n for each thread


@dataclass
class _Dots(Words[N]):
    m: N
    n: N
    k: N
    a_row: N
    b_row: N
    c_along_a: N
    c_along_b: N
    accumulate: N
    depth: N
    span: N
    n_parts: N
    k_parts: N


def _dots(
    task: Value,
    _: Pointer,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    p: _Dots[Value],
    *,
    tile: tuple[int, int],
) -> None:
    """c[i, j] = a[i]·b[j], vectorised along the rows, so that nothing is packed.

    b, the larger, streams through once while `span` rows of a stay in cache. If the
    rows are cut into parts, each has a result of its own.
    """
    height, width = tile
    axes = (p.n_parts, ceil_div(p.n, width)), (p.k_parts, ceil_div(p.k, context.lanes))
    (first, last), along = task_ranges(task, *axes)
    start, stop = along[0] * context.lanes, minimum(along[1] * context.lanes, p.k)
    c += task % p.k_parts * p.m * p.n
    for i0 in loop(0, p.m, p.span):
        for k0 in loop(start, stop, p.depth):
            for j in loop(first * width, last * width, width):
                right = [b + minimum(j + s, p.n - 1) * p.b_row + k0 for s in range(width)]
                for i in loop(i0, minimum(i0 + p.span, p.m), height):
                    left = [a + minimum(i + r, p.m - 1) * p.a_row + k0 for r in range(height)]
                    coming = right[0] + (width + i // height % width) * p.b_row
                    sums = [[Variable(splat(0)) for _ in right] for _ in left]
                    for k, used in vectors(minimum(stop - k0, p.depth)):
                        if height > 1:
                            coming.prefetch(k)
                        columns = [row.load(k, used) for row in right]
                        for row, totals in zip(left, sums, strict=True):
                            factor = row.load(k, used)
                            for column, total in zip(columns, totals, strict=True):
                                total.set(fma(factor, column, total.get()))
                    for r, s in np.ndindex(tile):
                        with when((i + r < p.m) & (j + s < p.n)):
                            at = (i + r) * p.c_along_a + (j + s) * p.c_along_b
                            dot = fold(sums[r][s].get(), add)
                            for fresh in either((k0 == start) & (p.accumulate == 0)):
                                c[at] = dot if fresh else c[at] + dot


def plan_dots(
    dtype: DType,
    sizes: tuple[int, int, int],
    strides: tuple[int, int, int, int],
    accumulate: bool,
) -> Product:
    """For (m, n, k) with m ≤ n. The strides are of a's rows, b's columns, and c's two axes."""
    (m, n, k), lanes = sizes, lanes_of(dtype)
    # A tile's sums and the vectors of b that feed them fit in 32 wide registers, or 16 narrow.
    tile = (1, 8) if m < _LEAST_TALL else (4, 6) if lanes * dtype.itemsize == 64 else (4, 3)
    # Two vector products take a cycle, and reading b costs as much as four more rows of a.
    threads = threads_for((m + 4) * n * k / lanes / 2)
    # When the result is small, each thread takes a part of every row, and so needs only that
    # part of each factor in its cache.
    k_parts = threads if k >= _LEAST_PART * threads and _SMALL_RESULT * n * threads <= k else 1
    length = ceil_div(k, k_parts * lanes) * lanes
    sweeps = 1 if m < _LEAST_TALL else ceil_div(length, _DEEPEST)
    depth = round_up(ceil_div(length, sweeps), lanes)
    blocks = depth, round_up(max(BLOCK // depth, 1), tile[0])
    if k_parts == 1:
        parts = min(threads, ceil_div(n, tile[1]))
        plan = _Dots(*sizes, *strides, accumulate, *blocks, parts, 1)
        return Kernel(_dots, dtype, parts, plan, tile=tile)
    along_rows = strides[3] == 1
    layout = (n, 1) if along_rows else (1, m)
    plan = _Dots(*sizes, *strides[:2], *layout, False, *blocks, 1, k_parts)
    kernel = Kernel(_dots, dtype, k_parts, plan, tile=tile)

    def in_parts(code: Code, a: View, b: View, c: View) -> None:
        c = c if along_rows else c.T
        kernel(code, a, b, results := code.temporary((k_parts, *c.shape)))
        elementwise.add_up(code, results, c, accumulate)

    return in_parts
