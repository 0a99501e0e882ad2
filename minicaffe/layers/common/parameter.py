"""Parameter: a learned blob as a top."""

from minicaffe.layers.base import Blobs, OpsLayer, Reads
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import add
from minicaffe.schema import pb


@register_layer("Parameter")
class Parameter(OpsLayer):
    """A learned blob of the given `shape`, starting at 0, as a top.

    The top is a copy, so in-place layers leave the blob alone and its diff adds up over passes.
    """

    bottom_count = (0, 0)
    backward_reads = Reads.NOTHING
    param_blocks = ("parameter_param",)
    settings: pb.ParameterParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.blobs.add_blob(*self.settings.shape.dim)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*self.blobs[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.copy(self.blobs[0].value, top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if self.param_propagate_down[0]:
            self.ops.map(add, self.blobs[0].grad, top[0].grad, out=self.blobs[0].grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.constant(self.blobs[0].read())]
