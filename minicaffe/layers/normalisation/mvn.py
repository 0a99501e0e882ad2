"""MVN: mean and variance normalisation within each sample."""

from math import prod

from minicaffe.layers.base import Blobs, OpsLayer, Reads, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import Term, Terms, identity, multiply, sqrt
from minicaffe.schema import pb


def _centred(x: Term, total: Term, size: Term) -> Term:
    return x - total / size


def _centred_and_squared(x: Term, total: Term, size: Term) -> Terms:
    deviation = _centred(x, total, size)
    return deviation, deviation * deviation


def _inverse(squares: Term, size: Term, eps: Term) -> Term:
    return 1 / (sqrt(squares / size) + eps)


def _projections(dy: Term, y: Term) -> Terms:
    return dy, dy * y


def _gradient(dy: Term, y: Term, total: Term, along: Term, inverse: Term, share: Term) -> Term:
    return (dy - (total + y * along) * share) * inverse


@register_layer("MVN")
class MVN(OpsLayer):
    """y = (x − mean)/(std + eps) over each channel of a sample, or the sample if `across_channels`.

    `normalize_variance: false` only subtracts the mean. As in Caffe, the top has at least 4 axes,
    and backward takes eps to be small beside std.
    """

    in_place = True
    backward_reads = Reads.TOP
    param_blocks = ("mvn_param",)
    settings: pb.MVNParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(self.settings.eps >= 0, f"eps is {self.settings.eps:g}; it cannot be negative")
        self.first = 1 if self.settings.across_channels else 2
        self.divides: bool = self.settings.normalize_variance

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        self.groups = (prod(shape[: self.first]), prod(shape[self.first :]))
        self.size = float(max(self.groups[1], 1))
        self.sums = self.ops.zeros((2, self.groups[0], 1))
        self.inverse = self.ops.zeros((self.groups[0], 1))
        if top[0] is not bottom[0]:
            top[0].reshape(*shape, *[1] * (4 - len(shape)))

    def centre(self, x: Array, y: Array) -> None:
        """Only subtract the mean, which is also its own backward."""
        self.ops.fill(self.sums)
        self.ops.map(identity, x, sums=self.sums[0])
        self.ops.map(_centred, x, self.sums[0], self.size, out=y)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = bottom[0].value.reshape(self.groups), top[0].value.reshape(self.groups)
        if not self.divides:
            self.centre(x, y)
            return
        ops, (total, squares) = self.ops, self.sums
        ops.fill(self.sums)
        ops.map(identity, x, sums=total)
        ops.map(_centred_and_squared, x, total, self.size, out=y, sums=squares)
        ops.map(_inverse, squares, self.size, self.settings.eps, out=self.inverse)
        ops.map(multiply, y, self.inverse, out=y)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        dy, dx = top[0].grad.reshape(self.groups), bottom[0].grad.reshape(self.groups)
        if not self.divides:
            self.centre(dy, dx)
            return
        y, (total, along) = top[0].value.reshape(self.groups), self.sums
        self.ops.fill(self.sums)
        self.ops.map(_projections, dy, y, sums=(total, along))
        self.ops.map(_gradient, dy, y, total, along, self.inverse, 1 / self.size, out=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, rank, padded = inputs[0], len(bottom[0].shape), len(top[0].shape)
        if rank < padded:
            x = graph.node("Unsqueeze", x, list(range(rank, padded)))
        axes = range(self.first, padded)
        y = graph.node("Sub", x, graph.reduce("Mean", x, axes))
        if self.divides:
            std = graph.node("Sqrt", graph.reduce("Mean", graph.node("Mul", y, y), axes))
            y = graph.node("Div", y, graph.node("Add", std, self.settings.eps))
        return [y]
