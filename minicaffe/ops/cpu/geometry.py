"""A sliding window over any number of axes, as tables of offsets into a padded plane."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from minicaffe.ops.base import Shape, Window


def offsets(counts: Shape, steps: Shape, starts: Shape, plane: Shape) -> np.ndarray:
    """The flat positions in `plane` of a regular grid, in row-major order."""
    flat = np.zeros(1, np.int64)
    for count, step, start, size in zip(counts, steps, starts, plane, strict=True):
        flat = (flat[:, None] * size + np.arange(start, start + count * step, step)).ravel()
    return flat


def extended(table: np.ndarray, value: int | None = None) -> np.ndarray:
    """A table that can be read a vector's length past its end, where it repeats a value."""
    return np.concatenate([table, np.full(16, table[-1] if value is None else value)])


class Geometry(NamedTuple):
    """Output o reads the padded plane at origins[o] + taps[t]. Input i lies at inside[i]."""

    padded: Shape
    origins: np.ndarray
    taps: np.ndarray
    inside: np.ndarray

    @property
    def cells(self) -> int:
        return prod(self.padded)


@lru_cache(maxsize=16)
def geometry(size: Shape, result: Shape, window: Window) -> Geometry:
    axes = zip(size, result, *window, strict=True)
    padded = tuple(
        max(n + pad, (count - 1) * stride + (kernel - 1) * dilation + 1)
        for n, count, kernel, stride, pad, dilation in axes
    )
    zeros, ones = (0,) * len(size), (1,) * len(size)
    return Geometry(
        padded,
        offsets(result, window.stride, zeros, padded),
        offsets(window.kernel, window.dilation, zeros, padded),
        offsets(size, ones, window.pad, padded),
    )
