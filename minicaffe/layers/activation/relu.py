"""ReLU and PReLU."""

from minicaffe.layers.base import Blobs, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.pointwise import Pointwise
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array, Operand
from minicaffe.ops.formula import Term, Terms, maximum, minimum, rectified, where
from minicaffe.schema import pb


def _leaky(x: Term, slope: Term) -> Term:
    return maximum(x, 0) + slope * minimum(x, 0)


@register_layer("ReLU")
class ReLU(Pointwise):
    """y = x where x > 0, and negative_slope·x elsewhere."""

    param_blocks = ("relu_param",)
    settings: pb.ReLUParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.slope: float = self.settings.negative_slope
        self.formula = _leaky if self.slope else rectified
        self.backward_reads = Reads.SIGN if self.slope >= 0 else Reads.BOTTOM

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return (self.slope,) if self.slope else ()

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, *slope: Term) -> Term:
        return where(x > 0, dy, dy * (slope[0] if slope else 0))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if not self.slope:
            return [graph.node("Relu", inputs[0])]
        return [graph.node("LeakyRelu", inputs[0], alpha=self.slope)]


@register_layer("PReLU")
class PReLU(Pointwise):
    """A ReLU whose negative slope is learned: one a channel, or one if `channel_shared`."""

    backward_reads = Reads.BOTTOM
    param_blocks = ("prelu_param",)
    settings: pb.PReLUParameter
    formula = staticmethod(_leaky)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        shape = () if settings.channel_shared else (bottom[0].around(1)[1],)
        filler = settings.filler if settings.HasField("filler") else pb.FillerParameter(value=0.25)
        self.blobs.add_blob(*shape, filler=filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        slopes = self.blobs[0].count
        require(
            self.settings.channel_shared or bottom[0].around(1)[1] == slopes,
            f"it has slopes for {slopes} channels, and the bottom is {describe(bottom[0])}",
        )
        self.lined_up = (slopes,) + (1,) * (len(bottom[0].shape) - 2)
        super().reshape(bottom, top)

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return (self.blobs[0].value.reshape(self.lined_up),)

    def parameter_gradients(self, bottom: Blobs, propagate_down: list[bool]) -> list[Array | None]:
        learns = self.param_propagate_down[0]
        return [self.blobs[0].grad.reshape(self.lined_up) if learns else None]

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, slope: Term) -> Terms:
        return where(x > 0, dy, dy * slope), dy * minimum(x, 0)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.node("PRelu", inputs[0], *self.operands(bottom))]
