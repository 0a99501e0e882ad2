"""What the losses share: the divisor, class labels, and the report of faulty values."""

from math import isnan, nan, prod

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import DataError, NetError, NumericError
from minicaffe.layers.base import Blobs, Fraction, OpsLayer, Reads, Role, describe, require
from minicaffe.layers.indices import first_bad_index, first_marked
from minicaffe.ops import Array, Operand
from minicaffe.ops.formula import Term, Terms, maximum, where
from minicaffe.schema import pb

Modes = pb.LossParameter


def ignored_label(settings: pb.LossParameter | pb.AccuracyParameter) -> float:
    """A block's `ignore_label`, or NaN, which no label equals."""
    return float(settings.ignore_label) if settings.HasField("ignore_label") else nan


def pick(value: Term, x: Term, label: Term, index: Term) -> Term:
    """Summed over the classes: the label's `value`, or NaN if any score x is not finite."""
    return where(index == label, value, 0) + (x - x)


def pick_score(x: Term, label: Term, index: Term) -> Term:
    return pick(x, x, label, index)


def _divided(total: Term, divisor: Term) -> Terms:
    return total / maximum(divisor, 1), 1 / maximum(divisor, 1)


class Loss(OpsLayer):
    """A sum of costs, divided by `divisor`, as a blob with no axes.

    Subclasses write `measure`, which adds to `total` and `faults`, and to `valid` if that is the
    divisor. Their backward multiplies by the top's diff and by `share`, which is 1/divisor.
    """

    bottom_count: tuple[int, int | None] = (2, 2)
    backward_reads = Reads.BOTTOM | Reads.SAVED
    role = Role.LOSS
    no_gradient_bottoms: tuple[int, ...] = (1,)
    takes_class_weights = False
    _is_divided = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.layer_param.loss_param
        if settings.weight_by_label_freqs or settings.class_weighting:
            require(
                self.takes_class_weights or self.role is Role.METRIC,
                "weight_by_label_freqs and class_weighting are for SoftmaxWithLoss; remove them",
            )
        require(bottom[0].shape, f"bottom {describe(bottom[0])} needs an axis of samples")
        self.tally = self.ops.zeros((4,))
        self.total, self.valid, self.faults, self.share = (
            self.tally[i : i + 1].reshape(()) for i in range(4)
        )
        self.divisor: Operand = float(bottom[0].shape[0])
        top[0].reshape()

    def normalize(self, default: int, samples: int, positions: int) -> None:
        """Choose the divisor that `loss_param` asks for."""
        settings, mode = self.layer_param.loss_param, default
        if settings.HasField("normalization"):
            mode = settings.normalization
        elif settings.HasField("normalize"):
            mode = Modes.VALID if settings.normalize else Modes.BATCH_SIZE
        sizes = {Modes.FULL: positions, Modes.BATCH_SIZE: samples, Modes.NONE: 1}
        self.divisor = self.valid if mode == Modes.VALID else float(sizes[mode])
        self._is_divided = mode != Modes.NONE

    def rows(self, bottom: Blobs, advice: str = "") -> tuple[int, int]:
        """The samples and the values in each, of bottoms that must agree in both."""
        first = bottom[0]
        for blob in bottom[1:]:
            require(
                (blob.shape[:1], blob.count) == (first.shape[:1], first.count),
                f"{describe(first)} and {describe(blob)} must have the same number of samples "
                f"and of values in each{advice}",
            )
        return first.shape[0], prod(first.shape[1:])

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        raise NotImplementedError

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.fill(self.tally)
        self.measure(bottom, top)
        self.ops.check(self.faults, lambda: self.explain(bottom))
        self.ops.map(_divided, self.total, self.divisor, out=(top[0].value, self.share))

    def top_fractions(self) -> list[Fraction]:
        if type(self).forward is not Loss.forward:  # A subclass's top may be anything.
            return []
        total, valid, *_ = self.on_host(self.tally).tolist()
        count = self.divisor if isinstance(self.divisor, float) else valid
        return [(total, count if self._is_divided else None)]

    def label_problem(self, bottom: Blobs) -> str | None:
        """What is wrong with labels that are finite, if anything."""
        return None

    def explain(self, bottom: Blobs) -> Exception:
        """Find on the host what `measure` counted."""
        for index, blob in enumerate(bottom):
            if found := first_marked(blob, ~np.isfinite(blob.read())):
                if index and index in self.no_gradient_bottoms:
                    return DataError(f"the labels are not finite: found {found}; check the data")
                return NumericError(
                    f"the scores are not finite: found {found}; look for such values in the "
                    "data, or lower the learning rate"
                )
        if problem := self.label_problem(bottom):
            return DataError(problem)
        return NumericError(
            "a recent batch held a score that is not finite or a label that is not valid; "
            "run on the CPU to see which"
        )


class ClassLoss(Loss):
    """A loss whose second bottom holds one class index for each position of the first.

    Scores are viewed as (outer, classes, inner), and labels as (outer, 1, inner). A formula finds
    the label's class by comparing the label with `index`, so nothing is indexed by a label.
    """

    ignore = nan

    def split(self, scores: Blob) -> tuple[int, int, int]:
        """Outer, classes and inner. By default, all of a sample's values are classes."""
        return scores.shape[0], prod(scores.shape[1:]), 1

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        require(
            not self.layer_param.loss_param.signed_labels,
            "signed_labels is for SigmoidCrossEntropyLoss and HingeLossMultiLabel, and this layer "
            "takes class indices; remove it",
        )
        scores, labels = bottom[:2]
        outer, classes, inner = self.scores_shape = self.split(scores)
        self.labels_shape = (outer, 1, inner)
        require(classes, f"scores {describe(scores)} have no classes")
        if labels.count != outer * inner:
            advice = ""
            if labels.count == scores.count:
                advice = (
                    ". For multi-label targets use SigmoidCrossEntropyLoss or "
                    "HingeLossMultiLabel; turn one-hot labels into indices"
                )
            raise NetError(
                f"expected {outer * inner} class indices for scores {describe(scores)}, and "
                f"labels {describe(labels)} hold {labels.count} values{advice}"
            )
        require(
            self.role is Role.METRIC or (labels.shape or (1,))[0] == scores.shape[0],
            f"{describe(scores)} and {describe(labels)} must have the same number of samples",
        )
        self.classes = float(classes)
        self.index = self.ops.asarray(np.arange(classes).reshape(-1, 1))

    def operands(self, bottom: Blobs) -> tuple[Array, Array, Array]:
        """The scores, the labels and the class indices, lined up."""
        scores, labels = bottom[0].value, bottom[1].value
        return scores.reshape(self.scores_shape), labels.reshape(self.labels_shape), self.index

    def label_problem(self, bottom: Blobs) -> str | None:
        classes = self.scores_shape[1]
        found = first_bad_index(bottom[1], classes, self.ignore)
        advice = ""
        blocks = {"loss_param", "accuracy_param"}.intersection(self.param_blocks)
        if blocks and self.scores_shape[2] > 1 and isnan(self.ignore):
            advice = f"; if it marks unlabelled pixels, make it the {min(blocks)}.ignore_label"
        return found and (
            f"label {found} is not a class index: scores {describe(bottom[0])} have {classes} "
            f"classes, so labels must be whole numbers in 0..{classes - 1}{advice}"
        )
