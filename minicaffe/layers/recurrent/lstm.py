"""The LSTM cell and its three layers: LSTM, LSTMUnit, and the forks' Lstm."""

from math import prod

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.recurrent.recurrent import Recurrent
from minicaffe.layers.recurrent.sequence import Roles, Sequence, blocks_of
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import Term, Terms, maximum, minimum, sigmoid, tanh, where
from minicaffe.schema import pb


def _cell(flag: Term, i: Term, f: Term, o: Term, g: Term, old: Term) -> Terms:
    """The new cell and h, from the sums of the input, forget and output gates and the candidate."""
    cell = flag * sigmoid(f) * old + sigmoid(i) * tanh(g)
    return cell, sigmoid(o) * tanh(cell)


def _cell_gradient(
    d_cell: Term, dh: Term, flag: Term, i: Term, f: Term, o: Term, g: Term, old: Term
) -> Terms:
    i, f, o, g = sigmoid(i), sigmoid(f), sigmoid(o), tanh(g)
    squashed = tanh(flag * f * old + i * g)
    d_cell = d_cell + dh * o * (1 - squashed * squashed)
    d_old = d_cell * flag * f
    di, df, do = d_cell * g * i * (1 - i), d_old * old * (1 - f), dh * squashed * o * (1 - o)
    return di, df, do, d_cell * i * (1 - g * g), d_old


class _LstmSteps(Sequence):
    gates = 4
    states = 2

    @staticmethod
    def step(flag: Term, next_flag: Term, *operands: Term) -> Terms:
        cell, h = _cell(flag, *operands)
        return h, h * next_flag, cell

    @staticmethod
    def step_gradient(
        dh: Term, d_passed: Term, limit: Term, flag: Term, next_flag: Term, *rest: Term
    ) -> Terms:
        *operands, d_cell = rest
        *d_gates, d_old = _cell_gradient(d_cell, dh + d_passed * next_flag, flag, *operands)
        return *(minimum(maximum(d, -limit), limit) for d in d_gates), d_old


@register_layer("LSTM")
class LSTM(_LstmSteps, Recurrent):
    """(i, f, o, g) = W_x·x[t] + b + W_static·s + W_h·flag[t]·h[t − 1];
    c[t] = flag[t]·sigmoid(f)·c[t − 1] + sigmoid(i)·tanh(g); h[t] = sigmoid(o)·tanh(c[t]).

    The top is h, (T, N, num_output). The blobs are W_x, b, W_static if there is a static input s,
    and W_h. See `Recurrent` for the bottoms and `expose_hidden`, whose states are h, then c.
    """

    bottom_count = (2, 5)
    top_count = (1, 3)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.recur(bottom, top, top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        self.recur_back(top[0].grad, propagate_down, bottom)


@register_layer("LSTMUnit")
class LSTMUnit(OpsLayer):
    """One step of LSTM's cell. The bottoms are the old c (1, N, H), the sums (i, f, o, g) as
    (1, N, 4·H), and the flags (1, N). The tops are c and h."""

    bottom_count = (3, 3)
    top_count = (2, 2)
    backward_reads = Reads.BOTTOM
    no_gradient_bottoms = (2,)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.unwanted = [self.scratch_blob(), self.scratch_blob()]

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        streams, outputs = (1, 1, *bottom[0].shape)[-2:]
        expected = [(1, streams, outputs), (1, streams, 4 * outputs), (1, streams)]
        require(
            [blob.shape for blob in bottom] == expected,
            "expected a cell 1×N×H, gates 1×N×4H and flags 1×N, found "
            + ", ".join(map(describe, bottom)),
        )
        for blob in (*top, self.unwanted[0]):
            blob.reshape(*expected[0])
        self.unwanted[1].reshape(*expected[1])

    def _operands(self, bottom: Blobs) -> tuple[Array, ...]:
        return bottom[2].value[..., None], *blocks_of(bottom[1].value, 4), bottom[0].value

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.map(_cell, *self._operands(bottom), out=(top[0].value, top[1].value))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        d_old, d_sums = ((bottom if propagate_down[i] else self.unwanted)[i].grad for i in (0, 1))
        inputs = (top[0].grad, top[1].grad, *self._operands(bottom))
        self.ops.map(_cell_gradient, *inputs, out=(*blocks_of(d_sums, 4), d_old))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        blocks = graph.multi(4, "Split", inputs[1], axis=2)
        return graph.multi_formula(_cell, graph.reshape(inputs[2], 0, -1, 1), *blocks, inputs[0])


def _is_set(flag: Term) -> Term:
    return where(flag == 0, 0, 1)


@register_layer("Lstm")
class ForkLstm(_LstmSteps):
    """The LSTM of caffe-lstm and CTPN. The cell is LSTM's, and the blobs are W_x, W_h and b.

    A bottom of three axes is CTPN's (T, N, I) and gives (T, N, num_output), unless `batch_size` is
    set. Any other is caffe-lstm's (T·N, ...), with N = `batch_size`, and gives (T·N, num_output).
    Each pass starts from zero, unless a second bottom holds flags as LSTM's does.
    `clipping_threshold` bounds the gradients of the gates' sums. Each stream has its own state;
    the forks' CPU code gives all of them the first one's recurrent term.
    """

    bottom_count = (1, 2)
    no_gradient_bottoms = (1,)
    param_blocks = ("lstm_param",)
    settings: pb.LSTMParameter
    roles = Roles(input=0, state=1, bias=2)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        require(settings.num_output > 0, "lstm_param needs a num_output above 0")
        require(settings.batch_size > 0, "batch_size must be at least 1, and is 0")
        self.prepare(settings.num_output)
        self.limit = settings.clipping_threshold if settings.clipping_threshold > 0 else np.inf
        self.carries_state = len(bottom) > 1
        self.leading = 2 if len(bottom[0].shape) == 3 and not settings.HasField("batch_size") else 1
        self.width = prod(bottom[0].shape[self.leading :])
        self.reshape(bottom, top)
        self.blobs.add_blob(4 * self.outputs, self.width, filler=settings.weight_filler)
        self.blobs.add_blob(4 * self.outputs, self.outputs, filler=settings.weight_filler)
        self.blobs.add_blob(4 * self.outputs, filler=settings.bias_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        x, shape = bottom[0], bottom[0].shape
        require(
            x.count and len(shape) >= self.leading and prod(shape[self.leading :]) == self.width,
            f"expected steps of {self.width} values each, found {describe(x)}",
        )
        rows = x.count // self.width
        streams = shape[1] if self.leading == 2 else self.settings.batch_size
        require(rows % streams == 0, f"batch_size {streams} must divide the rows of {describe(x)}")
        require(
            len(bottom) == 1 or bottom[1].count == rows,
            f"the second bottom must hold {rows} flags, and is {describe(bottom[-1])}",
        )
        self.size(rows // streams, streams)
        self.unrolled = (self.steps, streams, self.outputs)
        top[0].reshape(*shape[: self.leading], self.outputs)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        flags = self.flags.value[:-1]
        if self.carries_state:
            self.ops.map(_is_set, bottom[1].value.reshape(flags.shape), out=flags)
        else:
            self.ops.fill(flags, 1.0)
            self.ops.fill(self.state.value)
        self.run(bottom[0].value, top[0].value.reshape(self.unrolled))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        self.run_back(top[0].grad.reshape(self.unrolled), bottom[0], propagate_down[0])

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x = inputs[0]
        if self.leading == 1:
            x = graph.reshape(x, -1, self.streams, self.width)
        shape = graph.vector(graph.shape(x, 0, 2), 1)
        if self.carries_state:
            flags = graph.formula(_is_set, graph.reshape(inputs[1], shape))
        else:
            flags = graph.node("Expand", [1.0], shape)
        hidden = self.scan(graph, x, flags, [])[-1]
        return [graph.reshape(hidden, -1, self.outputs) if self.leading == 1 else hidden]
