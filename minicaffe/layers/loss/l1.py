"""L1Loss, as NVCaffe and FlowNet read it."""

from math import inf

import numpy as np

from minicaffe.errors import NumericError
from minicaffe.layers.base import Blobs, Reads, require
from minicaffe.layers.indices import first_marked
from minicaffe.layers.loss.base import Loss
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import Term, Terms, not_finite, sqrt, where
from minicaffe.schema import pb


def _compare(a: Term, b: Term, nan_fault: Term) -> Terms:
    """The difference, the count of those that are known, and the count of faults."""
    d = a - b
    faults = sum(where(x == x, not_finite(x), nan_fault) for x in (a, b))
    return d, where(d == d, 1, 0), where(d == d, 0, nan_fault) + faults


def _absolute(d: Term, plateau: Term) -> Term:
    return where(abs(d) >= plateau, abs(d), 0)  # NaN fails every comparison


def _absolute_slope(d: Term, plateau: Term, at_zero: Term, *factors: Term) -> Term:
    direction, weight, share = factors
    slope = where(d > 0, 1, where(d < 0, -1, at_zero))
    return where(abs(d) >= plateau, slope * (direction * weight * share), 0)


def _square(d: Term, scale: Term) -> Term:
    return where(d == d, scale * d * d, 0)


def _length(square: Term, plateau: Term, epsilon: Term, scale: Term) -> Terms:
    """What a location's differences are multiplied by to give their gradients, and its cost."""
    is_flat = square < plateau * plateau
    length = sqrt(where(is_flat, 0, square) + epsilon)
    return where(is_flat | (length == 0), 0, scale / length), length


def _length_slope(d: Term, factor: Term, direction: Term, weight: Term, share: Term) -> Term:
    return where(d == d, d * factor * (direction * weight * share), 0)


def _quotient(a: Term, b: Term) -> Term:
    return a / b


@register_layer("L1Loss")
class L1Loss(Loss):
    """Σ |d| / N, for d = a − b. Both bottoms have gradients, which are 0 where d is.

    FlowNet's reading applies in the dialect "flownet", with an `l1_loss_param`, or with one bottom,
    which is then d. There a NaN is an unknown value, without cost or gradient, the slope at 0 is
    −1, and |d| below `plateau` is left out. With `l2_per_location`, each location of (N, C, ...)
    costs sqrt(s + `epsilon`), where s is Σ d² over the channels, divided by C if
    `l2_prescale_by_channels`, and 0 if below `plateau`². With `normalize_by_num_entries`, the
    divisor is the number of known values over C.
    """

    bottom_count = (1, 2)
    no_gradient_bottoms = ()
    backward_reads = Reads.NOTHING
    param_blocks = ("l1_loss_param",)
    settings: pb.L1LossParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        spec, settings = self.layer_param, self.settings
        self.is_flownet = (
            spec.dialect == "flownet" or spec.HasField("l1_loss_param") or len(bottom) == 1
        )
        require(
            0 <= settings.epsilon < inf and 0 <= settings.plateau < inf,
            f"epsilon is {settings.epsilon:g} and plateau {settings.plateau:g}; both must be "
            "finite and at least 0",
        )
        self.difference, self.locations = self.scratch_blob(), self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        samples, values = self.rows(bottom)
        self.channels = max((*bottom[0].shape, 1)[1], 1)
        self.difference.reshape(samples, self.channels, values // self.channels)
        self.locations.reshape(samples, 1, values // self.channels)
        if self.settings.normalize_by_num_entries:
            self.divisor = self.valid

    def _lined_up(self, array: Array) -> Array:
        return array.reshape(self.difference.shape)

    def measure(self, bottom: Blobs, top: Blobs) -> None:
        ops, settings, d = self.ops, self.settings, self.difference.value
        a = self._lined_up(bottom[0].value)
        b = self._lined_up(bottom[1].value) if len(bottom) > 1 else 0.0
        ops.map(_compare, a, b, float(not self.is_flownet), out=d, sums=(self.valid, self.faults))
        ops.map(_quotient, self.valid, float(self.channels), out=self.valid)
        if settings.l2_per_location:
            scale = 1 / self.channels if settings.l2_prescale_by_channels else 1.0
            locations = self.locations.value
            ops.fill(locations)
            ops.map(_square, d, scale, sums=locations)
            operands = (locations, settings.plateau, settings.epsilon, scale)
            ops.map(_length, *operands, out=locations, sums=self.total)
        else:
            ops.map(_absolute, d, settings.plateau, sums=self.total)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        for blob, wanted, direction in zip(bottom, propagate_down, (1.0, -1.0), strict=False):
            if not wanted:
                continue
            d, dx = self.difference.value, self._lined_up(blob.grad)
            factors = (direction, top[0].grad, self.share)
            if self.settings.l2_per_location:
                self.ops.map(_length_slope, d, self.locations.value, *factors, out=dx)
            else:
                at_zero = -1.0 if self.is_flownet else 0.0
                self.ops.map(_absolute_slope, d, self.settings.plateau, at_zero, *factors, out=dx)

    def explain(self, bottom: Blobs) -> Exception:
        for blob in bottom if self.is_flownet else ():
            if found := first_marked(blob, np.isinf(blob.read())):
                return NumericError(
                    f"a value is infinite: found {found}; mark unknown values with NaN, or lower "
                    "the learning rate"
                )
        return super().explain(bottom)
