"""The product as sums of rows of its right factor, for a left factor that is mostly zero."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from math import inf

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
    magnitude,
    repeat_while,
    splat,
    vectors,
    when,
)
from minicaffe.ops.formula import add, maximum, minimum, where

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


def _note_largest(largest: Variable, rows: list[Pointer], count: Value) -> None:
    for j, used in vectors(count):
        largest.set(reduce(maximum, [magnitude(row.load(j, used)) for row in rows], largest.get()))


def _in_groups(numbers: Pointer, count: Value) -> Iterator[tuple[list[Value], Value]]:
    """A few numbers at a time, and how many are left. The last is repeated to fill its group."""
    for at in loop(0, count, _TOGETHER):
        yield [numbers[minimum(at + r, count - 1)] for r in range(_TOGETHER)], count - at


def _add_rows(
    task: Value, scratch: Pointer, a: Pointer, b: Pointer, c: Pointer, p: _Rows[Value]
) -> None:
    """Row i of c sums rows of b, a few at a time, skipping those whose factor in a is 0.

    This wins for a single row, for products too small to repay packing, and for the mostly zero
    gradients that hinges leave. But 0 times a NaN or an infinity is NaN. Such a number shows
    either in c or in a row of b that was never added, and then a second round adds what the
    first skipped.
    """
    first, last = share(task, p.parts, ceil_div(p.n, context.lanes))
    left, right = first * context.lanes, minimum(last * context.lanes, p.n)
    numbers = scratch.to(I64)
    was_added = numbers + p.k + 1
    for k in loop(p.k):
        was_added[k] = 0
    adds_zeros = Variable(task < 0)

    def listed(is_wanted: Callable[[Value], Value]) -> Value:
        """Put the numbers of some rows of b in `numbers`, and return their count."""
        count = Variable(task * 0)
        for k in loop(p.k):
            numbers[count.get()] = k
            count.set(count.get() + is_wanted(k))
        return count.get()

    def is_due(factors: Pointer, k: Value) -> Value:
        return (factors[k * p.a_column] == 0) == adds_zeros.get()

    def one_round() -> Value:
        largest = Variable(magnitude(splat(0)))
        for i in loop(p.m):
            factors = a + i * p.a_row
            found = listed(partial(is_due, factors))
            for start in loop(left, right, _RUN):
                count, out = minimum(right - start, _RUN), c + i * p.c_row + start
                with when((p.accumulate == 0) & ~adds_zeros.get()):
                    out.fill(count)
                for picks, remaining in _in_groups(numbers, found):
                    scales = [factors[k * p.a_column] for k in picks]
                    for k in picks:
                        was_added[k] = 1
                    for j, used in vectors(count):
                        total = out.load(j, used)
                        for r, (k, scale) in enumerate(zip(picks, scales, strict=True)):
                            more = fma(scale, b.load(k * p.b_row + start + j, used), total)
                            total = where(remaining > r, more, total) if r else more
                        out.store(j, total, used)
                _note_largest(largest, [out], count)
        unseen = listed(lambda k: was_added[k] == 0)
        for picks, _ in _in_groups(numbers, unseen):
            _note_largest(largest, [b + k * p.b_row + left for k in picks], right - left)
        is_finite = fold(largest.get(), maximum) < fold(magnitude(splat(inf)), maximum)
        adds_zeros.set(~adds_zeros.get() & ~is_finite)
        return adds_zeros.get()

    repeat_while(one_round)


def plan_rows(
    dtype: DType, sizes: Shape, strides: tuple[int, int, int, int], accumulate: bool
) -> Kernel:
    """For (m, n, k). The strides are of a's two axes, b's rows and c's rows."""
    m, n, k = sizes
    parts = min(threads_for(m * n * k / _PRODUCTS_A_CYCLE), ceil_div(n, _COLUMNS_A_THREAD))
    rows = _Rows(m, n, k, *strides, accumulate, parts)
    scratch = 2 * (2 * k + 1)  # words for row numbers and marks, each as large as two float32s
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
