"""Split: one blob for several readers."""

from minicaffe.layers.base import Blobs, OpsLayer, Reads
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term


def _total(first: Term, *others: Term) -> Term:
    return sum(others, first)


@register_layer("Split")
class Split(OpsLayer):
    """The tops share the bottom's data and own their diffs, which backward sums."""

    top_count = (1, None)
    aliases_bottom = True
    backward_reads = Reads.NOTHING

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for blob in top:
            blob.share_data(bottom[0])
            blob.reshape(*bottom[0].shape)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx, diffs = bottom[0].grad, [blob.grad for blob in top]
            for start in range(0, len(diffs), 4):  # so that few variants are ever compiled
                self.ops.map(_total, *([dx] if start else []), *diffs[start : start + 4], out=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return inputs * len(top)
