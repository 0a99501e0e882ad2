"""Matrix products, by one of three kernels chosen from the operands' layout and content."""

from functools import partial
from math import inf
from typing import Any, NamedTuple

import numpy as np

from minicaffe.ops.cpu import elementwise, tape
from minicaffe.ops.cpu.arrays import Workspace
from minicaffe.ops.cpu.jit.compiler import Launch
from minicaffe.ops.cpu.jit.simd import (
    I64,
    Int,
    Pointer,
    Variable,
    fma,
    lanes_of,
    loop,
    now,
    share,
    vectors,
    when,
)
from minicaffe.ops.cpu.matmul.dot import plan_dots
from minicaffe.ops.cpu.matmul.packed import tiled
from minicaffe.ops.cpu.matmul.tile import (
    ceil_div,
    round_up,
)
from minicaffe.ops.cpu.team import planned, threads_for
from minicaffe.ops.formula import identity, minimum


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


_copies = [Workspace() for _ in range(3)]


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
            return plan_dots(dtype, sizes, (a_row, b_column, c_row, c_column), accumulate)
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
