"""Choosing a matrix product's kernel from the operands' layout and content."""

from functools import partial
from math import inf

from minicaffe.ops.array import DType, Shape
from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.partition import round_up
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.matmul.dot import Product, plan_dots
from minicaffe.ops.cpu.matmul.packed import tiled
from minicaffe.ops.cpu.matmul.sparse import plan_count, plan_rows
from minicaffe.ops.view import View

# These were measured on two cores with AVX-512.
_LEAST_DOT = 48  # a shorter dot product spends its time adding up lanes
_LEAST_TILE_ROWS = 24  # with fewer rows, or below the next two, turning b does not pay
_LEAST_TILE_FILL = 0.75
_LEAST_TURNED = 2**22  # multiply-adds
_LEAST_PACKED = 2**18  # multiply-adds below which packing b does not pay, if its rows are long
_LONG_ROW = 64  # elements
# Counting a's zeros costs little only beside a large product with long rows.
_LEAST_COUNTED = 2**20  # multiply-adds
_LEAST_COUNTED_COLUMNS = 512
_MOST_COUNTED_ROWS = 256


def _row_major(code: Code, matrix: View) -> View:
    elementwise.copy(code, matrix, copy := code.temporary(matrix.shape))
    return copy


def _transposed(code: Code, a: View, b: View, c: View, accumulate: bool) -> None:
    """cᵀ = bᵀ·aᵀ, which reads a large b where it lies and turns only the small arrays."""
    direct = c.strides[0] == 1
    result = c.T if direct else code.temporary(c.T.shape)
    if accumulate and not direct:
        elementwise.copy(code, c.T, result)
    matmul(code, b.T, _row_major(code, a.T), result, accumulate)
    if not direct:
        elementwise.copy(code, result, c.T)


def _plan(dtype: DType, sizes: tuple[int, int, int], strides: Shape, accumulate: bool) -> Product:
    m, n, k = sizes
    a_row, a_column, b_row, b_column, c_row, c_column = strides
    if 0 in sizes:
        return lambda code, a, b, c: None if accumulate else elementwise.fill(code, c)
    a_by_rows, b_by_rows = a_column == 1 or k == 1, b_column == 1 or n == 1
    if (b_row == 1 or n == 1) and k >= _LEAST_DOT:
        if b_row != 1:
            return lambda code, a, b, c: matmul(code, a, _row_major(code, b.T).T, c, accumulate)
        if not a_by_rows:
            return lambda code, a, b, c: matmul(code, _row_major(code, a), b, c, accumulate)
        if m > n:
            swapped = _plan(dtype, (n, m, k), (*strides[3::-1], c_column, c_row), accumulate)
            return lambda code, a, b, c: swapped(code, b.T, a.T, c.T)
        filled = m / round_up(m, lanes_of(dtype))
        if m < _LEAST_TILE_ROWS or filled < _LEAST_TILE_FILL or m * n * k < _LEAST_TURNED:
            return plan_dots(dtype, sizes, (a_row, b_column, c_row, c_column), accumulate)
    if b_row == 1 and not b_by_rows and m < n:
        return partial(_transposed, accumulate=accumulate)
    if c_column != 1 and n > 1:
        return lambda code, a, b, c: matmul(code, b.T, a.T, c.T, accumulate)
    if not b_by_rows:
        return lambda code, a, b, c: matmul(code, a, _row_major(code, b), c, accumulate)

    by_rows = plan_rows(dtype, sizes, (a_row, a_column, b_row, c_row), accumulate)
    if m == 1 or (m * n * k <= _LEAST_PACKED and n >= _LONG_ROW):
        return by_rows
    tiles = tiled(dtype, sizes, (a_row if a_by_rows else k, b_row, c_row), accumulate)

    def dense(code: Code, a: View, b: View, c: View) -> None:
        tiles(code, a if a_by_rows else _row_major(code, a), b, c, None, -inf)

    is_wide = n >= _LEAST_COUNTED_COLUMNS and m <= _MOST_COUNTED_ROWS
    if not (is_wide and m * n * k >= _LEAST_COUNTED and 1 in (a_row, a_column)):
        return dense
    # A row added costs about as much as six multiplied, and packing it about two added.
    layout = (m, k, a_row) if a_column == 1 else (k, m, a_column)
    count = plan_count(dtype, *layout, most=int(k * (m / 6 + 2)))

    def either_way(code: Code, a: View, b: View, c: View) -> None:
        count(code, a, flags := code.flags(2))
        with code.only_if(flags[0]):
            by_rows(code, a, b, c)
        with code.only_if(flags[1]):
            dense(code, a, b, c)

    return either_way


def matmul(code: Code, a: View, b: View, out: View, accumulate: bool) -> None:
    (m, k), (inner, n) = a.shape, b.shape
    if inner != k or out.shape != (m, n):
        raise TypeError(f"cannot multiply {a.shape} by {b.shape} into {out.shape}")
    code.plan(_plan, (m, n, k), a.strides + b.strides + out.strides, accumulate)(code, a, b, out)
