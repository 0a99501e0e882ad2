"""Cascade R-CNN's ROIAlign."""

import numpy as np

from minicaffe.layers.base import Blobs
from minicaffe.layers.detection.regions import GridLayer
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.bilinear import OUTSIDE, Sampler, onnx_sample
from minicaffe.ops.formula import Term, maximum, minimum, where
from minicaffe.ops.numpy_formula import evaluate


def _position(low: Term, high: Term, i: Term, bins: Term, scale: Term, length: Term) -> Term:
    """Where corner i of the bins lies along one axis."""
    start, stop = low * scale - 0.5, high * scale - 0.5
    at = start + i * ((stop - start) / bins)
    counts = (stop > start) & (at >= -0.5) & (at <= length - 0.5)
    return where(counts, minimum(maximum(at, 0), length - 1), OUTSIDE)


@register_layer("ROIAlign")
class ROIAlign(GridLayer):
    """A bilinear sample at each corner of a region's bins: (R, C, pooled_h + 1, pooled_w + 1).

    A region grows by `pad_ratio`, and is then multiplied by `spatial_scale`, less 0.5. A sample is
    moved into the map, or is 0 if it lies over half a pixel outside or the region has no positive
    size. This is not Mask R-CNN's layer of the same name, which averages within each bin.
    """

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self.sampler = Sampler(self)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.check_shapes(bottom)
        regions, corners = bottom[1].shape[0], [bins + 1 for bins in self.grid]
        top[0].reshape(regions, bottom[0].shape[1], *corners)
        self.sampler.reshape(bottom[0].shape, top[0].shape, shared=True)

    def _aim(self, bottom: Blobs) -> None:
        regions, sampler = self.read_regions(bottom), self.sampler
        rows, columns = (
            evaluate(_position, *ends, np.arange(bins + 1), bins, self.settings.spatial_scale, n)[0]
            for ends, bins, n in zip(
                self.ends(regions), self.grid, bottom[0].shape[2:], strict=True
            )
        )
        sampler.image.data = regions[:, :1, None]
        sampler.y.data, sampler.x.data = rows[:, :, None], columns[:, None]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._aim(bottom)
        self.sampler.sample(self.ops, bottom[0].value, top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self._aim(bottom)
            self.sampler.spread(self.ops, top[0].grad, bottom[0].grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        regions = graph.reshape(self.onnx_regions(graph, inputs[1], bottom), 0, 5, 1, 1)
        image, x1, y1, x2, y2 = (
            graph.node("Gather", regions, column, axis=1) for column in range(5)
        )
        height, width = (graph.cast(graph.shape(inputs[0], axis, axis + 1)) for axis in (2, 3))
        (rows, columns), scale = self.grid, self.settings.spatial_scale
        y = graph.formula(_position, y1, y2, np.arange(rows + 1)[:, None], rows, scale, height)
        x = graph.formula(_position, x1, x2, np.arange(columns + 1), columns, scale, width)
        return [onnx_sample(graph, inputs[0], graph.cast(image, np.int64), x, y)]
