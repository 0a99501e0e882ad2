"""Eltwise: the sum, product or maximum of several blobs."""

from collections.abc import Sequence
from functools import cache, reduce

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Operand
from minicaffe.ops.formula import Formula, Term, Terms, maximum, multiply, where
from minicaffe.schema import pb

PROD, SUM, MAX = pb.EltwiseParameter.PROD, pb.EltwiseParameter.SUM, pb.EltwiseParameter.MAX


def _combine(operation: int, values: Terms, coeffs: Terms) -> Term:
    if operation == SUM:
        terms = [x * coeff for x, coeff in zip(values, coeffs, strict=True)]
        return sum(terms[1:], terms[0])
    return reduce(multiply if operation == PROD else maximum, values)


def _winner(values: Terms) -> Term:
    """The index of the maximum. A tie goes to the second of the first two, else to the earlier."""
    index, best = where(values[0] > values[1], 0, 1), maximum(values[0], values[1])
    for later, x in enumerate(values[2:], 2):
        index, best = where(x > best, later, index), maximum(best, x)
    return index


@cache
def _forward(operation: int, count: int, with_winner: bool = False) -> Formula:
    def formula(*operands: Term) -> Term | Terms:
        y = _combine(operation, operands[:count], operands[count:])
        return (y, _winner(operands)) if with_winner else y

    return formula


@cache
def _backward(operation: int, wanted: tuple[int, ...]) -> Formula:
    """The operands are a sum's coefficients, a product's bottoms, or a maximum's winner."""

    def formula(dy: Term, *operands: Term) -> Terms:
        if operation == SUM:
            return tuple(dy * operands[i] for i in wanted)
        if operation == PROD:
            return tuple(reduce(multiply, operands[:i] + operands[i + 1 :], dy) for i in wanted)
        return tuple(where(operands[0] == i, dy, 0) for i in wanted)

    return formula


@register_layer("Eltwise")
class Eltwise(OpsLayer):
    """Combines bottoms of one shape. `coeff` weighs the terms of a SUM.

    As in FlowNet's fork, a SUM with a `coeff` may have one bottom, which it scales.
    """

    bottom_count = (1, 256)
    in_place = True
    param_blocks = ("eltwise_param",)
    settings: pb.EltwiseParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.operation: int = self.settings.operation
        coeffs = list(self.settings.coeff)
        require(
            len(coeffs) in (0, len(bottom)),
            f"it has {len(bottom)} bottoms and {len(coeffs)} coeff values; give one each, or none",
        )
        require(
            len(bottom) > 1 or (coeffs and self.operation == SUM),
            "expected at least 2 bottoms, found 1; only a SUM with a coeff may have one",
        )
        require(not coeffs or self.operation != PROD, "coeff is for SUM; remove it from a PROD")
        self.coeffs = (coeffs or [1.0] * len(bottom)) if self.operation == SUM else []
        self.backward_reads = Reads.BOTTOM if self.operation == PROD else Reads.NOTHING
        self.winner = self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for blob in bottom[1:]:
            require(
                blob.shape == bottom[0].shape,
                f"bottoms must have one shape; found {describe(bottom[0])} and {describe(blob)}",
            )
        for blob in (top[0], self.winner):
            blob.reshape(*bottom[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        with_winner = self.operation == MAX and self.runs_backward
        out = (top[0].value, self.winner.value) if with_winner else top[0].value
        formula = _forward(self.operation, len(bottom), with_winner)
        self.ops.map(formula, *[blob.value for blob in bottom], *self.coeffs, out=out)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if wanted := tuple(i for i, flag in enumerate(propagate_down) if flag):
            read = [self.winner] if self.operation == MAX else bottom
            operands: Sequence[Operand] = self.coeffs or [blob.value for blob in read]
            diffs = tuple(bottom[i].grad for i in wanted)
            self.ops.map(_backward(self.operation, wanted), top[0].grad, *operands, out=diffs)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self.operation == MAX:
            return [graph.node("Max", *inputs)]
        return [graph.formula(_forward(self.operation, len(inputs)), *inputs, *self.coeffs)]
