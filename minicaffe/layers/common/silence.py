"""Silence: an end for blobs that nothing reads."""

from minicaffe.layers.base import Blobs, OpsLayer, Reads
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer


@register_layer("Silence")
class Silence(OpsLayer):
    """Keeps its bottoms from being net outputs. Their gradients are 0."""

    bottom_count = (1, None)
    top_count = (0, 0)
    backward_reads = Reads.NOTHING

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        for blob, wanted in zip(bottom, propagate_down, strict=True):
            if wanted:
                self.ops.fill(blob.grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return []
