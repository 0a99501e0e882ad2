"""Losses that compare two blobs value by value: cross-entropy, Euclidean and smooth L1."""

from collections.abc import Sequence

import numpy as np

from minicaffe.layers.base import Blobs, Reads, require
from minicaffe.layers.indices import first_marked
from minicaffe.layers.loss.base import Loss, Modes, ignored_label
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array, Operand
from minicaffe.ops.formula import (
    Formula,
    Term,
    Terms,
    exp,
    floor,
    log1p,
    maximum,
    not_finite,
    sigmoid,
    sign,
    subtract,
    where,
)
from minicaffe.schema import pb

SLACK = 1e-4  # how far rounding may carry a target outside [0, 1]


def _lined_up(bottom: Blobs) -> list[Array]:
    return [blob.value.reshape(bottom[0].shape) for blob in bottom]


def _ignored(target: Term, ignore: Term) -> Term:
    """Caffe compares the truncated target, so `ignore_label: 0` drops 0.7 as well."""
    return where(target < 0, -floor(-target), floor(target)) == ignore


def _cross_entropy(x: Term, target: Term, ignore: Term) -> Terms:
    ignored = _ignored(target, ignore)
    cost = maximum(x, 0) - x * target + log1p(exp(-abs(x)))
    usable = ignored | (abs(target - 0.5) <= 0.5 + SLACK)
    return where(ignored, 0, cost), where(ignored, 0, 1), not_finite(x) + where(usable, 0, 1)


def _cross_entropy_gradient(x: Term, target: Term, ignore: Term, weight: Term, share: Term) -> Term:
    return where(_ignored(target, ignore), 0, (sigmoid(x) - target) * (weight * share))


def _signed_cross_entropy(x: Term, label: Term, ignore: Term) -> Terms:
    ignored = (label == 0) | (label == ignore)
    cost = maximum(-label * x, 0) + log1p(exp(-abs(x)))
    usable = ignored | (abs(label) == 1)
    return where(ignored, 0, cost), where(ignored, 0, 1), not_finite(x) + where(usable, 0, 1)


def _signed_gradient(x: Term, label: Term, ignore: Term, weight: Term, share: Term) -> Term:
    ignored = (label == 0) | (label == ignore)
    return where(ignored, 0, (sigmoid(x) - where(label > 0, 1, 0)) * (weight * share))


@register_layer("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(Loss):
    """−Σ (t·log p + (1 − t)·log(1 − p)) / Z, for p = sigmoid(x) and targets t from 0 to 1.

    Z follows `loss_param.normalization`, and is by default the batch size. With
    `loss_param.signed_labels`, t is 1 for a label of +1 and 0 for −1, and a label of 0 is ignored.
    """

    param_blocks = ("loss_param",)
    settings: pb.LossParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        samples, _ = self.rows(bottom, "; for one class index a sample, use SoftmaxWithLoss")
        self.normalize(Modes.BATCH_SIZE, samples, bottom[0].count)
        self.ignore = ignored_label(self.settings)

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        sums = (self.total, self.valid, self.faults)
        cost = _signed_cross_entropy if self.settings.signed_labels else _cross_entropy
        self.ops.map(cost, *_lined_up(bottom), self.ignore, sums=sums)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            operands = (self.ignore, top[0].grad, self.share)
            slope = _signed_gradient if self.settings.signed_labels else _cross_entropy_gradient
            self.ops.map(slope, *_lined_up(bottom), *operands, out=bottom[0].grad)

    def label_problem(self, bottom: Blobs) -> str | None:
        targets = bottom[1].read()
        if self.settings.signed_labels:
            found = first_marked(bottom[1], ~np.isin(targets, (-1, 0, 1, self.ignore)))
            return found and (
                f"label {found} is not -1, 0 or +1, as signed_labels needs; change the label, or "
                "for targets from 0 to 1 remove signed_labels"
            )
        faulty = (np.abs(targets - 0.5) > 0.5 + SLACK) & (np.trunc(targets) != self.ignore)
        advice = "rescale the targets, or if that value means unknown, make it the ignore_label"
        if (targets[faulty] == -1).all():
            advice = (
                "for labels where +1 is present, -1 is absent and 0 is to be left out, give the "
                "layer loss_param { signed_labels: true }"
            )
        found = first_marked(bottom[1], faulty)
        return found and f"target {found} is outside the range 0..1; {advice}"


def _half_square(a: Term, b: Term) -> Terms:
    return 0.5 * (a - b) * (a - b), not_finite(a) + not_finite(b)


def _difference(d: Term, direction: Term, weight: Term, share: Term) -> Term:
    return d * (direction * weight * share)


@register_layer("EuclideanLoss")
class EuclideanLoss(Loss):
    """Σ (a − b)² / 2N. Both bottoms have gradients."""

    no_gradient_bottoms: tuple[int, ...] = ()
    backward_reads = Reads.NOTHING
    cost: Formula = staticmethod(_half_square)
    slope: Formula = staticmethod(_difference)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.difference = self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.rows(bottom)
        self.difference.reshape(*bottom[0].shape)

    def operands(self, bottom: Blobs) -> Sequence[Operand]:
        return _lined_up(bottom)

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        a, b, *rest = self.operands(bottom)
        self.ops.map(self.cost, a, b, *rest, sums=(self.total, self.faults))
        if self.runs_backward:
            self.ops.map(subtract, a, b, out=self.difference.value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        for blob, wanted, direction in zip(bottom, propagate_down, (1.0, -1.0), strict=False):
            if wanted:
                _, _, *rest = self.operands(bottom)
                operands = (self.difference.value, *rest, direction, top[0].grad, self.share)
                self.ops.map(self.slope, *operands, out=blob.grad.reshape(bottom[0].shape))


def _smooth(a: Term, b: Term, inner: Term, outer: Term, s: Term) -> Terms:
    d = inner * (a - b)
    cost = where(abs(d) < 1 / s, 0.5 * s * d * d, abs(d) - 0.5 / s)
    return outer * cost, not_finite(a) + not_finite(b) + not_finite(inner) + not_finite(outer)


def _smooth_gradient(
    d: Term, inner: Term, outer: Term, s: Term, direction: Term, weight: Term, share: Term
) -> Term:
    d = inner * d
    return where(abs(d) < 1 / s, s * d, sign(d)) * inner * outer * (direction * weight * share)


@register_layer("SmoothL1Loss")
class SmoothL1Loss(EuclideanLoss):
    """Fast R-CNN's box loss: Σ outer·f(inner·(a − b)) / N.

    With s = `sigma`², f(d) is s·d²/2 for |d| < 1/s, and |d| − 1/2s beyond. The weights `inner` and
    `outer` are an optional third and fourth bottom.
    """

    bottom_count = (2, 4)
    no_gradient_bottoms = (2, 3)
    param_blocks = ("smooth_l1_loss_param",)
    settings: pb.SmoothL1LossParameter
    backward_reads = Reads.BOTTOM
    cost = staticmethod(_smooth)
    slope = staticmethod(_smooth_gradient)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(abs(self.settings.sigma) > 0, "sigma cannot be 0")
        super().setup(bottom, top)

    def operands(self, bottom: Blobs) -> Sequence[Operand]:
        return [*_lined_up(bottom), *[1.0] * (4 - len(bottom)), self.settings.sigma**2]
