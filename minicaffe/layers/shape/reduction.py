"""Reduction: sums over the trailing axes."""

from math import prod

from minicaffe.layers.base import Blobs, Fraction, OpsLayer, Reads
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Formula, identity, multiply, sign
from minicaffe.schema import pb

Operation = pb.ReductionParameter

# For each operation: the term that is summed, and the gradient.
_LINEAR: tuple[Formula, Formula] = (identity, lambda dy, x, coeff: dy * coeff)
_FORMULAS: dict[int, tuple[Formula, Formula]] = {
    Operation.SUM: _LINEAR,
    Operation.MEAN: _LINEAR,
    Operation.ASUM: (lambda x: abs(x), lambda dy, x, coeff: dy * coeff * sign(x)),
    Operation.SUMSQ: (lambda x: x * x, lambda dy, x, coeff: 2 * dy * coeff * x),
}


@register_layer("Reduction")
class Reduction(OpsLayer):
    """`coeff` times the SUM, MEAN, ASUM (Σ|x|) or SUMSQ (Σx²) over `axis` (0) and all after it."""

    backward_reads = Reads.BOTTOM
    param_blocks = ("reduction_param",)
    settings: pb.ReductionParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, settings = bottom[0].shape, self.settings
        self.axis = bottom[0].axis(settings.axis)
        self.rows, self.width = prod(shape[: self.axis]), prod(shape[self.axis :])
        self.term, self.gradient = _FORMULAS[settings.operation]
        self.averages: bool = settings.operation == Operation.MEAN
        self.coeff: float = settings.coeff / (max(self.width, 1) if self.averages else 1)
        top[0].reshape(*shape[: self.axis])
        self.result = self.ops.zeros((1, 1))  # An in-place layer may overwrite the top.

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        y = top[0].value.reshape(self.rows, 1)
        self.ops.fill(y)
        self.ops.map(self.term, bottom[0].value.reshape(self.rows, self.width), sums=y)
        if self.coeff != 1:
            self.ops.map(multiply, y, self.coeff, out=y)
        if self.axis == 0:
            self.ops.copy(y, self.result)

    def top_fractions(self) -> list[Fraction]:
        if self.axis:
            return []
        value = self.on_host(self.result).item()
        return [(value * self.width, self.width) if self.averages else (value, None)]

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy, matrix = top[0].grad.reshape(self.rows, 1), (self.rows, self.width)
            x, dx = bottom[0].value.reshape(matrix), bottom[0].grad.reshape(matrix)
            self.ops.map(self.gradient, dy, x, self.coeff, out=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        terms, axes = graph.formula(self.term, inputs[0]), range(self.axis, len(bottom[0].shape))
        total = graph.reduce("Mean" if self.averages else "Sum", terms, axes, keep=False)
        return [graph.formula(multiply, total, self.settings.coeff)]
