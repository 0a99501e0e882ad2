"""Normalize: SSD's L2 normalisation with a learned gain."""

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Operand
from minicaffe.ops.formula import Term, sqrt
from minicaffe.schema import pb


def _square(x: Term) -> Term:
    return x * x


def _inverse_norm(squares: Term, eps: Term) -> Term:
    return 1 / sqrt(squares + eps)


def _product(a: Term, b: Term, c: Term) -> Term:
    return a * b * c


def _gradient(dy: Term, x: Term, inverse: Term, gain: Term, along: Term) -> Term:
    return (dy * gain - (x * inverse) * (along * inverse)) * inverse


@register_layer("Normalize")
class Normalize(OpsLayer):
    """y = gain·x/sqrt(Σx² + eps).

    The sum runs over the whole sample if `across_spatial` is set, and else over the channels at
    each pixel. The gain is a scalar if `channel_shared` is set, and else (C,). Both flags are set
    by default, and the gain starts at 1.

    Person search's layer has no gain and no eps. With no settings and no dialect, the weights
    decide whether there is a gain.
    """

    backward_reads = Reads.BOTTOM
    param_blocks = ("norm_param",)
    settings: pb.NormalizeParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings, self.channels = self.settings, bottom[0].around(1)[1]
        require(settings.eps >= 0, f"eps is {settings.eps:g}; it cannot be negative")
        given = settings.HasField("scale_filler")
        filler = settings.scale_filler if given else pb.FillerParameter(value=1)
        spec = self.layer_param
        if spec.dialect == "person-search":
            settings.eps = 1e-37  # which only keeps 0/0 away
        else:
            shape = [] if settings.channel_shared else [self.channels]
            self.blobs.add_blob(*shape, filler=filler)
        self.gain, self.inverse = list(self.blobs), self.scratch_blob()
        stated = spec.HasField("norm_param") or spec.param or spec.blobs
        self.gain_is_open = spec.dialect in ("", "opencv") and not stated
        self.gain_is_known = False

    def use_gain(self, stored: bool) -> None:
        """Follow the weights, which hold a gain or do not."""
        self.blobs[:] = self.gain if stored else []
        self.gain_is_known = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        samples, channels, pixels = self.around = bottom[0].around(1)
        require(
            self.settings.channel_shared or channels == self.channels,
            f"it was built for {self.channels} channels, and the bottom is {describe(bottom[0])}",
        )
        self.inverse.reshape(samples, 1, 1 if self.settings.across_spatial else pixels)
        top[0].reshape(*bottom[0].shape)

    def _gain(self) -> Operand:
        return self.blobs[0].value.reshape(-1, 1) if self.blobs else 1.0

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        ops, x, inverse = self.ops, bottom[0].value.reshape(self.around), self.inverse.value
        ops.fill(inverse)
        ops.map(_square, x, sums=inverse)
        ops.map(_inverse_norm, inverse, self.settings.eps, out=inverse)
        ops.map(_product, x, inverse, self._gain(), out=top[0].value.reshape(self.around))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        ops, inverse, along = self.ops, self.inverse.value, self.inverse.grad
        x, dy = bottom[0].value.reshape(self.around), top[0].grad.reshape(self.around)
        if self.blobs and self.param_propagate_down[0]:
            ops.map(_product, dy, x, inverse, sums=self.blobs[0].grad.reshape(-1, 1))
        if propagate_down[0]:
            ops.fill(along)
            ops.map(_product, dy, x, self._gain(), sums=along)
            dx = bottom[0].grad.reshape(self.around)
            ops.map(_gradient, dy, x, inverse, self._gain(), along, out=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        rank = len(bottom[0].shape)
        axes = range(1, rank if self.settings.across_spatial else 2)
        squares = graph.reduce("Sum", graph.formula(_square, inputs[0]), axes)
        inverse = graph.formula(_inverse_norm, squares, self.settings.eps)
        gain = self.blobs[0].read().reshape(1, -1, *[1] * (rank - 2)) if self.blobs else 1.0
        return [graph.formula(_product, inputs[0], inverse, gain)]
