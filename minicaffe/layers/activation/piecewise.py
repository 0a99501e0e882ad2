"""Piecewise linear activations: AbsVal, Clip, ReLU6 and Threshold."""

from minicaffe.layers.base import Blobs, Reads, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.pointwise import Pointwise
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Operand
from minicaffe.ops.formula import Term, maximum, minimum, sign, where
from minicaffe.schema import pb


@register_layer("AbsVal")
class AbsVal(Pointwise):
    """y = |x|. The gradient at 0 is 0."""

    backward_reads = Reads.BOTTOM

    @staticmethod
    def formula(x: Term) -> Term:
        return abs(x)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term) -> Term:
        return dy * sign(x)


@register_layer("Clip")
class Clip(Pointwise):
    """y = x held between `min` and `max`. The gradient passes at both ends too."""

    backward_reads = Reads.BOTTOM
    param_blocks = ("clip_param",)
    settings: pb.ClipParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        require(
            settings.HasField("min") and settings.HasField("max"), "give clip_param min and max"
        )
        require(settings.min <= settings.max, f"min {settings.min:g} exceeds max {settings.max:g}")

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return self.settings.min, self.settings.max

    @staticmethod
    def formula(x: Term, low: Term, high: Term) -> Term:
        return minimum(maximum(x, low), high)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, low: Term, high: Term) -> Term:
        return where((x >= low) & (x <= high), dy, 0)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.node("Clip", inputs[0], *self.operands(bottom))]


@register_layer("ReLU6")
class ReLU6(Pointwise):
    """A ReLU with `negative_slope`, capped at 6."""

    param_blocks = ("relu6_param",)
    settings: pb.ReLU6Parameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.slope: float = self.settings.negative_slope
        self.backward_reads = Reads.TOP | (Reads.SIGN if self.slope >= 0 else Reads.BOTTOM)

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return (self.slope,)

    @staticmethod
    def formula(x: Term, slope: Term) -> Term:
        return minimum(maximum(x, 0) + slope * minimum(x, 0), 6)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, slope: Term) -> Term:
        return where(y < 6, where(x > 0, dy, dy * slope), 0)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self.slope == 0:
            return [graph.node("Clip", inputs[0], 0.0, 6.0)]
        return [graph.node("Min", graph.node("LeakyRelu", inputs[0], alpha=self.slope), 6.0)]


@register_layer("Threshold")
class Threshold(Pointwise):
    """y = 1 where x > `threshold` (0), and 0 elsewhere. Its gradient is 0."""

    param_blocks = ("threshold_param",)
    settings: pb.ThresholdParameter
    backward_reads = Reads.NOTHING

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return (self.settings.threshold,)

    @staticmethod
    def formula(x: Term, threshold: Term) -> Term:
        return where(x > threshold, 1, 0)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, threshold: Term) -> Term:
        return 0 * dy
