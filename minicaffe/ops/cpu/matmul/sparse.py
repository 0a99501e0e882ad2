"""The product as sums of rows of its right factor, for a left factor that is mostly zero."""

from dataclasses import dataclass

from minicaffe.ops.array import DType, Shape
from minicaffe.ops.cpu.jit.kernel import Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, share, threads_for
from minicaffe.ops.cpu.jit.simd import (
    I64,
    N,
    Pointer,
    Value,
    Variable,
    context,
    fma,
    fold,
    loop,
    splat,
    vectors,
    when,
)
from minicaffe.ops.formula import add, minimum, where

# These were tuned on two cores with AVX-512.
_TOGETHER = 4  # rows of b that are added for each load and store of c
_RUN = 4096  # elements of a row of c, which stay in the first-level cache while rows are added
_PRODUCTS_A_CYCLE = 32
_COLUMNS_A_THREAD = 256  # Each thread scans all of a, which fewer columns would not repay.


@dataclass
class _Rows(Words[N]):
    m: N
    n: N
    k: N
    a_row: N
    a_column: N
    b_row: N
    c_row: N
    accumulate: N
    parts: N


def _add_rows(
    task: Value, kept: Pointer, a: Pointer, b: Pointer, c: Pointer, p: _Rows[Value]
) -> None:
    """Row i of c sums rows of b, a few at a time, skipping those whose factor in a is 0.

    This wins for a single row, for products too small to repay packing, and for
    the mostly zero gradients that hinges leave.
    """
    first, last = share(task, p.parts, ceil_div(p.n, context.lanes))
    stop, numbers = minimum(last * context.lanes, p.n), Pointer(kept.raw, I64)
    for i in loop(p.m):
        factors, found = a + i * p.a_row, Variable(task * 0)
        for k in loop(p.k):
            numbers[found.get()] = k
            found.set(found.get() + (factors[k * p.a_column] != 0))
        for start in loop(first * context.lanes, stop, _RUN):
            count, out = minimum(stop - start, _RUN), c + i * p.c_row + start
            with when(p.accumulate == 0):
                out.fill(count)
            for at in loop(0, found.get(), _TOGETHER):
                picks = [numbers[minimum(at + r, found.get() - 1)] for r in range(_TOGETHER)]
                scales = [
                    factors[k * p.a_column] * (at + r < found.get()) for r, k in enumerate(picks)
                ]
                for j, used in vectors(count):
                    total = out.load(j, used)
                    for k, scale in zip(picks, scales, strict=True):
                        total = fma(scale, b.load(k * p.b_row + start + j, used), total)
                    out.store(j, total, used)


def plan_rows(
    dtype: DType, sizes: Shape, strides: tuple[int, int, int, int], accumulate: bool
) -> Kernel:
    """For (m, n, k). The strides are of a's two axes, b's rows and c's rows."""
    m, n, k = sizes
    parts = min(threads_for(m * n * k / _PRODUCTS_A_CYCLE), ceil_div(n, _COLUMNS_A_THREAD))
    rows = _Rows(m, n, k, *strides, accumulate, parts)
    scratch = 2 * (k + 1)  # room for k + 1 row numbers, each as large as two float32s
    return Kernel(_add_rows, dtype, parts, rows, scratch=scratch)


@dataclass
class _Count(Words[N]):
    rows: N
    length: N
    step: N
    most: N


def _is_sparse(task: Value, _: Pointer, a: Pointer, flags: Pointer, p: _Count[Value]) -> None:
    found = Variable(splat(0))
    for row in loop(p.rows):
        for i, used in vectors(p.length):
            found.set(found.get() + where(a.load(row * p.step + i, used) != 0, 1.0, 0.0))
    is_sparse = fold(found.get(), add) < p.most
    flags[0], flags[1] = is_sparse, ~is_sparse


def plan_count(dtype: DType, rows: int, length: int, step: int, most: int) -> Kernel:
    """Sets two flags: that fewer than `most` numbers in some rows are not 0, and the opposite."""
    return Kernel(_is_sparse, dtype, 1, _Count(rows, length, step, most))
