"""Pooling over two or three spatial axes, by operations that know only two.

Three axes take two stages: each frame is pooled, and then the frames are. The first maximum of the
frames' first maxima is the window's first in row-major order, so ties fall as they would at once.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np

from minicaffe.blob import Blob
from minicaffe.layers.base import Layer
from minicaffe.layers.vision.window import check_indexable
from minicaffe.ops import Array, Ops, Shape, Window


def planes(array: Array) -> Array:
    """An N×C×… array as `gather` and `scatter` take it."""
    return array.reshape(prod(array.shape[:2]), prod(array.shape[2:]), 1)


class _Stage(NamedTuple):
    x: Shape
    y: Shape
    window: Window


def _stages(x: Shape, y: Shape, window: Window) -> list[_Stage]:
    if len(x) == 4:
        return [_Stage(x, y, window)]
    frames, pixels = (x[0], x[1] * x[2]), prod(y[3:])
    first = _Stage((*frames, *x[3:]), (*frames, *y[3:]), Window(*(each[1:] for each in window)))
    (kernel, *_), (stride, *_), (pad, *_), _ = window
    if kernel == stride == 1:
        return [first]
    in_time = Window((kernel, 1), (stride, 1), (pad, 0), (1, 1))
    return [first, _Stage((*x[:3], pixels), (*y[:3], pixels), in_time)]


class Stages:
    """A layer's pooling from one shape to another, and its working space."""

    def __init__(self, layer: Layer) -> None:
        self._between, self._first_index = layer.scratch_blob(), layer.scratch_blob()

    def reshape(self, x: Shape, y: Shape, window: Window) -> None:
        self._stages = _stages(x, y, window)
        if len(self._stages) > 1:
            self._between.reshape(*self._stages[0].y)
            self._first_index.reshape(*self._stages[0].y)

    def weigh(self, ops: Ops, rule: Callable[[Shape, Shape, Window], np.ndarray]) -> None:
        """After `reshape`, set what `add` multiplies sums by: `rule(size, result, window)`."""
        self._weights = [ops.asarray(rule(x[2:], y[2:], window)) for x, y, window in self._stages]

    def _ends(self, x: Array, y: Array) -> list[tuple[Array, Array]]:
        """Each stage's input and output."""
        chain = [x, y] if len(self._stages) == 1 else [x, self._between.value, y]
        return [
            (chain[i].reshape(stage.x), chain[i + 1].reshape(stage.y))
            for i, stage in enumerate(self._stages)
        ]

    def _index(self, i: int, last: Blob) -> Array:
        stage = self._stages[i]
        check_indexable(stage.x[2:])
        return (last if i == len(self._stages) - 1 else self._first_index).value.reshape(stage.y)

    def maximum(self, ops: Ops, x: Array, y: Array, index: Blob | None) -> None:
        """`index` receives the positions of the last stage."""
        for i, ends in enumerate(self._ends(x, y)):
            positions = None if index is None else self._index(i, index)
            ops.max_pool(*ends, positions, self._stages[i].window)

    def maximum_grad(self, ops: Ops, dy: Array, index: Blob, dx: Array) -> None:
        for i, (below, above) in reversed(list(enumerate(self._ends(dx, dy)))):
            route(ops, above, self._index(i, index), below)

    def add(self, ops: Ops, x: Array, y: Array) -> None:
        for i, (below, above) in enumerate(self._ends(x, y)):
            ops.sum_pool(below, self._weights[i], above, self._stages[i].window)

    def add_grad(self, ops: Ops, dy: Array, dx: Array) -> None:
        for i, (below, above) in reversed(list(enumerate(self._ends(dx, dy)))):
            ops.sum_pool_grad(above, self._weights[i], below, self._stages[i].window)


def route(ops: Ops, dy: Array, index: Array, dx: Array) -> None:
    """Overwrite `dx` with each `dy` at its position within its plane."""
    ops.fill(dx)
    ops.scatter(planes(dy), planes(index)[..., 0], planes(dx))
