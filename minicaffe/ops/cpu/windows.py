"""A sliding window over any number of axes, as tables of offsets into a padded plane."""

from functools import cached_property
from math import prod

import numpy as np

from minicaffe.ops.array import Shape, Window
from minicaffe.ops.cpu.jit.kernel import Table
from minicaffe.ops.cpu.jit.target import MOST_LANES


def offsets(counts: Shape, steps: Shape, starts: Shape, plane: Shape) -> Table:
    """The flat positions in `plane` of a regular grid, in row-major order."""
    flat: Table = np.zeros(1, np.int64)
    for count, step, start, size in zip(counts, steps, starts, plane, strict=True):
        flat = (flat[:, None] * size + np.arange(start, start + count * step, step)).ravel()
    return flat


def extended(table: Table, value: int | None = None) -> Table:
    """A table that can be read a vector's length past its end, where it repeats a value."""
    return np.concatenate([table, np.full(MOST_LANES, table[-1] if value is None else value)])


def table_bytes(x: Shape, y: Shape) -> int:
    """About what a plan's tables take: a few words for each pixel of its input and output."""
    return 8 * (prod(x[2:]) + 3 * prod(y[2:]))


class Geometry:
    """Output o reads the padded plane at origins[o] + taps[t]. Input i lies at inside[i]."""

    def __init__(self, size: Shape, result: Shape, window: Window) -> None:
        self.size, self.pad, zeros = size, window.pad, (0,) * len(size)
        self.padded = tuple(
            max(n + pad, (count - 1) * stride + (kernel - 1) * dilation + 1)
            for n, count, kernel, stride, pad, dilation in zip(size, result, *window, strict=True)
        )
        self.cells = prod(self.padded)
        self._result, self._stride = result, window.stride
        self.taps = offsets(window.kernel, window.dilation, zeros, self.padded)

    @cached_property
    def origins(self) -> Table:
        return offsets(self._result, self._stride, (0,) * len(self.size), self.padded)

    @cached_property
    def inside(self) -> Table:
        return offsets(self.size, (1,) * len(self.size), self.pad, self.padded)

    def row_starts(self) -> Table:
        """Where each row of the input, along its last axis, lies."""
        return offsets((*self.size[:-1], 1), (1,) * len(self.size), self.pad, self.padded)
