"""SegAccuracy: DeepLab's pixel accuracy, mean recall and mean IoU."""

import numpy as np

from minicaffe.errors import DataError, NumericError
from minicaffe.layers.base import Blobs, OpsLayer, Reads, Role, describe, require
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, identity, not_finite, where
from minicaffe.schema import pb


def _index_of_peak(x: Term, peak: Term, index: Term) -> Term:
    return where(x >= peak, index, 0)


def _not_finite() -> Exception:
    return NumericError(
        "the scores are not finite; look for such values in the data, or lower the learning rate"
    )


@register_layer("SegAccuracy")
class SegAccuracy(OpsLayer):
    """Score (N, C, H, W) against labels (N, 1, H, W), giving three figures as (1, 1, 1, 3).

    They are pixel accuracy, the mean recall of the classes that occur, and the mean IoU of all
    classes, in which one that neither occurs nor is chosen counts as 1. Ties go to the higher
    class, and every `ignore_label` is left out. With `reset: false` the figures cover all batches
    so far. As in the forks, `metric` changes nothing. There is no gradient.

    Attributes:
        counts: of the latest batch, each class's labels, predictions and hits, as (3, C).
    """

    role = Role.METRIC
    bottom_count = (2, 2)
    backward_reads = Reads.NOTHING
    no_gradient_bottoms = (0, 1)
    param_blocks = ("seg_accuracy_param",)
    settings: pb.SegAccuracyParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.ignore = tuple(self.settings.ignore_label)
        self.counts = self.totals = np.zeros((3, 0), np.int64)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        scores, labels = bottom
        require(
            len(scores.shape) > 1 and scores.shape[1] > 1,
            f"scores {describe(scores)} need a channel for each of at least two classes",
        )
        samples, classes, *sides = scores.shape
        require(
            [n for n in labels.shape if n != 1] == [n for n in (samples, *sides) if n != 1],
            f"expected a label for each pixel of scores {describe(scores)}, and found "
            f"{describe(labels)}; resize one to the other with Interp or Crop",
        )
        outer, _, inner = self.scores_shape = scores.around(1)
        self.work, self.faults = self.ops.zeros((2, outer, 1, inner)), self.ops.zeros(())
        self.index = self.ops.asarray(np.arange(classes).reshape(-1, 1))
        if self.counts.shape[1] != classes:
            self.counts, self.totals = np.zeros((2, 3, classes), np.int64)
        top[0].reshape(1, 1, 1, 3)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        ops, x, (peak, chosen) = self.ops, bottom[0].value.reshape(self.scores_shape), self.work
        ops.fill(self.faults)
        ops.map(not_finite, x, sums=self.faults)
        ops.check(self.faults, _not_finite)
        ops.copy(x[:, :1], peak)
        ops.map(identity, x, peaks=peak)
        ops.fill(chosen)
        ops.map(_index_of_peak, x, peak, self.index, peaks=chosen)
        ops.host(self._count, chosen, bottom[1].value, out=top[0].value)

    def _count(self, chosen: np.ndarray, labels: np.ndarray, top: np.ndarray) -> None:
        classes, labels = self.counts.shape[1], labels.reshape(-1)
        kept = ~np.isin(labels, self.ignore)
        labels = labels[kept]
        bad = labels[~((labels >= 0) & (labels < classes) & (labels == np.floor(labels)))]
        if bad.size:
            raise DataError(
                f'layer "{self.layer_param.name}": label {bad[0]:g} is not one of the {classes} '
                "classes; correct it, or list it as an ignore_label in seg_accuracy_param"
            )
        true, chosen = labels.astype(int), chosen.reshape(-1)[kept].astype(int)
        for row, each in zip(self.counts, (true, chosen, true[true == chosen]), strict=True):
            row[:] = np.bincount(each, minlength=classes)
        self.totals[:] = self.counts if self.settings.reset else self.totals + self.counts
        top[...] = self.figures(self.totals)

    @staticmethod
    def figures(counts: np.ndarray) -> np.ndarray:
        """The top for `counts`, or for the sum of many batches' counts."""
        labelled, predicted, correct = counts
        occurs, union = labelled > 0, labelled + predicted - correct
        accuracy = correct.sum() / (labelled.sum() or 1)
        recall = (correct[occurs] / labelled[occurs]).sum() / (occurs.sum() or 1)
        iou = np.divide(correct, union, out=np.ones(len(union)), where=union > 0)
        return np.array([accuracy, recall, iou.mean()])

    def saved_state(self) -> dict[str, np.ndarray]:
        return {} if self.settings.reset else {"totals": self.totals.copy()}

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        self.totals[:] = state.get("totals", 0)

    def reset_state(self) -> None:
        self.totals[:] = 0
