"""BatchNorm, and the standardisation that other normalising layers share with it."""

from typing import Any

from minicaffe.layers.base import TEST, Blobs, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.pointwise import Pointwise
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import maximum, sqrt, where
from minicaffe.schema import pb


def _deviations(x: Any, origin: Any) -> Any:
    return x - origin, (x - origin) * (x - origin)


def _moments(total: Any, squares: Any, origin: Any, share: Any, eps: Any) -> Any:
    offset = total * share
    variance = maximum(squares * share - offset * offset, 0)
    return origin + offset, variance, 1 / sqrt(variance + eps)


def _coupled_gradient(
    dy: Any, x: Any, mean: Any, inverse: Any, total: Any, along: Any, share: Any, gain: Any
) -> Any:
    return (dy - (total + (x - mean) * inverse * along) * share) * (inverse * gain)


class Standardise(Pointwise):
    """y = (x − mean)·inverse for each channel, then perhaps ·gain + shift.

    With `couples` set the statistics are the batch's own, and backward goes through them.
    """

    eps: float

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        require(
            bottom[0].count or not self.couples,
            f"bottom {describe(bottom[0])} is empty, so it has no batch statistics",
        )
        channels, expected = shape[1] if len(shape) > 1 else 1, self.blobs[0].count
        require(
            channels == expected,
            f"it was built for {expected} channels, and the bottom is {describe(bottom[0])}",
        )
        self.lined_up = (channels,) + (1,) * (len(shape) - 2)
        self.samples = max(bottom[0].count // max(channels, 1), 1)
        self.first = tuple(slice(None if axis == 1 else 1) for axis in range(len(shape)))
        self.mean, self.variance, self.inverse = self.ops.zeros((3, *self.lined_up))
        self.sums = self.ops.zeros((2, *self.lined_up))
        self.total, self.along = self.sums
        super().reshape(bottom, top)

    def per_channel(self, index: int) -> Array:
        return self.blobs[index].value.reshape(self.lined_up)

    def measure(self, x: Array, eps: float) -> None:
        """Set `mean`, the biased `variance`, and `inverse` = 1/sqrt(variance + eps).

        One pass is enough: measured from a value of the channel itself, the squares do not
        cancel however far the mean is from 0.
        """
        origin = x[self.first].reshape(self.lined_up)
        self.ops.fill(self.sums)
        self.ops.map(_deviations, x, origin, sums=(self.total, self.along))
        moments = (self.mean, self.variance, self.inverse)
        self.ops.map(_moments, self.total, self.along, origin, 1 / self.samples, eps, out=moments)

    @staticmethod
    def formula(x: Any, mean: Any, inverse: Any, *affine: Any) -> Any:
        y = (x - mean) * inverse
        return y * affine[0] + affine[1] if affine else y

    @property
    def gradient(self) -> Any:
        return _measured_gradient if self.couples else _fixed_gradient

    def affine_totals(self) -> tuple[Array, ...]:
        """The diffs of the gain and the shift, for a layer that has them."""
        return ()

    def totals(self, bottom: Blobs, propagate_down: list[bool]) -> tuple[Array, ...]:
        if not (self.couples and propagate_down[0]):
            return (None, None, *self.affine_totals())
        self.ops.fill(self.sums)
        return (self.total, self.along, *self.affine_totals())

    def finish_backward(self, dy: Array, x: Array, dx: Array) -> None:
        _, inverse, *affine = self.chain.operands[: self.chain.links[0].operands]
        statistics = (self.mean, inverse, self.total, self.along, 1 / self.samples)
        self.ops.map(_coupled_gradient, dy, x, *statistics, affine[0] if affine else 1.0, out=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, rank = inputs[0], len(bottom[0].shape)
        mean, inverse, *affine = self.operands(bottom)
        if self.couples:
            axes = [axis for axis in range(rank) if axis != 1]
            mean = graph.reduce("Mean", x, axes)
            variance = graph.reduce("Mean", graph.formula(_squared_distance, x, mean), axes)
            inverse = graph.formula(_inverse_deviation, variance, self.eps)
        elif rank > 2:
            y = graph.affine(x, inverse, mean=mean)
            return [graph.affine(y, *affine) if affine else y]
        return [graph.formula(self.formula, x, mean, inverse, *affine)]


def _squared_distance(x: Any, mean: Any) -> Any:
    distance = x - mean
    return distance * distance


def _inverse_deviation(variance: Any, eps: Any) -> Any:
    return 1 / sqrt(variance + eps)


def _measured_gradient(dy: Any, x: Any, y: Any, mean: Any, inverse: Any, *affine: Any) -> Any:
    along = dy * ((x - mean) * inverse)
    return dy, dy, along, along, dy


def _fixed_gradient(dy: Any, x: Any, y: Any, mean: Any, inverse: Any, *affine: Any) -> Any:
    gain = inverse * affine[0] if affine else inverse
    return dy * gain, *_measured_gradient(dy, x, y, mean, inverse)[1:]


def _stored(means: Any, variances: Any, weight: Any, eps: Any) -> Any:
    factor = where(weight == 0, 0, 1 / weight)
    return means * factor, 1 / sqrt(variances * factor + eps)


def _decayed(stored: Any, fraction: Any, new: Any, factor: Any) -> Any:
    return stored * fraction + new * factor


@register_layer("BatchNorm")
class BatchNorm(Standardise):
    """y = (x − mean)/sqrt(variance + eps) for each channel. A Scale layer usually follows.

    The blobs are decayed sums of means (C), of unbiased variances (C) and of their weights (1).
    With `use_global_stats`, the default in TEST, their quotients replace the batch's statistics.
    OpenCV's `scale_bias` adds a gain and a shift as two more blobs.
    """

    param_blocks = ("batch_norm_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        given = settings.HasField("use_global_stats")
        self.couples = not (settings.use_global_stats if given else self.phase == TEST)
        self.eps = settings.eps
        require(self.eps >= 0, f"eps is {self.eps:g}; it cannot be negative")
        channels = bottom[0].shape[1] if len(bottom[0].shape) > 1 else 1
        for size in (channels, channels, 1):
            self.blobs.add_blob(size)
        if settings.scale_bias:
            self.blobs.add_blob(channels, filler=pb.FillerParameter(value=1))
            self.blobs.add_blob(channels)
        self.exclude_from_solver(0, 1, 2)

    def operands(self, bottom: Blobs) -> tuple[Any, ...]:
        ops = self.ops
        means, variances, weight = self.per_channel(0), self.per_channel(1), self.blobs[2].value
        if self.couples:
            self.measure(bottom[0].value, self.eps)
            fraction = self.settings.moving_average_fraction
            unbias = self.samples / max(self.samples - 1, 1)
            ops.map(_decayed, means, fraction, self.mean, 1.0, out=means)
            ops.map(_decayed, variances, fraction, self.variance, unbias, out=variances)
            ops.map(_decayed, weight, fraction, 1.0, 1.0, out=weight)
        else:
            ops.map(_stored, means, variances, weight, self.eps, out=(self.mean, self.inverse))
        return self.mean, self.inverse, *map(self.per_channel, range(3, len(self.blobs)))

    def affine_totals(self) -> tuple[Array, ...]:
        pairs = zip(self.blobs[3:], self.param_propagate_down[3:], strict=True)
        return tuple(blob.grad.reshape(self.lined_up) if flag else None for blob, flag in pairs)
