"""The SigmoidCrossEntropyLoss of the edge detectors HED and RCF, which balances its two classes."""

from minicaffe.layers.base import Blobs, require
from minicaffe.layers.loss.base import Loss, Modes, ignored_label
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Operand
from minicaffe.ops.formula import Term, Terms, exp, log1p, maximum, not_finite, sigmoid, where
from minicaffe.schema import pb

_ZERO_GAINS = {"hed": 1.0, "rcf": 1.1}


def _kinds(target: Term) -> Terms:
    return where(target == 1, 1, 0), where(target == 0, 1, 0)


def _balance(target: Term, ones: Term, zeros: Term, gain: Term) -> Term:
    return where(target == 1, zeros, where(target == 0, gain * ones, 0)) / maximum(ones + zeros, 1)


def _cost(x: Term, target: Term, ones: Term, zeros: Term, gain: Term) -> Terms:
    cost = maximum(where(target == 1, -x, x), 0) + log1p(exp(-abs(x)))
    return _balance(target, ones, zeros, gain) * cost, not_finite(x) + not_finite(target)


def _gradient(
    x: Term, target: Term, ones: Term, zeros: Term, gain: Term, weight: Term, share: Term
) -> Term:
    return _balance(target, ones, zeros, gain) * (sigmoid(x) - target) * (weight * share)


@register_layer("SigmoidCrossEntropyLoss", dialects=_ZERO_GAINS)
class BalancedCrossEntropyLoss(Loss):
    """−Σ w·(t·log p + (1 − t)·log(1 − p)) / N, for p = sigmoid(x).

    In a sample with a targets t of 1 and b of 0, w is b/(a + b) for a 1 and g·a/(a + b) for a 0,
    where g is 1 for HED and 1.1 for RCF. Any other target has w = 0.
    """

    param_blocks = ("loss_param",)
    settings: pb.LossParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        dialect = self.layer_param.dialect
        self.gain = _ZERO_GAINS[dialect]
        require(
            not self.settings.signed_labels and ignored_label(self.settings) not in (0, 1),
            f'in the dialect "{dialect}" targets of 0 and 1 count, and no others; remove '
            "signed_labels and ignore_label",
        )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.shape = samples, _ = self.rows(bottom)
        self.normalize(Modes.BATCH_SIZE, samples, bottom[0].count)
        require(
            isinstance(self.divisor, float) and self.divisor == samples,
            f'in the dialect "{self.layer_param.dialect}" the loss is divided by the batch size; '
            "remove normalization and normalize",
        )
        self.counts = self.ops.zeros((2, samples, 1))

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return *(blob.value.reshape(self.shape) for blob in bottom), *self.counts, self.gain

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.fill(self.counts)
        self.ops.map(_kinds, bottom[1].value.reshape(self.shape), sums=tuple(self.counts))
        self.ops.map(_cost, *self.operands(bottom), sums=(self.total, self.faults))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx = bottom[0].grad.reshape(self.shape)
            self.ops.map(_gradient, *self.operands(bottom), top[0].grad, self.share, out=dx)
