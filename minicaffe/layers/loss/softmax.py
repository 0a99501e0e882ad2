"""The losses on class probabilities: SoftmaxWithLoss, InfogainLoss, MultinomialLogisticLoss."""

import logging

import numpy as np

from minicaffe.blob import Blob
from minicaffe.layers.activation.softmax import Exponentials
from minicaffe.layers.base import Blobs, Reads, describe, require
from minicaffe.layers.indices import bad_index
from minicaffe.layers.loss.base import ClassLoss, Modes, ignored_label, pick, pick_score
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import Term, Terms, exp, log, maximum, not_finite, where
from minicaffe.schema import pb, read_blob

logger = logging.getLogger(__name__)

# Caffe raises probabilities to a floor before taking logarithms, which caps each cost.
SOFTMAX_FLOOR = float(np.finfo(np.float32).tiny)
LOGISTIC_FLOOR = 1e-20


def _exponentials(x: Term, label: Term, index: Term, peak: Term) -> Terms:
    value = exp(x - peak)
    return value, pick(value, x, label, index)


def _log_cost(
    own: Term, total: Term, least: Term, label: Term, classes: Term, ignore: Term
) -> Terms:
    """The cost, the count of valid labels and the count of faults, for one position."""
    ignored = label == ignore
    cost = where(ignored, 0, -log(maximum(own / total, least)))
    faults = not_finite(own) + where(ignored, 0, bad_index(label, classes))
    return cost, where(ignored, 0, 1), faults


def _weighted_cost(factor: Term, *operands: Term) -> Terms:
    cost, valid, faults = _log_cost(*operands)
    return factor * cost, valid, faults


def _kept_exponentials(x: Term, label: Term, index: Term, peak: Term) -> Terms:
    value, own = _exponentials(x, label, index, peak)
    return value, value, own


def _softmax_gradient(
    value: Term, label: Term, index: Term, total: Term, ignore: Term, weight: Term, share: Term
) -> Term:
    error = value / total - where(index == label, 1, 0)
    return where(label == ignore, 0, error * (weight * share))


def _weighted_gradient(factor: Term, *operands: Term) -> Term:
    return factor * _softmax_gradient(*operands)


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(ClassLoss):
    """−Σ log p[label] / Z, where p is the softmax along `axis` (1).

    Z follows `loss_param.normalization`, and is by default the number of labels that are not
    `ignore_label`. A second top receives p. With `weight_by_label_freqs`, each term is multiplied
    by `class_weighting[label]`, and Z stays as it is.
    """

    top_count = (1, 2)
    takes_class_weights = True
    is_weighted = False
    param_blocks: tuple[str, ...] = ("softmax_param", "loss_param")
    settings: pb.SoftmaxParameter | pb.InfogainLossParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.ignore = ignored_label(self.layer_param.loss_param)
        self.backward_reads = Reads.BOTTOM | Reads.TOP if len(top) > 1 else Reads.BOTTOM
        self.exponentials = self.scratch_blob()
        kind, settings = self.layer_param.softmax_param.normalize_type, self.layer_param.loss_param
        require(kind == "Softmax", f'normalize_type "{kind}" is not supported; only "Softmax" is')
        self.is_weighted = self.takes_class_weights and settings.weight_by_label_freqs
        if self.takes_class_weights and settings.class_weighting and not self.is_weighted:
            logger.warning(
                'Layer "%s": class_weighting is ignored without weight_by_label_freqs: true, as in '
                "SegNet.",
                self.layer_param.name,
            )

    def split(self, scores: Blob) -> tuple[int, int, int]:
        return scores.around(self.settings.axis)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.normalize(Modes.VALID, self.scores_shape[0], bottom[1].count)
        self.softmax = Exponentials(self.ops, self.scores_shape)
        self.exponentials.reshape(*self.scores_shape)
        for blob in top[1:]:
            blob.reshape(*bottom[0].shape)
        if self.is_weighted:
            self.class_weights = self.ops.asarray(self._read_weights(bottom[0])).reshape(1, -1, 1)
            self.factors = self.ops.zeros(self.labels_shape)

    def _read_weights(self, scores: Blob) -> np.ndarray:
        weights = np.array(self.layer_param.loss_param.class_weighting)
        require(
            len(weights) == self.scores_shape[1],
            f"scores {describe(scores)} have {self.scores_shape[1]} classes, and there are "
            f"{len(weights)} class_weighting values; give one for each class",
        )
        is_usable = np.isfinite(weights) & (weights >= 0)
        require(is_usable.all(), "every class_weighting must be finite, and 0 or more")
        return weights

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        softmax, (x, labels, index) = self.softmax, self.operands(bottom)
        if len(top) > 1:
            softmax.forward(x, top[1].value)
        softmax.begin(x)
        own, total = softmax.spare, softmax.total
        formula, kept = _exponentials, tuple[Array, ...]()
        if self.runs_backward:
            formula, kept = _kept_exponentials, (self.exponentials.value,)
        self.ops.map(formula, x, labels, index, softmax.peak, out=kept, sums=(total, own))
        operands = (own, total, SOFTMAX_FLOOR, labels, self.classes, self.ignore)
        sums = (self.total, self.valid, self.faults)
        if self.is_weighted:
            factors = self.factors
            self.ops.gather(self.class_weights, labels.reshape(1, -1), factors.reshape(1, -1, 1))
            self.ops.map(_weighted_cost, factors, *operands, sums=sums)
        else:
            self.ops.map(_log_cost, *operands, sums=sums)

    def gradient(self, bottom: Blobs, weight: Array, dx: Array) -> None:
        _, labels, index = self.operands(bottom)
        operands = (self.exponentials.value, labels, index, self.softmax.total, self.ignore)
        if self.is_weighted:
            self.ops.map(_weighted_gradient, self.factors, *operands, weight, self.share, out=dx)
        else:
            self.ops.map(_softmax_gradient, *operands, weight, self.share, out=dx)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx = bottom[0].grad.reshape(self.scores_shape)
            self.gradient(bottom, top[0].grad, dx)
            if len(top) > 1:
                self.softmax.backward(top[1].grad, top[1].value, dx, accumulate=True)


def _information(p: Term, gain: Term, x: Term) -> Terms:
    return gain, -gain * log(maximum(p, LOGISTIC_FLOOR)), not_finite(x) + not_finite(gain)


def _counts(label: Term, classes: Term, ignore: Term) -> Terms:
    """The row of H to take, the count of valid labels and the count of faults."""
    ignored = label == ignore
    fault = where(ignored, 0, bad_index(label, classes))
    return where(ignored | (fault > 0), -1, label), where(ignored, 0, 1), fault


def _information_gradient(p: Term, gain: Term, row_total: Term, weight: Term, share: Term) -> Term:
    return (p * row_total - gain) * (weight * share)


@register_layer("InfogainLoss")
class InfogainLoss(SoftmaxWithLoss):
    """−Σ H[label, k]·log p[k] / Z over positions and classes k; the rest is SoftmaxWithLoss's.

    H is K×K, from the file `source` or from a third bottom.
    """

    bottom_count = (2, 3)
    no_gradient_bottoms = (1, 2)
    takes_class_weights = False
    param_blocks = ("infogain_loss_param", "loss_param")
    settings: pb.InfogainLossParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        self.probabilities, self.gains = self.scratch_blob(), self.scratch_blob()
        if len(bottom) < 3:
            source = self.settings.source
            require(source, "give the matrix H as a third bottom or as infogain_loss_param.source")
            classes = self.split(bottom[0])[1]
            self.stored = Blob((classes, classes), source, self.context.device)
            if not self.context.dry:
                matrix = read_blob(self.resolve_path(source))
                self.stored.reshape(*matrix.shape)
                self.stored.data = matrix
                require(np.isfinite(self.stored.read()).all(), f'H in "{source}" is not finite')

    def matrix(self, bottom: Blobs) -> Blob:
        return bottom[2] if len(bottom) > 2 else self.stored

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        outer, classes, inner = self.scores_shape
        require(
            self.matrix(bottom).count == classes**2,
            f"scores {describe(bottom[0])} have {classes} classes, so H must be "
            f"{classes}x{classes}; found {describe(self.matrix(bottom))}",
        )
        self.probabilities.reshape(outer, classes, inner)
        self.gains.reshape(outer, inner, classes)
        self.chosen, self.row_totals = self.ops.zeros((2, *self.labels_shape))

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        ops, (x, labels, _) = self.ops, self.operands(bottom)
        p, gains, classes = self.probabilities.value, self.gains.value, self.scores_shape[1]
        self.softmax.forward(x, p)
        if len(top) > 1:
            ops.copy(p, top[1].value.reshape(self.scores_shape))
        counts = (self.valid, self.faults)
        ops.map(_counts, labels, self.classes, self.ignore, out=self.chosen, sums=counts)
        matrix = self.matrix(bottom).value.reshape(1, classes, classes)
        ops.gather(matrix, self.chosen.reshape(1, -1), gains.reshape(1, -1, classes))
        ops.fill(self.row_totals)
        sums = (self.row_totals, self.total, self.faults)
        ops.map(_information, p, gains.swapaxes(1, 2), x, sums=sums)

    def gradient(self, bottom: Blobs, weight: Array, dx: Array) -> None:
        operands = (self.probabilities.value, self.gains.value.swapaxes(1, 2), self.row_totals)
        self.ops.map(_information_gradient, *operands, weight, self.share, out=dx)


def _logistic_gradient(p: Term, label: Term, index: Term, weight: Term, share: Term) -> Term:
    return where(index == label, -(weight * share) / maximum(p, LOGISTIC_FLOOR), 0)


@register_layer("MultinomialLogisticLoss")
class MultinomialLogisticLoss(ClassLoss):
    """−Σ log p[label] / N, where the bottom holds probabilities p."""

    backward_reads = Reads.BOTTOM

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.own = self.ops.zeros(self.labels_shape)

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        p, labels, index = self.operands(bottom)
        self.ops.fill(self.own)
        self.ops.map(pick_score, p, labels, index, sums=self.own)
        operands = (self.own, 1.0, LOGISTIC_FLOOR, labels, self.classes, self.ignore)
        self.ops.map(_log_cost, *operands, sums=(self.total, self.valid, self.faults))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            operands = (*self.operands(bottom), top[0].grad, self.share)
            self.ops.map(
                _logistic_gradient, *operands, out=bottom[0].grad.reshape(self.scores_shape)
            )
