"""Matrix products, by one of three kernels chosen from the operands' layout and content."""

from collections.abc import Iterator
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from minicaffe.ops.cpu import elementwise, tape
from minicaffe.ops.cpu.arrays import Workspace
from minicaffe.ops.cpu.compiler import Launch
from minicaffe.ops.cpu.simd import (
    I64,
    Int,
    Pointer,
    Real,
    Variable,
    either,
    fma,
    fold,
    lanes_of,
    loop,
    now,
    share,
    splat,
    vectors,
    when,
)
from minicaffe.ops.cpu.team import divide, planned, threads_for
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
from minicaffe.ops.formula import add, identity, maximum, minimum

_BLOCK = 96 * 1024  # elements of the right factor that stay in a core's second-level cache


class _Tiled(NamedTuple):
    batch: int
    groups: int
    m: int
    n: int
    k: int
    a_row: int
    b_row: int
    c_row: int
    accumulate: int
    depth: int
    span: int
    m_parts: int
    n_parts: int
    batch_parts: int


def _tiled(
    task: Int, packed: Pointer, a: Pointer, b: Pointer, c: Pointer, bias: Any, low: Real, p: _Tiled
) -> None:
    """c[i] = max(a[i % groups]·b[i] + bias, low) for a batch of row-major matrices.

    A block of b, `depth` rows by `span` vectors, is packed into panels once and then serves
    every row of a, which is read where it lies.
    """
    lanes, rows = now.lanes, tile_rows()
    row_tiles, (first, last), batches = task_ranges(
        task,
        (p.m_parts, ceil_div(p.m, rows)),
        (p.n_parts, ceil_div(p.n, lanes)),
        (p.batch_parts, p.batch),
    )

    def block(i: Int, start: Int, stop: Int, k0: Int) -> None:
        depth, group = minimum(p.k - k0, p.depth), i % p.groups * p.m
        source = b + (i * p.k + k0) * p.b_row
        for k8 in loop(0, depth, 8):
            for vector, width in panels(start, stop):
                panel = packed + (vector - start) * depth * lanes
                for known in each_width(width):
                    for k in loop(k8, minimum(k8 + 8, depth)):
                        for v in range(known):
                            column = (vector + v) * lanes
                            used = p.n - column if v == known - 1 else None
                            value = source.load(k * p.b_row + column, used)
                            panel.store((k * known + v) * lanes, value)
        for row in loop(row_tiles[0] * rows, row_tiles[1] * rows, rows):
            numbers = [group + minimum(row + r, p.m - 1) for r in range(rows)]
            left = [a + number * p.a_row + k0 for number in numbers]
            for vector, width in panels(start, stop):
                panel = packed + (vector - start) * depth * lanes
                out = c + (i * p.m + row) * p.c_row + vector * lanes
                # The first few rows of tiles fetch the next block of b as they go.
                ahead = minimum(row // rows - row_tiles[0], width - 1) + vector
                coming = source + depth * p.b_row + ahead * lanes
                for known in each_width(width):
                    tile = multiply(left, known, terms(panel, known, depth, coming))
                    finish(tile, out, row, numbers, p.n - vector * lanes, k0, k0 + depth)

    def terms(panel: Pointer, width: int, depth: Int, coming: Pointer) -> Iterator[Any]:
        for k in loop(depth):
            coming.prefetch(k * p.b_row)
            yield k, panel + k * width * lanes

    def finish(
        tile: Any, out: Pointer, row: Int, numbers: Any, room: Int, k0: Int, k1: Int
    ) -> None:
        floor = Variable(splat(-inf))
        with when(k1 == p.k):
            floor.set(splat(low))
        for fresh in either((k0 == 0) & (p.accumulate == 0)):
            for r, values in enumerate(tile):
                with when(row + r < p.m):
                    for v, value in enumerate(values):
                        at = r * p.c_row + v * lanes
                        used = room - v * lanes if v == len(values) - 1 else None
                        if not fresh:
                            value += out.load(at, used)
                        elif bias is not None:
                            value += bias[numbers[r]]
                        out.store(at, maximum(value, floor.get()), used)

    for i in loop(*batches):
        for start in loop(first, last, p.span):
            for k0 in loop(0, p.k, p.depth):
                block(i, start, minimum(start + p.span, last), k0)


def tiled(
    dtype: np.dtype,
    sizes: tuple[int, int, int],
    row_strides: tuple[int, int, int],
    accumulate: bool = False,
    batch: int = 1,
    groups: int = 1,
) -> Launch:
    """Plan a product of (m, n, k). Call the result with (a, b, c, bias, lowest value)."""
    (m, n, k), lanes = sizes, lanes_of(dtype)
    # With few rows, the time goes in reading b, which is fastest along long stretches of its rows.
    deepest = max(_BLOCK // n // (1 + (n > 64)), 256 if m > 64 else 64)
    depth = ceil_div(k, ceil_div(k, deepest))
    span = max(_BLOCK // (depth * lanes * WIDTH), 1) * WIDTH

    def cycles(row_tiles: int, columns: int, images: int) -> float:
        return images * k * (row_tiles * lanes / 4 * (columns + 0.5) + 6 * columns)

    moved = (batch > 1) * batch * (m + k) * n / lanes
    parts = divide((ceil_div(m, lanes // 2), ceil_div(n, lanes), batch), cycles, moved)
    plan = _Tiled(batch, groups, m, n, k, *row_strides, accumulate, depth, span, *parts)
    return Launch(_tiled, dtype, prod(parts), plan, scratch=depth * span * lanes)


class _Dots(NamedTuple):
    m: int
    n: int
    k: int
    a_row: int
    b_row: int
    c_along_a: int
    c_along_b: int
    accumulate: int
    depth: int
    span: int
    n_parts: int
    k_parts: int


def _dots(
    task: Int, _: Pointer, a: Pointer, b: Pointer, c: Pointer, p: _Dots, *, tile: tuple[int, int]
) -> None:
    """c[i, j] = a[i]·b[j], vectorised along the rows, so that nothing is packed.

    b, the larger, streams through once while `span` rows of a stay in cache. If the
    rows are cut into parts, each has a result of its own.
    """
    height, width = tile
    axes = (p.n_parts, ceil_div(p.n, width)), (p.k_parts, ceil_div(p.k, now.lanes))
    (first, last), along = task_ranges(task, *axes)
    start, stop = along[0] * now.lanes, minimum(along[1] * now.lanes, p.k)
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


_copies = [Workspace() for _ in range(3)]


def _plan_dots(dtype: np.dtype, sizes: tuple[int, int, int], strides: Any, accumulate: bool) -> Any:
    """For (m, n, k) with m ≤ n. The strides are of a's rows, b's columns, and c's two axes."""
    (m, n, k), lanes = sizes, lanes_of(dtype)
    tile = (1, 8) if m < 3 else (4, 6) if lanes * dtype.itemsize == 64 else (4, 3)
    threads = threads_for((m + 4) * n * k / lanes / 2)
    # When the result is small, each thread takes a part of every row, and so needs only that
    # part of each factor in its cache.
    k_parts = threads if k >= 512 * threads and 8 * n * threads <= k else 1
    length = ceil_div(k, k_parts * lanes) * lanes
    depth = length if m < 3 else round_up(ceil_div(length, ceil_div(length, 1024)), lanes)
    blocks = depth, round_up(max(_BLOCK // depth, 1), tile[0])
    if k_parts == 1:
        parts = min(threads, ceil_div(n, tile[1]))
        plan = _Dots._make((*sizes, *strides, accumulate, *blocks, parts, 1))
        return Launch(_dots, dtype, parts, plan, tile=tile)
    along_rows = strides[3] == 1
    layout = (n, 1) if along_rows else (1, m)
    plan = _Dots._make((*sizes, *strides[:2], *layout, False, *blocks, 1, k_parts))
    launch = Launch(_dots, dtype, k_parts, plan, tile=tile)

    def in_parts(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
        c = c if along_rows else c.T
        results = _copies[2].array((k_parts, *c.shape), dtype)
        launch(a, b, results)
        if not accumulate:
            c.fill(0)
        elementwise.apply(identity, results, sums=c)

    return in_parts


class _Rows(NamedTuple):
    m: int
    n: int
    k: int
    a_row: int
    a_column: int
    b_row: int
    c_row: int
    accumulate: int
    parts: int


def _add_rows(task: Int, kept: Pointer, a: Pointer, b: Pointer, c: Pointer, p: _Rows) -> None:
    """Row i of c sums rows of b, four at a time, skipping those whose factor in a is 0.

    This wins for a single row, for products too small to repay packing, and for
    the mostly zero gradients that hinges leave.
    """
    first, last = share(task, p.parts, ceil_div(p.n, now.lanes))
    stop, numbers = minimum(last * now.lanes, p.n), Pointer(kept.raw, I64)
    for i in loop(p.m):
        factors, found = a + i * p.a_row, Variable(task * 0)
        for k in loop(p.k):
            numbers[found.get()] = k
            found.set(found.get() + (factors[k * p.a_column] != 0))
        for start in loop(first * now.lanes, stop, 4096):
            count, out = minimum(stop - start, 4096), c + i * p.c_row + start
            with when(p.accumulate == 0):
                out.fill(count)
            for at in loop(0, found.get(), 4):
                picks = [numbers[minimum(at + r, found.get() - 1)] for r in range(4)]
                scales = [
                    factors[k * p.a_column] * (at + r < found.get()) for r, k in enumerate(picks)
                ]
                for j, used in vectors(count):
                    total = out.load(j, used)
                    for k, scale in zip(picks, scales, strict=True):
                        total = fma(scale, b.load(k * p.b_row + start + j, used), total)
                    out.store(j, total, used)


def _row_major(matrix: np.ndarray, side: int) -> np.ndarray:
    copy = _copies[side].array(matrix.shape, matrix.dtype)
    elementwise.apply(identity, matrix, out=copy)
    return copy


def _transposed(a: np.ndarray, b: np.ndarray, c: np.ndarray, accumulate: bool) -> None:
    """cᵀ = bᵀ·aᵀ, which reads a large b where it lies and turns only the small arrays."""
    direct = c.strides[0] == c.itemsize
    result = c.T if direct else _copies[2].array(c.T.shape, c.dtype)
    if accumulate and not direct:
        elementwise.apply(identity, c.T, out=result)
    matmul(b.T, _row_major(a.T, 1), result, accumulate)
    if not direct:
        elementwise.apply(identity, result, out=c.T)


@planned
def _plan(sizes: tuple[int, int, int], strides: Any, dtype: np.dtype, accumulate: bool) -> Any:
    m, n, k = sizes
    a_row, a_column, b_row, b_column, c_row, c_column = (s // dtype.itemsize for s in strides)
    if 0 in sizes:
        return lambda a, b, c: accumulate or c.fill(0)
    a_by_rows, b_by_rows = a_column == 1 or k == 1, b_column == 1 or n == 1
    if (b_row == 1 or n == 1) and k >= 48:
        if b_row != 1:
            return lambda a, b, c: matmul(a, _row_major(b.T, 1).T, c, accumulate)
        if not a_by_rows:
            return lambda a, b, c: matmul(_row_major(a, 0), b, c, accumulate)
        if m > n:
            swapped = _plan(
                (n, m, k), tuple(strides[i] for i in (3, 2, 1, 0, 5, 4)), dtype, accumulate
            )
            return lambda a, b, c: swapped(b.T, a.T, c.T)
        filled = m / round_up(m, lanes_of(dtype))
        if m < 24 or filled < 0.75 or m * n * k < 2**22:
            return _plan_dots(dtype, sizes, (a_row, b_column, c_row, c_column), accumulate)
    if b_row == 1 and not b_by_rows and m < n:
        return partial(_transposed, accumulate=accumulate)
    if c_column != 1 and n > 1:
        return lambda a, b, c: matmul(b.T, a.T, c.T, accumulate)
    if not b_by_rows:
        return lambda a, b, c: matmul(a, _row_major(b, 1), c, accumulate)

    parts = min(threads_for(m * n * k / 32), ceil_div(n, 256))
    rows = _Rows(m, n, k, a_row, a_column, b_row, c_row, accumulate, parts)
    sparse = Launch(_add_rows, dtype, parts, rows, scratch=2 * k + 2)
    if m == 1 or (m * n * k <= 2**18 and n >= 64):
        return sparse
    dense = tiled(dtype, sizes, (a_row if a_by_rows else k, b_row, c_row), accumulate)

    worth_counting = n >= 512 and m <= 256 and m * n * k >= 2**20

    def product(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
        # A row added costs about as much as six multiplied, and packing it about two added.
        if worth_counting and np.count_nonzero(a != 0) < k * (m / 6 + 2):
            sparse(a, b, c)
        else:
            dense(a if a_by_rows else _row_major(a, 0), b, c, None, -inf)

    return product


def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray, accumulate: bool = False) -> None:
    (m, k), (inner, n) = a.shape, b.shape
    if inner != k or out.shape != (m, n) or not a.dtype == b.dtype == out.dtype:
        raise TypeError(f"cannot multiply {a.shape} by {b.shape} into {out.shape}")
    strides = a.strides + b.strides + out.strides
    tape.run(_plan((m, n, k), strides, out.dtype, accumulate), a, b, out)
