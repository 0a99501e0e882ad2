"""ContrastiveLoss, for siamese nets."""

import numpy as np

from minicaffe.layers.base import Blobs, Reads, describe, require
from minicaffe.layers.indices import first_marked
from minicaffe.layers.loss.base import Loss
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import Term, Terms, floor, maximum, not_finite, sqrt, subtract, where
from minicaffe.schema import pb


def _square(a: Term, b: Term) -> Terms:
    return (a - b) * (a - b), not_finite(a) + not_finite(b)


def _pair(square: Term, label: Term, margin: Term, legacy: Term) -> Terms:
    """The factor of a − b in the gradient, the cost, and the count of faults."""
    gap = maximum(margin - where(legacy > 0, square, sqrt(square)), 0)
    # Caffe's 1e-4 keeps the gradient of an identical pair finite.
    push = where(legacy > 0, where(gap > 0, 1, 0), gap / (sqrt(square) + 1e-4))
    cost = where(label == 0, where(legacy > 0, gap, gap * gap), square)
    return where(label == 0, -push, 1), 0.5 * cost, where(label - floor(label) == 0, 0, 1)


def _alike(first: Term, second: Term) -> Terms:
    """A pair's label from its two identities, and the count of faults."""
    are_whole = (first - floor(first) == 0) & (second - floor(second) == 0)
    return where(first == second, 1, 0), where(are_whole, 0, 1)


def _gradient(difference: Term, direction: Term, factor: Term, weight: Term, share: Term) -> Term:
    return difference * (direction * factor * weight * share)


@register_layer("ContrastiveLoss")
class ContrastiveLoss(Loss):
    """With d = ‖a − b‖, a pair costs d² if its label is not 0, and else max(margin − d, 0)².

    `legacy_version` makes the latter max(margin − d², 0). The sum is divided by 2N.
    With four bottoms, the last two are identities, and a pair is similar where they are equal.
    """

    bottom_count = (3, 4)
    backward_reads = Reads.NOTHING
    no_gradient_bottoms = (2, 3)
    param_blocks = ("contrastive_loss_param",)
    settings: pb.ContrastiveLossParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.shape = self.rows(bottom[:2])
        for labels in bottom[2:]:
            require(
                labels.count == self.shape[0],
                f"expected one label for each of {self.shape[0]} pairs, found {describe(labels)}",
            )
        self.squares, self.factors = self.ops.zeros((2, self.shape[0], 1))
        self.difference = self.ops.zeros(self.shape)

    def pairs(self, bottom: Blobs) -> list[Array]:
        return [blob.value.reshape(self.shape) for blob in bottom[:2]]

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        ops, settings = self.ops, self.settings
        ops.fill(self.squares)
        ops.map(_square, *self.pairs(bottom), sums=(self.squares, self.faults))
        if self.runs_backward:
            ops.map(subtract, *self.pairs(bottom), out=self.difference)
        labels, *others = (blob.value.reshape(self.shape[0], 1) for blob in bottom[2:])
        if others:
            ops.map(_alike, labels, *others, out=self.factors, sums=self.faults)
            labels = self.factors
        operands = (self.squares, labels, settings.margin, float(settings.legacy_version))
        ops.map(_pair, *operands, out=self.factors, sums=(self.total, self.faults))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        for own, direction in enumerate((1.0, -1.0)):
            if propagate_down[own]:
                operands = (self.difference, direction, self.factors, top[0].grad, self.share)
                self.ops.map(_gradient, *operands, out=bottom[own].grad.reshape(self.shape))

    def label_problem(self, bottom: Blobs) -> str | None:
        advice = "whole numbers" if bottom[3:] else "1 for a similar pair and 0 otherwise"
        for labels in bottom[2:]:
            if found := first_marked(labels, labels.read() != np.floor(labels.read())):
                return f"label {found} is fractional; use {advice}"
        return None
