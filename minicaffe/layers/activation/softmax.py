"""Softmax, and its arithmetic for the losses that include one."""

from math import inf

from minicaffe.layers.base import Blobs, OpsLayer, Reads
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array, Ops
from minicaffe.ops.formula import Term, Terms, exp, identity, multiply
from minicaffe.schema import pb


def _exponential(x: Term, peak: Term) -> Terms:
    value = exp(x - peak)
    return value, value


def _quotient(value: Term, total: Term) -> Term:
    return value / total


def _gradient(dy: Term, y: Term, along: Term, *earlier: Term) -> Term:
    return sum(earlier, y * (dy - along))


class Exponentials:
    """The softmax over the middle axis of arrays viewed as (outer, classes, inner).

    For each position it keeps the `peak` score, the `total` of exp(x − peak), and a `spare` sum.
    """

    def __init__(self, ops: Ops, shape: tuple[int, int, int]) -> None:
        self.ops, self.shape = ops, shape
        self.statistics = ops.zeros((3, shape[0], 1, shape[2]))
        self.peak, self.total, self.spare = self.statistics
        self.start = ops.asarray([-inf, 0, 0]).reshape(3, 1, 1, 1)

    def begin(self, x: Array) -> None:
        """Find the peaks and zero the sums."""
        self.ops.copy(self.start, self.statistics)
        self.ops.map(identity, x, peaks=self.peak)

    def forward(self, x: Array, y: Array) -> None:
        x, y = x.reshape(self.shape), y.reshape(self.shape)
        self.begin(x)
        self.ops.map(_exponential, x, self.peak, out=y, sums=self.total)
        self.ops.map(_quotient, y, self.total, out=y)

    def backward(self, dy: Array, y: Array, dx: Array, accumulate: bool = False) -> None:
        dy, y, dx = dy.reshape(self.shape), y.reshape(self.shape), dx.reshape(self.shape)
        self.ops.fill(self.spare)
        self.ops.map(multiply, dy, y, sums=self.spare)
        self.ops.map(_gradient, dy, y, self.spare, *([dx] if accumulate else []), out=dx)


@register_layer("Softmax")
class Softmax(OpsLayer):
    """y = exp(x) / Σ exp(x), summing along `axis` (1) alone."""

    in_place = True
    backward_reads = Reads.TOP
    param_blocks = ("softmax_param",)
    settings: pb.SoftmaxParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.softmax = Exponentials(self.ops, bottom[0].around(self.settings.axis))
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.softmax.forward(bottom[0].value, top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self.softmax.backward(top[0].grad, top[0].value, bottom[0].grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.node("Softmax", inputs[0], axis=bottom[0].axis(self.settings.axis))]
