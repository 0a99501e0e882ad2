"""The register tile inside every matrix product and convolution.

A tile is half a vector's worth of rows by up to three vectors of columns: 24 of 32 wide
registers, or 12 of 16. Its left factors are read one number at a time, from wherever they lie,
so an image need never be rearranged into a matrix. The right factors come as vectors from a
panel, which is packed so that they follow one another.
"""

from collections.abc import Callable, Iterator, Sequence

from minicaffe.ops.cpu.jit.partition import ceil_div, share
from minicaffe.ops.cpu.jit.simd import (
    Pointer,
    Value,
    Variable,
    Vector,
    context,
    fma,
    loop,
    splat,
    when,
)

WIDTH = 3  # vectors in a full panel
BLOCK = 96 * 1024  # elements that stay in a core's second-level cache


def tile_rows() -> int:
    return context.lanes // 2


def panels(start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
    """Cut a range of vectors into even panels: (first vector, width)."""
    count = ceil_div(stop - start, WIDTH)
    for panel in loop(count):
        first, last = share(panel, count, stop - start)
        yield start + first, last - first


def each_width(width: Value) -> Iterator[int]:
    """Compile the body once for each possible width."""
    for known in range(WIDTH, 0, -1):
        with when(width == known):
            yield known


class Tile:
    """Sums in registers. `product(a, b, c)` is a·b + c."""

    def __init__(
        self, rows: int, width: int, product: Callable[[Vector, Vector, Vector], Vector] = fma
    ) -> None:
        self._sums = [[Variable(splat(0)) for _ in range(width)] for _ in range(rows)]
        self._product = product

    def add(self, rows: Sequence[Pointer], offset: Value, panel: Pointer) -> None:
        """tile[r][v] += rows[r][offset]·panel[v]"""
        columns = [panel.load(v * context.lanes) for v in range(len(self._sums[0]))]
        for row, totals in zip(rows, self._sums, strict=True):
            factor = splat(row[offset])
            for column, total in zip(columns, totals, strict=True):
                total.set(self._product(factor, column, total.get()))

    def sums(self) -> list[list[Vector]]:
        return [[total.get() for total in totals] for totals in self._sums]


def multiply(
    rows: Sequence[Pointer], width: int, terms: Iterator[tuple[Value, Pointer]]
) -> list[list[Vector]]:
    """A tile's sums over the (offset, panel) pairs of a `loop`."""
    tile = Tile(len(rows), width)
    for offset, panel in terms:
        tile.add(rows, offset, panel)
    return tile.sums()


def store_tile(tile: list[list[Vector]], out: Pointer, add: bool = False) -> None:
    """Write a tile's rows one after another."""
    for i, value in enumerate(value for row in tile for value in row):
        (out.add if add else out.store)(i * context.lanes, value)
