"""Interp: PSPNet's bilinear resizing."""

from math import prod

import numpy as np

from minicaffe.errors import format_shape
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import END, Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.window import check_indexable
from minicaffe.ops import Array, Ops, Shape
from minicaffe.ops.formula import Term, Terms
from minicaffe.schema import pb


def _mix(lower: Term, upper: Term, share: Term) -> Term:
    return (1 - share) * lower + share * upper


def _unmix(dy: Term, share: Term) -> Terms:
    return (1 - share) * dy, share * dy


class _Resampler:
    """Linear interpolation along the middle axis, from `source` to `result` in shape."""

    def __init__(self, ops: Ops, source: Shape, start: int, length: int, outputs: int) -> None:
        """The outputs span `length` inputs from `start` on."""
        self.ops, self.source, self.result = ops, source, (source[0], outputs, source[2])
        ratio = np.float32(length - 1) / np.float32(max(outputs - 1, 1))
        position = np.arange(outputs, dtype=np.float32) * ratio
        lower = np.minimum(np.floor(position), length - 1)
        self.lower = ops.asarray(start + lower[None])
        self.upper = ops.asarray(start + np.minimum(lower + 1, length - 1)[None])
        self.share = ops.asarray((position - lower)[:, None])

    def _work(self, flat: Array) -> Array:
        return flat[: prod(self.result)].reshape(self.result)

    def forward(self, x: Array, y: Array, work: Array) -> None:
        x, y, upper = x.reshape(self.source), y.reshape(self.result), self._work(work)
        self.ops.gather(x, self.lower, y)
        self.ops.gather(x, self.upper, upper)
        self.ops.map(_mix, y, upper, self.share, out=y)

    def backward(self, dy: Array, dx: Array, *work: Array) -> None:
        parts = tuple(map(self._work, work))
        self.ops.map(_unmix, dy.reshape(self.result), self.share, out=parts)
        self.ops.fill(dx)
        for part, index in zip(parts, (self.lower, self.upper), strict=True):
            self.ops.scatter(part, index, dx.reshape(self.source))


@register_layer("Interp")
class Interp(OpsLayer):
    """Bilinear resizing with the corners aligned: output i of m samples input i·(n − 1)/(m − 1).

    `pad_beg` and `pad_end`, 0 or negative, first trim rows and columns. The first of these that
    the definition gives sets the size: `use_blob_size` (the second bottom's); `shrink_factor` s
    alone, (n − 1)//s + 1; `zoom_factor` z alone, (n − 1)·z + 1; `height` and `width`; both factors.
    """

    bottom_count = (1, 2)
    backward_reads = Reads.NOTHING
    no_gradient_bottoms = (1,)
    param_blocks = ("interp_param",)
    settings: pb.InterpParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings, given = self.settings, self.settings.HasField
        self.start, self.end = -settings.pad_beg, -settings.pad_end
        require(min(self.start, self.end) >= 0, "pad_beg and pad_end trim, so cannot be above 0")
        self.shrink, self.zoom = settings.shrink_factor, settings.zoom_factor
        factors = given("shrink_factor") + given("zoom_factor")
        sized = given("height") and given("width") and factors != 1
        self.size = (settings.height, settings.width) if sized else None
        if settings.use_blob_size:
            require(len(bottom) == 2, "use_blob_size needs a second bottom to take the size from")
        elif not sized:
            require(
                factors,
                "interp_param needs zoom_factor, shrink_factor, both height and width, or "
                "use_blob_size",
            )
            require(min(self.shrink, self.zoom) > 0, "zoom_factor and shrink_factor start at 1")
        self.rows, self.work = self.scratch_blob(), self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for blob in bottom:
            require(len(blob.shape) == 4, f"expected an N×C×H×W bottom, found {describe(blob)}")
        samples, channels, height, width = bottom[0].shape
        kept = [n - self.start - self.end for n in (height, width)]
        require(min(kept) > 0, f"pad_beg and pad_end leave nothing of {describe(bottom[0])}")
        if self.settings.use_blob_size:
            size = bottom[1].shape[2:]
        else:
            size = self.size or tuple((n - 1) // self.shrink * self.zoom + 1 for n in kept)
        require(min(size) > 0, f"the top's sides must be at least 1, not {format_shape(size)}")
        check_indexable((max(height, width, *size),))
        top[0].reshape(samples, channels, *size)
        self.rows.reshape(samples * channels, height, size[1])
        self.work.reshape(max(top[0].count, self.rows.count))
        lines = (samples * channels * height, width, 1)
        self.across = _Resampler(self.ops, lines, self.start, kept[1], size[1])
        self.down = _Resampler(self.ops, self.rows.shape, self.start, kept[0], size[0])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.across.forward(bottom[0].value, self.rows.value, self.work.value)
        self.down.forward(self.rows.value, top[0].value, self.work.value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self.down.backward(top[0].grad, self.rows.value, self.work.value, self.work.grad)
            self.across.backward(self.rows.value, bottom[0].grad, self.work.value, self.work.grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x = inputs[0]
        if self.start or self.end:
            x = graph.node("Slice", x, [self.start] * 2, [-self.end or END] * 2, [2, 3])
        size: str | Shape | None = self.size
        if self.settings.use_blob_size:
            size = graph.shape(inputs[1], 2, 4)
        elif size is None:
            steps = graph.node("Div", graph.node("Sub", graph.shape(x, 2, 4), 1), self.shrink)
            size = graph.node("Add", graph.node("Mul", steps, self.zoom), 1)
        shape = graph.vector(graph.shape(x, 0, 2), size)
        rule = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
        return [graph.node("Resize", x, None, None, shape, **rule)]
