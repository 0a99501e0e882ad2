"""What the batch normalisations share."""

from math import prod

from minicaffe.blob import Blob
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.ops import Array, Operand
from minicaffe.ops.formula import Formula, Term, Terms, identity, maximum, sqrt

_SAMPLED = 8  # One value in this many goes into the first estimate of the mean.
_LEAST_RUN = 16  # pixels that make a vector


def inverse_deviation(variance: Term, eps: Term) -> Term:
    return 1 / sqrt(variance + eps)


def standardised(x: Term, mean: Term, inverse: Term) -> Term:
    return (x - mean) * inverse


def affine(z: Term, gain: Term, shift: Term) -> Term:
    return z * gain + shift


def _deviations(x: Term, sampled: Term, share: Term) -> Terms:
    deviation = x - sampled * share
    return deviation, deviation * deviation


def _moments(total: Term, squares: Term, sampled: Term, *numbers: Term) -> Terms:
    sampled_share, share, eps = numbers
    offset = total * share
    variance = maximum(squares * share - offset * offset, 0)
    return sampled * sampled_share + offset, variance, inverse_deviation(variance, eps)


def _projections(dy: Term, z: Term) -> Terms:
    return dy, dy * z


def _along(dy: Term, z: Term) -> Term:
    return dy * z


def _fixed_gradient(dy: Term, inverse: Term, gain: Term) -> Term:
    return dy * (inverse * gain)


def _batch_gradient(dy: Term, z: Term, total: Term, along: Term, share: Term, *rest: Term) -> Term:
    return _fixed_gradient(dy - (total + z * along) * share, *rest)


class Standardise(OpsLayer):
    """z = (x − mean)·inverse for each channel, and then perhaps z·gain + shift.

    Subclasses say where the statistics are stored, and which blobs are the gain and the shift.
    """

    in_place = True
    eps: float
    uses_batch_statistics: bool
    """They are the batch's own, and backward goes through them."""
    affine_blobs: tuple[int, ...] = ()

    def load_statistics(self) -> None:
        """Set `mean` and `inverse` from the blobs."""
        raise NotImplementedError

    def store_statistics(self) -> None:
        """Take the batch's `mean` and `variance` into the blobs."""

    @property
    def backward_reads(self) -> Reads:  # type: ignore[override]
        """As in Caffe, backward has its own copy of z. Without a gain, z is the top."""
        top_is_needed = self.uses_batch_statistics and not self.affine_blobs
        return Reads.TOP | Reads.SAVED if top_is_needed else Reads.NOTHING

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(self.eps >= 0, f"eps is {self.eps:g}; it cannot be negative")
        self.z = self.scratch_blob()
        self.mixes_records = self.uses_batch_statistics

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        require(
            bottom[0].count or not self.uses_batch_statistics,
            f"bottom {describe(bottom[0])} is empty, so it has no batch statistics",
        )
        channels, expected = shape[1] if len(shape) > 1 else 1, self.blobs[0].count
        require(
            channels == expected,
            f"it was built for {expected} channels, and the bottom is {describe(bottom[0])}",
        )
        self.lined_up = (channels,) + (1,) * (len(shape) - 2)
        self.planes = (prod(shape[:1]), channels, prod(shape[2:]))
        self.samples = max(bottom[0].count // max(channels, 1), 1)
        self.mean, self.variance, self.inverse = self.ops.zeros((3, *self.lined_up))
        self.sums = self.ops.zeros((3, *self.lined_up))
        for blob in (top[0], self.z):
            blob.reshape(*shape)

    def per_channel(self, index: int) -> Array:
        return self.blobs[index].value.reshape(self.lined_up)

    def measure(self, x: Array) -> None:
        """Set `mean`, the biased `variance`, and `inverse`.

        Squares are summed around the mean of an eighth of the values. That lies within √8 standard
        deviations of the true mean whatever the values are, so little of the sum cancels.
        """
        ops, (sampled, total, squares), (images, _, pixels) = self.ops, self.sums, self.planes
        part = x.reshape(self.planes)[: -(-images // _SAMPLED)]
        if images < _SAMPLED and pixels >= _SAMPLED * _LEAST_RUN:
            part = x.reshape(self.planes)[..., : -(-pixels // _SAMPLED)]
        share = 1 / (part.shape[0] * part.shape[2])
        ops.fill(self.sums)
        ops.map(identity, part, sums=sampled.reshape(-1, 1))
        ops.map(_deviations, x, sampled, share, sums=(total, squares))
        moments = (self.mean, self.variance, self.inverse)
        ops.map(_moments, total, squares, sampled, share, 1 / self.samples, self.eps, out=moments)

    def _z(self, top: Blobs) -> Blob:
        return self.z if self.affine_blobs and self.runs_backward else top[0]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, z = bottom[0].value, self._z(top).value
        if self.uses_batch_statistics:
            self.measure(x)
            self.store_statistics()
        else:
            self.load_statistics()
        self.ops.map(standardised, x, self.mean, self.inverse, out=z)
        if self.affine_blobs:
            self.ops.map(affine, z, *map(self.per_channel, self.affine_blobs), out=top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        ops, dy, z = self.ops, top[0].grad, self._z(top).value
        terms: list[tuple[Formula, list[Array]]] = [(_along, [dy, z]), (identity, [dy])]
        for index, (formula, inputs) in zip(self.affine_blobs, terms, strict=False):
            if self.param_propagate_down[index]:
                ops.map(formula, *inputs, sums=self.blobs[index].grad.reshape(self.lined_up))
        if not propagate_down[0]:
            return
        gain: Operand = self.per_channel(self.affine_blobs[0]) if self.affine_blobs else 1.0
        if self.uses_batch_statistics:
            _, total, along = self.sums
            ops.fill(self.sums)
            ops.map(_projections, dy, z, sums=(total, along))
            statistics = (total, along, 1 / self.samples, self.inverse, gain)
            ops.map(_batch_gradient, dy, z, *statistics, out=bottom[0].grad)
        else:
            ops.map(_fixed_gradient, dy, self.inverse, gain, out=bottom[0].grad)

    def onnx_statistics(self, graph: Graph, x: str, rank: int) -> tuple[str, str]:
        """The batch's mean and variance."""
        axes = [axis for axis in range(rank) if axis != 1]
        mean = graph.reduce("Mean", x, axes)
        centred = graph.node("Sub", x, mean)
        return mean, graph.reduce("Mean", graph.node("Mul", centred, centred), axes)

    def onnx_from_batch(self, graph: Graph, x: str, mean: str, variance: str) -> str:
        z = graph.formula(
            standardised, x, mean, graph.formula(inverse_deviation, variance, self.eps)
        )
        return self._onnx_affine(graph, z)

    def _onnx_affine(self, graph: Graph, z: str) -> str:
        operands = list(map(self.per_channel, self.affine_blobs))
        return graph.formula(affine, z, *operands) if operands else z

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, rank = inputs[0], len(bottom[0].shape)
        if self.uses_batch_statistics:
            return [self.onnx_from_batch(graph, x, *self.onnx_statistics(graph, x, rank))]
        self.load_statistics()
        if rank <= 2:
            return [
                self._onnx_affine(graph, graph.formula(standardised, x, self.mean, self.inverse))
            ]
        z = graph.affine(x, self.inverse, mean=self.mean)
        return [
            graph.affine(z, *map(self.per_channel, self.affine_blobs)) if self.affine_blobs else z
        ]
