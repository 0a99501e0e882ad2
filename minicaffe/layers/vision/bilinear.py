"""Bilinear samples of N×C×H×W maps at any points. A neighbour outside the map counts as 0."""

from collections.abc import Iterator
from itertools import product
from math import prod

import numpy as np

from minicaffe.layers.base import Layer
from minicaffe.layers.graph import Graph
from minicaffe.layers.vision.window import check_indexable
from minicaffe.ops import Array, Ops, Shape
from minicaffe.ops.array import permuted
from minicaffe.ops.formula import Term, Terms, floor, multiply, where

OUTSIDE = -2.0
"""A coordinate that has no neighbour in the map, so that its sample is 0."""
_NEIGHBOURS = list(product((0.0, 1.0), repeat=2))
_CHANNELS_LAST = [0, 2, 3, 1]


def cell_of(x: Term, back: Term) -> Term:
    """The pixel that starts a coordinate's cell. With `back`, a whole coordinate ends its cell."""
    return where(back > 0, -floor(-x) - 1, floor(x))


def _neighbour(
    x: Term, y: Term, image: Term, down: Term, right: Term, back: Term, height: Term, width: Term
) -> Terms:
    """Its index among the pixels or −1, its weight, and that weight's slopes in x and y."""
    column, row = cell_of(x, back) + right, cell_of(y, back) + down
    across, along = 1 - abs(x - column), 1 - abs(y - row)
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    index = where(inside, (image * height + row) * width + column, -1)
    return index, across * along, (2 * right - 1) * along, (2 * down - 1) * across


def _plus_product(total: Term, a: Term, b: Term) -> Term:
    return total + a * b


def _slope_terms(pixel: Term, dy: Term, x_slope: Term, y_slope: Term) -> Terms:
    return pixel * dy * x_slope, pixel * dy * y_slope


class Sampler:
    """A layer's working space for samples (R, C, P, Q). It puts channels last, so that a pixel
    is one run of memory.

    Attributes:
        x, y: the points (R, P, Q), which the layer fills with finite numbers before each call.
        image: (R, 1, 1), the map that each grid of points reads, if the maps are `shared`.
    """

    def __init__(self, layer: Layer) -> None:
        self.x, self.y, self.image = (layer.scratch_blob() for _ in range(3))
        self._terms = [layer.scratch_blob() for _ in range(4)]
        self._pixels, self._picked, self._samples = (layer.scratch_blob() for _ in range(3))

    def reshape(self, maps: Shape, samples: Shape, shared: bool = False) -> None:
        """Unless the maps are `shared`, grid r reads map r."""
        images, channels, *size = maps
        points = (samples[0], *samples[2:])
        pixels = (images, *size) if shared else tuple(size)
        check_indexable(pixels)
        for blob in (self.x, self.y, *self._terms):
            blob.reshape(*points)
        self.image.reshape(points[0], 1, 1)
        self._pixels.reshape(images, *size, channels)
        for blob in (self._picked, self._samples):
            blob.reshape(*points, channels)
        self._shared, self._size, rows = shared, size, 1 if shared else images
        self._table = (rows, prod(pixels), channels)
        self._picks = (rows, prod(points if shared else points[1:]), channels)

    def _neighbours(self, ops: Ops, back: bool = False) -> Iterator[tuple[Array, ...]]:
        """For each of the four: its index, then its weight and slopes as (R, P, Q, 1)."""
        points = (self.x.value, self.y.value, self.image.value if self._shared else 0.0)
        terms = tuple(blob.value for blob in self._terms)
        for step in _NEIGHBOURS:
            sizes = map(float, self._size)
            ops.map(_neighbour, *points, *step, float(back), *sizes, out=terms)
            yield terms[0].reshape(self._picks[:2]), *(term[..., None] for term in terms[1:])

    def _pick(self, ops: Ops, index: Array) -> Array:
        picked = self._picked.value
        table = self._pixels.value.reshape(self._table)
        ops.gather(table, index, picked.reshape(self._picks))
        return picked

    def sample(self, ops: Ops, maps: Array, out: Array) -> None:
        total = self._samples.value
        ops.copy(permuted(maps, _CHANNELS_LAST), self._pixels.value)
        ops.fill(total)
        for index, weight, _, _ in self._neighbours(ops):
            ops.map(_plus_product, total, self._pick(ops, index), weight, out=total)
        ops.copy(total, permuted(out, _CHANNELS_LAST))

    def spread(self, ops: Ops, dy: Array, maps_grad: Array) -> None:
        """Overwrite the maps' gradient."""
        shares, total = self._picked.value, self._pixels.value
        ops.copy(permuted(dy, _CHANNELS_LAST), self._samples.value)
        ops.fill(total)
        for index, weight, _, _ in self._neighbours(ops):
            ops.map(multiply, self._samples.value, weight, out=shares)
            ops.scatter(shares.reshape(self._picks), index, total.reshape(self._table))
        ops.copy(total, permuted(maps_grad, _CHANNELS_LAST))

    def slopes(self, ops: Ops, maps: Array, dy: Array, back: bool) -> None:
        """Overwrite the gradients of `x` and `y`, taking each slope within the point's cell."""
        totals = (self.x.grad[..., None], self.y.grad[..., None])
        ops.copy(permuted(maps, _CHANNELS_LAST), self._pixels.value)
        ops.copy(permuted(dy, _CHANNELS_LAST), self._samples.value)
        for total in totals:
            ops.fill(total)
        for index, _, *slopes in self._neighbours(ops, back):
            ops.map(_slope_terms, self._pick(ops, index), self._samples.value, *slopes, sums=totals)


def _onnx_neighbour(x: Term, y: Term, zero: Term, down: Term, right: Term, *size: Term) -> Terms:
    return _neighbour(x, y, zero, down, right, zero, *size)[:2]


def onnx_sample(graph: Graph, maps: str, image: str, x: str, y: str) -> str:
    """The samples (R, C, P, Q). `image` is int64 (R, 1, 1), and the points broadcast to (R, P, Q).

    GridSample would round the coordinates, and cannot choose among the maps.
    """
    size = [graph.cast(graph.shape(maps, axis, axis + 1)) for axis in (2, 3)]
    pixels = graph.node("Transpose", graph.reshape(maps, 0, 0, -1), perm=[0, 2, 1])
    pixels = graph.node("Pad", pixels, [0, 1, 0, 0, 0, 0])  # a pixel of zeros for index −1
    first = graph.node("Add", graph.node("Mul", image, graph.shape(pixels, 1, 2)), 1)
    table, terms = graph.node("Flatten", pixels, axis=2), []
    for step in _NEIGHBOURS:
        index, weight = graph.multi_formula(_onnx_neighbour, x, y, 0.0, *step, *size)
        picked = graph.node("Gather", table, graph.node("Add", graph.cast(index, np.int64), first))
        terms.append(graph.node("Mul", picked, graph.node("Unsqueeze", weight, [3])))
    return graph.node("Transpose", graph.node("Sum", *terms), perm=[0, 3, 1, 2])
