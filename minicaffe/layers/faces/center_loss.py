"""CenterLoss: draws each feature towards a learned centre of its class."""

from math import prod

from minicaffe.layers.base import Blobs, Reads, describe, require
from minicaffe.layers.indices import bad_index, first_bad_index
from minicaffe.layers.loss.base import Loss
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, Terms, not_finite
from minicaffe.schema import pb


def _offset(x: Term, centre: Term) -> Terms:
    d = x - centre
    return d, 0.5 * d * d, not_finite(x)


def _feature_gradient(d: Term, weight: Term, share: Term) -> Term:
    return d * (weight * share)


def _centre_step(d: Term, members: Term) -> Term:
    return -d / (members + 1)


@register_layer("CenterLoss")
class CenterLoss(Loss):
    """Σ |x − c[label]|² / 2N, with x flattened from `axis` (1) on and centres c (num_output, K).

    A centre's diff is no derivative but the paper's step: Σ (c − x) / (n + 1) over its n samples
    in the batch, whatever the loss weight.
    """

    backward_reads = Reads.NOTHING
    param_blocks = ("center_loss_param",)
    settings: pb.CenterLossParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        require(settings.num_output > 0, "center_loss_param needs a num_output above 0")
        width = prod(bottom[0].shape[bottom[0].axis(settings.axis) :])
        self.blobs.add_blob(settings.num_output, width, filler=settings.center_filler)
        self.offsets = self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        (x, labels), (classes, width) = bottom, self.blobs[0].shape
        axis = x.axis(self.settings.axis)
        samples = prod(x.shape[:axis])
        require(
            prod(x.shape[axis:]) == width,
            f"its centres have {width} values each, and the features are {describe(x)}; give the "
            "net inputs of the size it was built for",
        )
        require(
            labels.count == samples,
            f"expected {samples} class indices for {describe(x)}, and labels {describe(labels)} "
            f"hold {labels.count} values",
        )
        self.divisor = float(samples)
        self.offsets.reshape(1, samples, width)
        self.labels, self.members = self.ops.zeros((1, samples)), self.ops.zeros((1, samples, 1))
        self.class_sizes = self.ops.zeros((1, classes, 1))

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        ops, d = self.ops, self.offsets.value
        ops.copy(bottom[1].value.reshape(self.labels.shape), self.labels)
        ops.map(bad_index, self.labels, float(self.settings.num_output), sums=self.faults)
        ops.gather(self.blobs[0].value[None], self.labels, d)
        ops.map(_offset, bottom[0].value.reshape(d.shape), d, out=d, sums=(self.total, self.faults))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        ops, d = self.ops, self.offsets.value
        if self.param_propagate_down[0]:
            ops.fill(self.class_sizes)
            ops.fill(self.members, 1.0)
            ops.scatter(self.members, self.labels, self.class_sizes)
            ops.gather(self.class_sizes, self.labels, self.members)
            ops.map(_centre_step, d, self.members, out=self.offsets.grad)
            ops.scatter(self.offsets.grad, self.labels, self.blobs[0].grad[None])
        if propagate_down[0]:
            dx = bottom[0].grad.reshape(d.shape)
            ops.map(_feature_gradient, d, top[0].grad, self.share, out=dx)

    def label_problem(self, bottom: Blobs) -> str | None:
        classes = self.settings.num_output
        found = first_bad_index(bottom[1], classes)
        return found and (
            f"label {found} is not a class index: num_output is {classes}, so labels must be "
            f"whole numbers in 0..{classes - 1}"
        )
