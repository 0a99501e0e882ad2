"""The three hinge losses. `hinge_loss_param.norm` makes their power p 1 (L1) or 2 (L2)."""

import logging
from math import nan

from minicaffe.layers.base import Blobs, Layer
from minicaffe.layers.indices import bad_index
from minicaffe.layers.loss.base import ClassLoss, Loss, ignored_label, pick_score
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, Terms, maximum, not_finite, where
from minicaffe.schema import pb

logger = logging.getLogger(__name__)


def _power(layer: Layer) -> float:
    return 2.0 if layer.layer_param.hinge_loss_param.norm == pb.HingeLossParameter.L2 else 1.0


def _cost(margin: Term, power: Term) -> Term:
    return maximum(margin, 0) * where(power == 2, margin, 1)


def _slope(margin: Term, power: Term) -> Term:
    """The derivative of `_cost`. It is 0 exactly on the margin."""
    return where(margin > 0, where(power == 2, 2 * margin, 1), 0)


def _one_against_all(x: Term, label: Term, index: Term, power: Term, classes: Term) -> Terms:
    y = where(index == label, 1, -1)
    return _cost(1 - y * x, power), not_finite(x) + bad_index(label, classes)


def _one_against_all_gradient(
    x: Term, label: Term, index: Term, power: Term, weight: Term, share: Term
) -> Term:
    y = where(index == label, 1, -1)
    return -y * _slope(1 - y * x, power) * (weight * share)


@register_layer("HingeLoss")
class HingeLoss(ClassLoss):
    """One against all: Σ max(0, 1 − y·s)^p / N, with y = +1 for the label's class, else −1.

    Scores N×C×H×W are C·H·W classes, and there is one label a sample.
    """

    param_blocks = ("hinge_loss_param",)
    settings: pb.HingeLossParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.power = _power(self)

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        operands = (*self.operands(bottom), self.power, self.classes)
        self.ops.map(_one_against_all, *operands, sums=(self.total, self.faults))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            operands = (*self.operands(bottom), self.power, top[0].grad, self.share)
            dx = bottom[0].grad.reshape(self.scores_shape)
            self.ops.map(_one_against_all_gradient, *operands, out=dx)


def _multi_label(x: Term, label: Term, ignore: Term, zero: Term, power: Term) -> Terms:
    cost = _cost(1 - where(label > 0, x, -x), power)
    return where((label == ignore) | (label == zero), 0, cost), not_finite(x) + not_finite(label)


def _multi_label_gradient(
    x: Term, label: Term, ignore: Term, zero: Term, power: Term, weight: Term, share: Term
) -> Term:
    y = where(label > 0, 1, -1)
    ignored = (label == ignore) | (label == zero)
    return where(ignored, 0, -y * _slope(1 - y * x, power) * (weight * share))


@register_layer("HingeLossMultiLabel")
class HingeLossMultiLabel(Loss):
    """Σ max(0, 1 − y·s)^p / N, with y = +1 where the label is above 0, else −1.

    There is a label for every score. Those equal to `loss_param.ignore_label` cost nothing,
    and with `loss_param.signed_labels` nor does 0.
    """

    param_blocks = ("hinge_loss_param", "loss_param")
    settings: pb.HingeLossParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.layer_param.loss_param
        self.options = (
            ignored_label(settings),
            0.0 if settings.signed_labels else nan,
            _power(self),
        )
        if settings.HasField("normalization") or settings.HasField("normalize"):
            logger.warning(
                'Layer "%s": the normalization is ignored; a hinge loss divides by the batch size.',
                self.layer_param.name,
            )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.rows(bottom, "; for one class index a sample, use HingeLoss")

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        x, labels = bottom[0].value, bottom[1].value.reshape(bottom[0].shape)
        self.ops.map(_multi_label, x, labels, *self.options, sums=(self.total, self.faults))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            x, labels = bottom[0].value, bottom[1].value.reshape(bottom[0].shape)
            operands = (x, labels, *self.options, top[0].grad, self.share)
            self.ops.map(_multi_label_gradient, *operands, out=bottom[0].grad)


def _margin(x: Term, label: Term, index: Term, own: Term) -> Term:
    return where(index == label, 0, x - own + 1)


def _multiclass(x: Term, label: Term, index: Term, own: Term, power: Term, classes: Term) -> Terms:
    margin = _margin(x, label, index, own)
    return _slope(margin, power), _cost(margin, power), not_finite(x) + bad_index(label, classes)


def _multiclass_gradient(
    x: Term, label: Term, index: Term, own: Term, pull: Term, power: Term, weight: Term, share: Term
) -> Term:
    slope = _slope(_margin(x, label, index, own), power)
    return where(index == label, -pull, slope) * (weight * share)


@register_layer("MulticlassHingeLoss")
class MulticlassHingeLoss(HingeLoss):
    """The textbook SVM loss: the mean over samples of Σ max(0, s_j − s_y + 1)^p for j ≠ y."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        # For each sample: its label's score, and the summed slopes of the other classes.
        self.sums = self.ops.zeros((2, *self.labels_shape))
        self.own, self.pull = self.sums

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        ops, operands = self.ops, self.operands(bottom)
        ops.fill(self.sums)
        ops.map(pick_score, *operands, sums=self.own)
        sums = (self.pull, self.total, self.faults)
        ops.map(_multiclass, *operands, self.own, self.power, self.classes, sums=sums)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            operands = (*self.operands(bottom), self.own, self.pull, self.power)
            dx = bottom[0].grad.reshape(self.scores_shape)
            self.ops.map(_multiclass_gradient, *operands, top[0].grad, self.share, out=dx)
