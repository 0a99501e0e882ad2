"""Smooth activations: Sigmoid, TanH, Swish, BNLL and ELU."""

from minicaffe.layers.base import Blobs, Reads
from minicaffe.layers.graph import Graph
from minicaffe.layers.pointwise import Pointwise
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Operand
from minicaffe.ops.formula import Term, exp, log1p, maximum, minimum, sigmoid, tanh, where
from minicaffe.schema import pb


@register_layer("Sigmoid")
class Sigmoid(Pointwise):
    """y = 1/(1 + exp(−x)), computed through tanh as in Caffe, so it is exactly 0 far out."""

    param_blocks = ("sigmoid_param",)
    settings: pb.SigmoidParameter
    backward_reads = Reads.TOP

    @staticmethod
    def formula(x: Term) -> Term:
        return 0.5 * tanh(0.5 * x) + 0.5

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term) -> Term:
        return dy * y * (1 - y)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.node("Sigmoid", inputs[0])]


@register_layer("TanH")
class TanH(Pointwise):
    """y = tanh(x)."""

    param_blocks = ("tanh_param",)
    settings: pb.TanHParameter
    backward_reads = Reads.TOP
    formula = staticmethod(tanh)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term) -> Term:
        return dy * (1 - y * y)


@register_layer("Swish")
class Swish(Pointwise):
    """y = x·sigmoid(beta·x), with beta 1 by default."""

    backward_reads = Reads.BOTTOM
    param_blocks = ("swish_param",)
    settings: pb.SwishParameter

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return (self.settings.beta,)

    @staticmethod
    def formula(x: Term, beta: Term) -> Term:
        return x * sigmoid(beta * x)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, beta: Term) -> Term:
        gate = sigmoid(beta * x)
        return dy * gate * (1 + beta * x * (1 - gate))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        scaled = graph.node("Mul", inputs[0], self.settings.beta)
        return [graph.node("Mul", inputs[0], graph.node("Sigmoid", scaled))]


@register_layer("BNLL")
class BNLL(Pointwise):
    """Softplus: y = log(1 + exp(x))."""

    backward_reads = Reads.BOTTOM

    @staticmethod
    def formula(x: Term) -> Term:
        return maximum(x, 0) + log1p(exp(-abs(x)))

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term) -> Term:
        return dy * sigmoid(x)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.node("Softplus", inputs[0])]


@register_layer("ELU")
class ELU(Pointwise):
    """y = x where x > 0, and alpha·(exp(x) − 1) elsewhere. alpha is 1 by default."""

    param_blocks = ("elu_param",)
    settings: pb.ELUParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.backward_reads = Reads.TOP | (Reads.SIGN if self.settings.alpha >= 0 else Reads.BOTTOM)

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return (self.settings.alpha,)

    @staticmethod
    def formula(x: Term, alpha: Term) -> Term:
        return maximum(x, 0) + alpha * (exp(minimum(x, 0)) - 1)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, alpha: Term) -> Term:
        return where(x > 0, dy, dy * (y + alpha))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.node("Elu", inputs[0], alpha=self.settings.alpha)]
