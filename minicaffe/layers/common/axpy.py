"""Axpy: the gated residual sum of squeeze-and-excitation nets."""

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, multiply


def _axpy(a: Term, x: Term, y: Term) -> Term:
    return a * x + y


@register_layer("Axpy")
class Axpy(OpsLayer):
    """a·x + y, from the bottoms a, x and y. a is (N, C) or (N, C, 1, 1), spread over the pixels."""

    bottom_count = (3, 3)
    backward_reads = Reads.BOTTOM

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        a, x, y = bottom
        require(x.shape == y.shape, f"bottoms {describe(x)} and {describe(y)} differ in shape")
        samples, channels, _ = x.around(1)
        require(
            a.shape[:2] == x.shape[:2] and a.count == samples * channels,
            f"the first bottom must hold one factor for each sample and channel of {describe(x)}, "
            f"and is {describe(a)}",
        )
        self.lined_up = x.shape[:2] + (1,) * (len(x.shape) - 2)
        top[0].reshape(*x.shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        a, x, y = (blob.value for blob in bottom)
        self.ops.map(_axpy, a.reshape(self.lined_up), x, y, out=top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        ops, diff, (a, x, y) = self.ops, top[0].grad, bottom
        if propagate_down[0]:
            ops.fill(a.grad)
            ops.map(multiply, diff, x.value, sums=a.grad.reshape(self.lined_up))
        if propagate_down[1]:
            ops.map(multiply, diff, a.value.reshape(self.lined_up), out=x.grad)
        if propagate_down[2]:
            ops.copy(diff, y.grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        a = graph.reshape(inputs[0], 0, self.lined_up[1:])
        return [graph.formula(_axpy, a, *inputs[1:])]
