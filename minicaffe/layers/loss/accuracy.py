"""Accuracy: the share of labels that are among the best scores."""

from minicaffe.blob import Blob
from minicaffe.layers.base import Blobs, Fraction, Reads, Role, describe, require
from minicaffe.layers.indices import bad_index
from minicaffe.layers.loss.base import ClassLoss, ignored_label, pick_score
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, Terms, maximum, not_finite, where
from minicaffe.schema import pb


def _rank(x: Term, own: Term) -> Term:
    return where(x >= own, 1, 0)


def _rank_from_lowest(x: Term, own: Term) -> Term:
    return where(x <= own, 1, 0)


def _hits(rank: Term, own: Term, label: Term, top_k: Term, classes: Term, ignore: Term) -> Terms:
    valid = where(label == ignore, 0, 1)
    faults = not_finite(own) + valid * bad_index(label, classes)
    return where(rank <= top_k, valid, 0), valid, faults


def _class_hits(rank: Term, label: Term, index: Term, top_k: Term, ignore: Term) -> Terms:
    member = where(label == ignore, 0, where(index == label, 1, 0))
    return where(rank <= top_k, member, 0), member


def _rate(hits: Term, members: Term) -> Term:
    return hits / maximum(members, 1)


@register_layer("Accuracy")
class Accuracy(ClassLoss):
    """A label is a hit if fewer than `top_k` other classes score as much or more.

    So ties are misses. With `min_is_better`, the lowest scores rank first. Labels equal to
    `ignore_label` do not count, and with none left the result is 0. A second top receives each
    class's accuracy. There is no gradient.
    """

    top_count = (1, 2)
    backward_reads = Reads.NOTHING
    role = Role.METRIC
    no_gradient_bottoms = (0, 1)
    param_blocks = ("accuracy_param",)
    settings: pb.AccuracyParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.ignore, self.top_k = ignored_label(self.settings), float(self.settings.top_k)

    def split(self, scores: Blob) -> tuple[int, int, int]:
        return scores.around(self.settings.axis)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        classes = self.scores_shape[1]
        require(
            1 <= self.top_k <= classes,
            f"top_k is {self.settings.top_k}; it must be from 1 to the {classes} classes of "
            f"{describe(bottom[0])}",
        )
        self.divisor = self.valid
        self.sums = self.ops.zeros((2, *self.labels_shape))
        self.by_class = self.ops.zeros((2, classes, 1))
        for blob in top[1:]:
            blob.reshape(classes)

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        ops, (x, labels, index), (own, rank) = self.ops, self.operands(bottom), self.sums
        ops.fill(self.sums)
        ops.map(pick_score, x, labels, index, sums=own)
        ops.map(_rank_from_lowest if self.settings.min_is_better else _rank, x, own, sums=rank)
        sums = (self.total, self.valid, self.faults)
        ops.map(_hits, rank, own, labels, self.top_k, self.classes, self.ignore, sums=sums)
        if len(top) > 1:
            hits, members = self.by_class
            ops.fill(self.by_class)
            ops.map(_class_hits, rank, labels, index, self.top_k, self.ignore, sums=(hits, members))
            ops.map(_rate, hits, members, out=top[1].value.reshape(-1, 1))

    def top_fractions(self) -> list[Fraction]:
        hits, members = self.on_host(self.by_class)
        overall = super().top_fractions()
        return overall and [*overall, (hits, members)]
