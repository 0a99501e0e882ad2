"""SPP: a pyramid of poolings."""

from math import prod

import numpy as np

from minicaffe.errors import ExportError
from minicaffe.layers.base import TRAIN, Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.pooling import MAX, STOCHASTIC, Pooling, expectation
from minicaffe.ops.formula import identity
from minicaffe.schema import pb


@register_layer("SPP")
class SPP(OpsLayer):
    """Spatial pyramid pooling: level l pools into 2^l × 2^l bins; levels are flattened and joined.

    A pyramid of height 1 keeps its four axes.
    """

    param_blocks = ("spp_param",)
    settings: pb.SPPParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        height = self.settings.pyramid_height
        require(1 <= height <= 16, f"pyramid_height must be from 1 to 16, and is {height}")
        self.backward_reads = Reads.BOTTOM if self.settings.pool == STOCHASTIC else Reads.NOTHING
        self.levels: list[tuple[Pooling, Blobs, Blobs]] = []

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        require(len(shape) == 4, f"expected an N×C×H×W bottom, found {describe(bottom[0])}")
        self.levels = []
        for level in range(self.settings.pyramid_height):
            bins = 2**level
            spec = pb.LayerParameter(name=self.layer_param.name, phase=self.phase)
            spec.pooling_param.pool = self.settings.pool
            for axis, n in zip("hw", shape[2:], strict=True):
                kernel = -(-n // bins)
                sizes = {"kernel": kernel, "stride": kernel, "pad": (kernel * bins - n + 1) // 2}
                require(
                    sizes["pad"] < kernel,
                    f"{describe(bottom[0])} is too small for {bins} bins; lower pyramid_height",
                )
                for name, value in sizes.items():
                    setattr(spec.pooling_param, f"{name}_{axis}", value)
            pool = Pooling(spec, self.context)
            pool.ops = self.ops
            source, result = [self.scratch_blob(*shape)], [self.scratch_blob()]
            pool.setup(source, result)
            pool.reshape(source, result)
            self.levels.append((pool, source, result))
        widths = [prod(result[0].shape[1:]) for _, _, result in self.levels]
        ends = np.cumsum(widths).tolist()
        self.columns = [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]
        self.flat = (shape[0], ends[-1])
        top[0].reshape(*(self.flat if len(widths) > 1 else self.levels[0][2][0].shape))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for (pool, _, result), columns in zip(self.levels, self.columns, strict=True):
            pool.runs_backward = self.runs_backward
            pool.forward(bottom, result)
            part = top[0].value.reshape(self.flat)[:, columns]
            self.ops.copy(result[0].value.reshape(part.shape), part)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        self.ops.fill(bottom[0].grad)
        for (pool, source, result), columns in zip(self.levels, self.columns, strict=True):
            part = top[0].grad.reshape(self.flat)[:, columns]
            self.ops.copy(part, result[0].grad.reshape(part.shape))
            source[0].share_data(bottom[0])
            pool.backward(result, propagate_down, source)
            self.ops.map(identity, source[0].grad, sums=bottom[0].grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self.settings.pool == STOCHASTIC and self.phase == TRAIN:
            raise ExportError("it samples at random; remove its `phase: TRAIN`")
        levels = [self._onnx_level(graph, inputs[0], 2**n) for n in range(len(self.levels))]
        if len(levels) == 1:
            return levels
        return [graph.node("Concat", *[graph.node("Flatten", y) for y in levels], axis=1)]

    def _onnx_level(self, graph: Graph, x: str, bins: int) -> str:
        """Pad to a multiple of `bins` and reduce each tile, since a Pool's kernel cannot vary."""
        method, size = self.settings.pool, graph.shape(x, 2)
        kernel = graph.node("Div", graph.node("Add", size, bins - 1), bins)
        spare = graph.node("Sub", graph.node("Mul", kernel, bins), size)
        after = graph.node("Div", spare, 2)
        pads = graph.vector(0, 0, graph.node("Sub", spare, after), 0, 0, after)
        padded = graph.node("Pad", x, pads, -np.inf if method == MAX else 0.0)
        height, width = graph.slice(kernel, 0, 0, 1), graph.slice(kernel, 0, 1)
        tiles = graph.reshape(padded, 0, 0, bins, height, bins, width)
        if method != STOCHASTIC:
            return graph.reduce("Max" if method == MAX else "Mean", tiles, (3, 5), keep=False)
        terms = (graph.node("Mul", tiles, tiles), tiles)
        return graph.formula(
            expectation, *[graph.reduce("Sum", t, (3, 5), keep=False) for t in terms]
        )
