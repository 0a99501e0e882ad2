"""Scale and Bias: multiply by, or add, a smaller blob."""

from math import inf

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import format_shape
from minicaffe.layers.base import Blobs, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.pointwise import Pointwise
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array, Operand, Shape
from minicaffe.ops.formula import Term, Terms, add, maximum, minimum
from minicaffe.schema import pb


class _Broadcast(Pointwise):
    """The operand is learned, or is a second bottom. It lines up from `axis`, not from the end."""

    bottom_count = (1, 2)
    settings: pb.ScaleParameter | pb.BiasParameter

    def _operand_shape(self, bottom: Blobs) -> Shape:
        if len(bottom) > 1:
            return bottom[1].shape
        count, shape = self.settings.num_axes, bottom[0].shape
        if count == 0:
            return ()
        axis = bottom[0].axis(self.settings.axis)
        require(
            -1 <= count <= len(shape) - axis,
            f"num_axes is {count}, but {describe(bottom[0])} has {len(shape) - axis} axes from "
            f"axis {axis} on",
        )
        return shape[axis:] if count == -1 else shape[axis : axis + count]

    def _sources(self, bottom: Blobs) -> list[Blob]:
        return [*bottom[1:], *self.blobs]

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        for source in self._sources(bottom):
            own = source.shape
            axis = bottom[0].axis(self.settings.axis) if own else 0
            require(
                shape[axis : axis + len(own)] == own,
                f"an operand of shape {format_shape(own)} does not match bottom "
                f"{describe(bottom[0])} from axis {axis} on",
            )
            self.lined_up = own + (1,) * (len(shape) - axis - len(own))
        super().reshape(bottom, top)

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return tuple([blob.value.reshape(self.lined_up) for blob in self._sources(bottom)])

    def parameter_gradients(self, bottom: Blobs, propagate_down: list[bool]) -> list[Array | None]:
        if any(propagate_down[1:]):
            self.ops.fill(bottom[1].grad)
        wanted = [*propagate_down[1:], *self.param_propagate_down]
        pairs = zip(self._sources(bottom), wanted, strict=True)
        return [blob.grad.reshape(self.lined_up) if flag else None for blob, flag in pairs]

    def constants(self) -> list[np.ndarray]:
        """The learned operands, as a pass would use them."""
        return [blob.read().reshape(self.lined_up) for blob in self.blobs]

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        given = inputs[1:]
        if given and (added := list(range(len(bottom[1].shape), len(self.lined_up)))):
            given = [graph.node("Unsqueeze", given[0], added)]
        return [graph.formula(self.formula, inputs[0], *given, *self.constants())]


def _clamped(x: Term, low: Term, high: Term) -> Term:
    return minimum(maximum(x, low), high)


@register_layer("Scale")
class Scale(_Broadcast):
    """y = x·gain, plus a learned bias if `bias_term` is set. A learned gain starts at 1.

    With `min_value` or `max_value`, each pass first brings the stored gain within those limits.
    """

    param_blocks = ("scale_param",)
    settings: pb.ScaleParameter

    @property
    def backward_reads(self) -> Reads:  # type: ignore[override]
        """Only the gain's gradient needs x."""
        is_frozen = len(self.layer_param.bottom) == 1 and not self.param_propagate_down[0]
        return Reads.NOTHING if is_frozen else Reads.BOTTOM

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings, shape = self.settings, self._operand_shape(bottom)
        if len(bottom) == 1:
            filler = settings.filler if settings.HasField("filler") else pb.FillerParameter(value=1)
            self.blobs.add_blob(*shape, filler=filler)
        if settings.bias_term:
            self.blobs.add_blob(*shape, filler=settings.bias_filler)
        low = settings.min_value if settings.HasField("min_value") else -inf
        high = settings.max_value if settings.HasField("max_value") else inf
        require(low <= high, f"min_value ({low:g}) must not be above max_value ({high:g})")
        self.limits = None if (low, high) == (-inf, inf) else (low, high)
        require(
            len(bottom) == 1 or not self.limits,
            "min_value and max_value limit a learned gain, and this gain is a bottom; remove them",
        )

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if self.limits:
            gain = self.blobs[0].value
            self.ops.map(_clamped, gain, *self.limits, out=gain)
        super().forward(bottom, top)

    def constants(self) -> list[np.ndarray]:
        stored = super().constants()
        return [stored[0].clip(*self.limits), *stored[1:]] if self.limits else stored

    @staticmethod
    def formula(x: Term, gain: Term, *bias: Term) -> Term:
        return sum(bias, x * gain)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, gain: Term, *bias: Term) -> Terms:
        return dy * gain, dy * x, dy

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        shape = bottom[0].shape
        if (
            len(bottom) == 1
            and len(shape) > 2
            and self.lined_up == (shape[1], *[1] * len(shape[2:]))
        ):
            return [graph.affine(inputs[0], *self.constants())]
        return super().to_onnx(graph, inputs, bottom, top)


@register_layer("Bias")
class Bias(_Broadcast):
    """y = x + bias."""

    backward_reads = Reads.NOTHING
    param_blocks = ("bias_param",)
    settings: pb.BiasParameter
    formula = staticmethod(add)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        if len(bottom) == 1:
            self.blobs.add_blob(*self._operand_shape(bottom), filler=self.settings.filler)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, bias: Term) -> Terms:
        return dy, dy
