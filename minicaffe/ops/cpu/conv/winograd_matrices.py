"""The small matrices of Winograd's convolution, and applying one to a square of vectors."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from minicaffe.ops.cpu.jit.simd import Int, Pointer, Value, Vector, context, fma, local_array, loop

Matrix = NDArray[np.float64]

TILE = 4  # outputs along each side
KERNELS = (3, 5)
# For each side of a tile of inputs, the interpolation points besides infinity. They are chosen for
# the least rounding error, which is then about 1e-6 for a side of 6 and 4e-6 for one of 8.
_POINTS = {4: (0, 1, -1), 6: (0, 2 / 3, -2 / 3, 1.5, -1.5), 8: (0, 1, -1, 2, -2, 0.5, -0.5)}


@cache
def matrices(kernel: int, tile: int = TILE) -> tuple[Matrix, Matrix, Matrix]:
    """A, G and Bᵀ: a tile of outputs is Aᵀ[(G·w·Gᵀ) ∘ (Bᵀ·x·B)]A."""
    points = np.array(_POINTS[kernel + tile - 1], float)
    others = [np.delete(points, i) for i in range(len(points))]
    a, g = (np.vstack([np.vander(points, n, True), np.eye(n)[-1]]) for n in (tile, kernel))
    g[:-1] /= [[prod(point - rest)] for point, rest in zip(points, others, strict=True)]
    bt = np.vstack([[*np.poly(rest)[::-1], 0] for rest in others] + [np.poly(points)[::-1]])
    return a, g, bt.round(12)


def _times(matrix: Matrix, values: Sequence[Vector]) -> Iterator[Vector]:
    for row in matrix.tolist():
        terms = [(factor, value) for factor, value in zip(row, values, strict=True) if factor]
        (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
        total = total if factor == 1 else total * factor
        for factor, value in rest:
            total = fma(factor, value, total)
        yield total


def transformed(
    matrix: Matrix,
    load: Callable[[int, Value], Vector],
    note: Callable[[list[Vector]], None] = lambda column: None,
) -> Iterator[tuple[Value, int, Vector]]:
    """(row, column, value) for matrix·square·matrixᵀ. `note` sees each column that is loaded."""
    (rows, inner), lanes = matrix.shape, context.lanes
    half = local_array(rows * inner * lanes)
    for j in loop(inner):
        note(column := [load(k, j) for k in range(inner)])
        for r, value in enumerate(_times(matrix, column)):
            half.store((r * inner + j) * lanes, value)
    for i in loop(rows):
        row = [half.load((i * inner + k) * lanes) for k in range(inner)]
        for c, value in enumerate(_times(matrix, row)):
            yield i, c, value


def transform(
    matrix: Matrix,
    source: Pointer,
    source_steps: tuple[Int, Int],
    out: Pointer,
    out_steps: tuple[Int, Int],
    finish: Callable[[Vector], Vector] = lambda value: value,
) -> None:
    """The same between squares with the given steps between their rows and their columns."""
    squares = transformed(
        matrix, lambda k, j: source.load(k * source_steps[0] + j * source_steps[1])
    )
    for i, c, value in squares:
        out.store(i * out_steps[0] + c * out_steps[1], finish(value))
