"""The general matrix product: register tiles over packed panels of the right factor."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf, prod

from minicaffe.ops.array import DType
from minicaffe.ops.cpu.jit.kernel import Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, divide, task_ranges
from minicaffe.ops.cpu.jit.simd import (
    N,
    Pointer,
    Real,
    Value,
    Variable,
    Vector,
    context,
    either,
    loop,
    splat,
    when,
)
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.matmul.tile import BLOCK, WIDTH, each_width, multiply, panels, tile_rows
from minicaffe.ops.formula import maximum, minimum

# These were tuned on two cores with AVX-512.
_PACKED_TOGETHER = 8  # rows of b, copied from end to end before the next ones are begun
_NARROW = 64  # columns up to which a block may fill the cache; with more, it aims at half
# With few rows, the time goes in reading b, which is fastest along long stretches of its rows.
# So a block may then be shallower, which makes it wider.
_FEW_ROWS = 64
_LEAST_DEPTH = 256
_LEAST_DEPTH_WITH_FEW_ROWS = 64


@dataclass
class _Tiled(Words[N]):
    batch: N
    groups: N
    m: N
    n: N
    k: N
    a_row: N
    b_row: N
    c_row: N
    accumulate: N
    depth: N
    span: N
    m_parts: N
    n_parts: N
    batch_parts: N


def _tiled(
    task: Value,
    packed: Pointer,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    bias: Pointer | None,
    low: Real,
    p: _Tiled[Value],
) -> None:
    """c[i] = max(a[i % groups]·b[i] + bias, low) for a batch of row-major matrices.

    A block of b, `depth` rows by `span` vectors, is packed into panels once and then serves
    every row of a, which is read where it lies.
    """
    lanes, rows = context.lanes, tile_rows()
    row_tiles, (first, last), batches = task_ranges(
        task,
        (p.m_parts, ceil_div(p.m, rows)),
        (p.n_parts, ceil_div(p.n, lanes)),
        (p.batch_parts, p.batch),
    )

    def block(i: Value, start: Value, stop: Value, k0: Value) -> None:
        depth, group = minimum(p.k - k0, p.depth), i % p.groups * p.m
        source = b + (i * p.k + k0) * p.b_row
        for top in loop(0, depth, _PACKED_TOGETHER):
            for vector, width in panels(start, stop):
                panel = packed + (vector - start) * depth * lanes
                for known in each_width(width):
                    for k in loop(top, minimum(top + _PACKED_TOGETHER, depth)):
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

    def terms(
        panel: Pointer, width: int, depth: Value, coming: Pointer
    ) -> Iterator[tuple[Value, Pointer]]:
        for k in loop(depth):
            coming.prefetch(k * p.b_row)
            yield k, panel + k * width * lanes

    def finish(
        tile: list[list[Vector]],
        out: Pointer,
        row: Value,
        numbers: list[Value],
        room: Value,
        k0: Value,
        k1: Value,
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
    dtype: DType,
    sizes: tuple[int, int, int],
    row_strides: tuple[int, int, int],
    accumulate: bool = False,
    batch: int = 1,
    groups: int = 1,
) -> Kernel:
    """Plan a product of (m, n, k). Call the result with (a, b, c, bias, lowest value)."""
    (m, n, k), lanes = sizes, lanes_of(dtype)
    room = BLOCK if n <= _NARROW else BLOCK // 2
    deepest = max(room // n, _LEAST_DEPTH if m > _FEW_ROWS else _LEAST_DEPTH_WITH_FEW_ROWS)
    depth = ceil_div(k, ceil_div(k, deepest))
    span = max(BLOCK // (depth * lanes * WIDTH), 1) * WIDTH

    def cycles(row_tiles: int, columns: int, images: int) -> float:
        """A tile has lanes / 2 rows, and two vector products take a cycle. Reading a costs as much
        as half a vector of columns more, and packing a vector of b takes six cycles."""
        return images * k * (row_tiles * lanes / 4 * (columns + 0.5) + 6 * columns)

    moved = batch * (m + k) * n / lanes if batch > 1 else 0
    parts = divide((ceil_div(m, lanes // 2), ceil_div(n, lanes), batch), cycles, moved)
    plan = _Tiled(batch, groups, m, n, k, *row_strides, accumulate, depth, span, *parts)
    return Kernel(_tiled, dtype, prod(parts), plan, scratch=depth * span * lanes)
