"""Crop: a window of one blob, as large as another."""

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.array import Index
from minicaffe.schema import pb


@register_layer("Crop", "AutoCrop")
class Crop(OpsLayer):
    """Cuts the first bottom to the second's sizes on the axes from `axis` (2) on.

    The window starts at `offset`: 0 by default, one value for all those axes, or one for each.
    For the forks that derive it, `net/dialects.py` has written it in.
    """

    bottom_count = (2, 2)
    backward_reads = Reads.NOTHING
    no_gradient_bottoms = (1,)
    param_blocks = ("crop_param",)
    settings: pb.CropParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, offsets = bottom[0].shape, list(self.settings.offset) or [0]
        axis = self.axis = bottom[0].axis(self.settings.axis)
        axes, sizes = len(shape) - axis, bottom[1].shape[axis : len(shape)]
        require(
            len(offsets) in (1, axes),
            f"it crops {axes} axes and has {len(offsets)} offsets; give one, or one for each axis",
        )
        require(
            len(sizes) == axes, f"{describe(bottom[1])} has fewer axes than {describe(bottom[0])}"
        )
        self.starts = offsets * axes if len(offsets) == 1 else offsets
        self.stops = [start + size for start, size in zip(self.starts, sizes, strict=True)]
        require(
            all(stop <= size for stop, size in zip(self.stops, shape[axis:], strict=True)),
            f"a window the size of {describe(bottom[1])} at offsets {self.starts} does not fit "
            f"in {describe(bottom[0])}",
        )
        self.window: tuple[Index, ...] = (..., *map(slice, self.starts, self.stops))
        top[0].reshape(*shape[:axis], *sizes)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.copy(bottom[0].value[self.window], top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self.ops.fill(bottom[0].grad)
            self.ops.copy(top[0].grad, bottom[0].grad[self.window])

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        rank = len(bottom[0].shape)
        stops: str | list[int] = self.stops
        if graph.size_varies or (graph.batch_varies and self.axis == 0):
            stops = graph.node("Add", graph.shape(inputs[1], self.axis, rank), self.starts)
        return [graph.node("Slice", inputs[0], self.starts, stops, list(range(self.axis, rank)))]
