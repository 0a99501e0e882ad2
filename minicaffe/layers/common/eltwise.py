"""Eltwise: the sum, product or maximum of several blobs."""

from functools import cache, reduce
from math import prod
from typing import Any

from minicaffe.layers.base import Blobs, OpsLayer, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Formula, maximum, where
from minicaffe.schema import pb

PROD, SUM, MAX = pb.EltwiseParameter.PROD, pb.EltwiseParameter.SUM, pb.EltwiseParameter.MAX


def _combine(operation: int, values: Any, coeffs: Any) -> Any:
    if operation == SUM:
        terms = [x * coeff for x, coeff in zip(values, coeffs, strict=True)]
        return sum(terms[1:], terms[0])
    return prod(values[1:], start=values[0]) if operation == PROD else reduce(maximum, values)


def _winner(values: Any) -> Any:
    """The index of the maximum. A tie goes to the second of the first two, else to the earlier."""
    index, best = where(values[0] > values[1], 0, 1), maximum(values[0], values[1])
    for later, x in enumerate(values[2:], 2):
        index, best = where(x > best, later, index), maximum(best, x)
    return index


@cache
def _forward(operation: int, count: int, rectify: bool) -> Formula:
    def formula(*operands: Any) -> Any:
        y = _combine(operation, operands[:count], operands[count:])
        return maximum(y, 0) if rectify else y

    return formula


@cache
def _backward(operation: int, wanted: tuple[int, ...]) -> Formula:
    """The operands are the coefficients of a sum, and otherwise the bottoms."""

    def formula(dy: Any, *operands: Any) -> Any:
        if operation == SUM:
            return tuple(dy * operands[i] for i in wanted)
        if operation == PROD:
            return tuple(prod(operands[:i] + operands[i + 1 :], start=dy) for i in wanted)
        winner = _winner(operands)
        return tuple(where(winner == i, dy, 0) for i in wanted)

    return formula


@register_layer("Eltwise")
class Eltwise(OpsLayer):
    """Combines bottoms of one shape. `coeff` weighs the terms of a SUM."""

    bottom_count = (2, 256)
    in_place = True
    rectifies = True
    param_blocks = ("eltwise_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.operation: int = self.settings.operation
        coeffs = list(self.settings.coeff)
        require(
            len(coeffs) in (0, len(bottom)),
            f"it has {len(bottom)} bottoms and {len(coeffs)} coeff values; give one each, or none",
        )
        require(not coeffs or self.operation != PROD, "coeff is for SUM; remove it from a PROD")
        self.coeffs = (coeffs or [1.0] * len(bottom)) if self.operation == SUM else []
        self.passes_diff = tuple(i for i, coeff in enumerate(self.coeffs) if coeff == 1)
        self.backward_reads = () if self.operation == SUM else ("bottom",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for blob in bottom[1:]:
            require(
                blob.shape == bottom[0].shape,
                f"bottoms must have one shape; found {describe(bottom[0])} and {describe(blob)}",
            )
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom: Blobs, top: Blobs, rectify: bool = False) -> None:
        formula = _forward(self.operation, len(bottom), rectify)
        self.ops.map(formula, *[blob.value for blob in bottom], *self.coeffs, out=top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        passed = [i for i in self.passes_diff if bottom[i].diff_storage is top[0].diff_storage]
        if wanted := tuple(i for i, flag in enumerate(propagate_down) if flag and i not in passed):
            operands = self.coeffs or [blob.value for blob in bottom]
            diffs = tuple(bottom[i].grad for i in wanted)
            self.ops.map(_backward(self.operation, wanted), top[0].grad, *operands, out=diffs)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self.operation == MAX:
            return [graph.node("Max", *inputs)]
        return [graph.formula(_forward(self.operation, len(inputs), False), *inputs, *self.coeffs)]
