"""RNN: the plain recurrent layer."""

from minicaffe.layers.base import Blobs, Reads
from minicaffe.layers.graph import Graph
from minicaffe.layers.recurrent.recurrent import Recurrent
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Shape
from minicaffe.ops.formula import Term, Terms, tanh
from minicaffe.schema import pb


def _output(total: Term, bias: Term) -> Term:
    return tanh(total + bias)


def _output_gradient(dy: Term, y: Term) -> Term:
    return dy * (1 - y * y)


@register_layer("RNN")
class RNN(Recurrent):
    """h[t] = tanh(W_x·x[t] + b + W_static·s + W_h·flag[t]·h[t − 1]); y[t] = tanh(W_o·h[t] + b_o).

    The top is (T, N, num_output). The blobs are W_x, b, W_static if there is a static input s,
    W_h, W_o and b_o. See `Recurrent` for the bottoms and `expose_hidden`, whose state is h.
    """

    bottom_count = (2, 4)
    top_count = (1, 2)
    backward_reads = Reads.BOTTOM | Reads.TOP
    gates = 1
    states = 1

    @staticmethod
    def step(flag: Term, next_flag: Term, total: Term) -> Terms:
        h = tanh(total)
        return h, h * next_flag

    @staticmethod
    def step_gradient(
        dh: Term, d_passed: Term, limit: Term, flag: Term, next_flag: Term, total: Term
    ) -> Term:
        return _output_gradient(dh + d_passed * next_flag, tanh(total))

    def step_blobs(self) -> list[tuple[Shape, pb.FillerParameter]]:
        return [*super().step_blobs() * 2, ((self.outputs,), self.settings.bias_filler)]

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.hidden = self.scratch_blob()
        super().setup(bottom, top)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.hidden.reshape(*top[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.recur(bottom, top, self.hidden.value)
        y = self.rows(top[0].value)
        self.ops.matmul(self.rows(self.hidden.value), self.blobs[-2].value.T, y)
        self.ops.map(_output, y, self.blobs[-1].value, out=y)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        d_total = self.rows(self.sums.grad)  # free until the steps run backward
        self.ops.map(_output_gradient, top[0].grad, top[0].value, out=self.sums.grad)
        self.weight_gradient(-2, d_total, self.rows(self.hidden.value))
        self.bias_gradient(-1, d_total)
        self.ops.matmul(d_total, self.blobs[-2].value, self.rows(self.hidden.grad))
        self.recur_back(self.hidden.grad, propagate_down, bottom)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        hidden, *last = super().to_onnx(graph, inputs, bottom, top)
        y = graph.formula(_output, self.project(graph, hidden, -2), self.blobs[-1].read())
        return [y, *last]
