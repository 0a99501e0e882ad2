"""Warp and FlowWarp, which resample a map along an optical flow."""

from math import nan

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.bilinear import OUTSIDE, Sampler, cell_of, onnx_sample
from minicaffe.ops.formula import Formula, Term, Terms, minimum, where
from minicaffe.schema import pb


# Each takes the field, the pixel's own place and the map's size, and gives the point to sample.
def _displaced(u: Term, v: Term, column: Term, row: Term, width: Term, height: Term) -> Terms:
    x, y = column + u, row + v
    inside = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    return where(inside, x, OUTSIDE), where(inside, y, OUTSIDE)


def _absolute(x: Term, y: Term, column: Term, row: Term, width: Term, height: Term) -> Terms:
    near = (x >= -1) & (x < width) & (y >= -1) & (y < height)
    return where(near, x, OUTSIDE), where(near, y, OUTSIDE)


def _clamped(u: Term, v: Term, column: Term, row: Term, width: Term, height: Term) -> Terms:
    x, y = column + u, row + v
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    x, y = minimum(x, width - 1), minimum(y, height - 1)
    return where(inside, x, OUTSIDE), where(inside, y, OUTSIDE)


def _plus_slope(
    total: Term, slope: Term, x: Term, back: Term, first: Term, last: Term, share: Term
) -> Term:
    cell = cell_of(x, back)
    return total + where((cell >= first) & (cell < last), slope * share, 0)


def _or_nan(sample: Term, x: Term) -> Term:
    return where(x < 0, nan, sample)


@register_layer("Warp")
class Warp(OpsLayer):
    """PWC-Net's: a bilinear sample of an N×C×H×W map at each pixel plus a field (N, 2, H, W),
    whose channel 0 is horizontal. It is 0 unless 0 ≤ x ≤ W − 1 and 0 ≤ y ≤ H − 1.

    At a whole coordinate the field's gradient takes the mean of the slopes on both sides, and the
    slope beyond the edge is 0.
    """

    bottom_count = (2, 2)
    backward_reads = Reads.BOTTOM
    point: Formula = staticmethod(_displaced)
    sides: tuple[bool, ...] = (False, True)
    """The values of `cell_of`'s `back` over which slopes are averaged."""
    margin = 0
    """How many cells beyond the edge have a slope."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.sampler = Sampler(self)

    def field_size(self, bottom: Blobs) -> tuple[int, ...]:
        return bottom[0].shape[2:]

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        (maps, field), size = bottom, self.field_size(bottom)
        require(
            len(maps.shape) == 4 and len(size) == 2 and field.shape == (maps.shape[0], 2, *size),
            f"expected an N×C×H×W map and an N×2×H×W field, found {describe(maps)} and "
            f"{describe(field)}",
        )
        top[0].reshape(*maps.shape[:2], *size)
        self.sampler.reshape(maps.shape, top[0].shape)
        self.places = [self.ops.asarray(each) for each in np.indices(size, sparse=True)[::-1]]

    def _aim(self, bottom: Blobs) -> None:
        field, size = bottom[1].value, map(float, bottom[0].shape[:1:-1])
        points = (self.sampler.x.value, self.sampler.y.value)
        self.ops.map(self.point, field[:, 0], field[:, 1], *self.places, *size, out=points)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._aim(bottom)
        self.sampler.sample(self.ops, bottom[0].value, top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        self._aim(bottom)
        if propagate_down[1]:
            self.ops.fill(bottom[1].grad)
            for back in self.sides:
                self._add_slopes(top, bottom, back)
        if propagate_down[0]:
            self.sampler.spread(self.ops, top[0].grad, bottom[0].grad)

    def _add_slopes(self, top: Blobs, bottom: Blobs, back: bool) -> None:
        self.sampler.slopes(self.ops, bottom[0].value, top[0].grad, back)
        for channel, point in enumerate((self.sampler.x, self.sampler.y)):
            total, last = bottom[1].grad[:, channel], bottom[0].shape[3 - channel] - 1
            cells = map(float, (back, -self.margin, last + self.margin))
            share = 1 / len(self.sides)
            self.ops.map(_plus_slope, total, point.grad, point.value, *cells, share, out=total)

    def onnx_points(self, graph: Graph, maps: str, field: str) -> list[str]:
        parts = [graph.node("Gather", field, channel, axis=1) for channel in (0, 1)]
        column, row = (graph.cast(graph.count_up(field, axis)) for axis in (3, 2))
        size = [graph.cast(graph.shape(maps, axis, axis + 1)) for axis in (3, 2)]
        return graph.multi_formula(self.point, *parts, column, graph.reshape(row, -1, 1), *size)

    def onnx_finish(self, graph: Graph, samples: str, x: str) -> str:
        return samples

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, y = self.onnx_points(graph, *inputs)
        image = graph.reshape(graph.count_up(inputs[0], 0), -1, 1, 1)
        return [self.onnx_finish(graph, onnx_sample(graph, inputs[0], image, x, y), x)]


@register_layer("Warp", dialects=["liteflownet"])
class PositionWarp(Warp):
    """LiteFlowNet's: the field holds the points themselves, and gives the top its size. Each
    neighbour outside the map counts as 0, and slopes are taken towards the next pixel."""

    point = staticmethod(_absolute)
    sides = (False,)
    margin = 1

    def field_size(self, bottom: Blobs) -> tuple[int, ...]:
        return bottom[1].shape[2:]


@register_layer("FlowWarp")
class FlowWarp(Warp):
    """FlowNet 2's: like Warp, but the last row and column reach on to H and W. Beyond those, or
    below 0, it gives `fill_value`: 0 or NaN. Slopes are taken towards the next pixel."""

    point = staticmethod(_clamped)
    sides = (False,)
    param_blocks = ("flow_warp_param",)
    settings: pb.FlowWarpParameter

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        if self.settings.fill_value == self.settings.NOT_A_NUMBER:
            self.ops.map(_or_nan, top[0].value, self.sampler.x.value[:, None], out=top[0].value)

    def onnx_finish(self, graph: Graph, samples: str, x: str) -> str:
        if self.settings.fill_value == self.settings.NOT_A_NUMBER:
            return graph.formula(_or_nan, samples, graph.node("Unsqueeze", x, [1]))
        return samples
