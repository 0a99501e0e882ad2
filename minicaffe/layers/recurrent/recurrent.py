"""The bottoms, tops and blobs that LSTM and RNN have in common."""

from math import prod

import numpy as np

from minicaffe import fillers
from minicaffe.errors import format_shape
from minicaffe.layers.base import Blobs, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.recurrent.sequence import Roles, Sequence
from minicaffe.ops import Array, Shape
from minicaffe.ops.formula import identity
from minicaffe.schema import pb


class Recurrent(Sequence):
    """The bottoms are x (T, N, ...), flags (T, N), and perhaps a static input (N, ...).

    A flag of 0 starts a new sequence, and 1 continues the last, even from the previous pass. With
    `expose_hidden` the first state comes from further bottoms instead, and the last goes to
    further tops, each (1, N, H). As in Caffe, no gradient passes through those. Unlike in Caffe, T
    may change. The blobs start W_x, bias, W_static if there is a static input, and W_h.
    """

    param_blocks = ("recurrent_param",)
    settings: pb.RecurrentParameter

    def step_blobs(self) -> list[tuple[Shape, pb.FillerParameter]]:
        """The shapes and fillers of the blobs from W_h on."""
        return [((self.gates * self.outputs, self.outputs), self.settings.weight_filler)]

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        require(settings.num_output > 0, "recurrent_param needs a num_output above 0")
        self.prepare(settings.num_output)
        self.carries_state = not settings.expose_hidden
        exposed = self.states * settings.expose_hidden
        require(
            len(bottom) - exposed in (2, 3) and len(top) == 1 + exposed,
            f"with expose_hidden: {str(settings.expose_hidden).lower()} it takes {2 + exposed} "
            f"bottoms, or {3 + exposed} with a static input, and {1 + exposed} top(s); "
            f"found {len(bottom)} and {len(top)}",
        )
        self.first_state = len(bottom) - exposed
        self.has_static = self.first_state == 3
        self.no_gradient_bottoms = (1, *range(self.first_state, len(bottom)))
        self.roles = Roles(input=0, bias=1, state=self.first_state)
        self.static = self.scratch_blob()
        self.widths = self._widths(bottom)
        self.reshape(bottom, top)
        rows = self.gates * self.outputs
        self.blobs.add_blob(rows, self.widths[0], filler=settings.weight_filler)
        self.blobs.add_blob(rows, filler=settings.bias_filler)
        if self.has_static:
            self.blobs.add_blob(rows, self.widths[1], filler=settings.weight_filler)
        for shape, filler in self.step_blobs():
            self.blobs.add_blob(*shape, filler=filler)
        self._draw_for_later_steps()

    def _draw_for_later_steps(self) -> None:
        """Caffe fills a copy of these blobs for every step, which moves the random stream on."""
        drawn = [pair for pair in self.step_blobs() if pair[1].type != "constant"]
        if drawn and self.context.fill:
            spare = [(np.empty(shape, np.float32), filler) for shape, filler in drawn]
            for array, filler in spare * (self.steps - 1):
                fillers.fill(array, filler, self.context.random)

    def _widths(self, bottom: Blobs) -> list[int]:
        static = [prod(bottom[2].shape[1:])] if self.has_static else []
        return [prod(bottom[0].shape[2:]), *static]

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        x, flags = bottom[:2]
        require(
            len(x.shape) >= 2 and x.count,
            f"expected a bottom of T steps × N streams × features, found {describe(x)}",
        )
        steps, streams = x.shape[:2]
        require(
            flags.shape == (steps, streams),
            f"the second bottom must hold {steps}x{streams} flags, one for each step and stream "
            f"of {describe(x)}, and is {describe(flags)}",
        )
        if self.has_static:
            require(
                bottom[2].shape[:1] == (streams,) and bottom[2].count,
                f"the static input needs a row for each of the {streams} streams, and is "
                f"{describe(bottom[2])}",
            )
        for blob, built, found in zip(bottom[::2], self.widths, self._widths(bottom), strict=False):
            require(
                built == found,
                f"its weights take {built} values a stream, and {describe(blob)} has {found}",
            )
        state = (1, streams, self.outputs)
        for blob in bottom[self.first_state :]:
            require(
                blob.shape == state,
                f"a first state must be {format_shape(state)}, and is {describe(blob)}",
            )
        self.size(steps, streams)
        self.static.reshape(streams, self.gates * self.outputs)
        top[0].reshape(steps, streams, self.outputs)
        for blob in top[1:]:
            blob.reshape(*state)

    def recur(self, bottom: Blobs, top: Blobs, hidden: Array) -> None:
        ops, state = self.ops, self.state.value
        ops.copy(bottom[1].value, self.flags.value[:-1, :, 0])
        for index, blob in enumerate(bottom[self.first_state :]):
            ops.copy(blob.value[0], state[index])
        if self.has_static:
            static = bottom[2].value.reshape(self.streams, -1)
            ops.matmul(static, self.blobs[2].value.T, self.static.value)
        self.run(bottom[0].value, hidden, self.static.value if self.has_static else 0.0)
        for index, blob in enumerate(top[1:]):
            ops.copy(state[index], blob.value[0])

    def recur_back(self, d_hidden: Array, propagate_down: list[bool], bottom: Blobs) -> None:
        self.run_back(d_hidden, bottom[0], propagate_down[0])
        if self.has_static:
            ops, total = self.ops, self.static.grad
            ops.fill(total)
            ops.map(identity, self.sums.grad, sums=total)
            self.weight_gradient(2, total, bottom[2].value.reshape(self.streams, -1))
            if propagate_down[2]:
                ops.matmul(total, self.blobs[2].value, bottom[2].grad.reshape(self.streams, -1))

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        spared = (self.steps - 1) * self.streams * self.blobs[2].count * self.has_static
        return super().multiply_adds(bottom, top) - spared

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, flags = graph.reshape(inputs[0], 0, 0, -1), graph.reshape(inputs[1], 0, -1, 1)
        static = None
        if self.has_static:
            static = self.project(graph, graph.reshape(inputs[2], 0, -1), 2)
        start = [graph.reshape(state, -1, self.outputs) for state in inputs[self.first_state :]]
        *last, hidden = self.scan(graph, x, flags, start, static)
        return [hidden, *(graph.reshape(s, 1, -1, self.outputs) for s in last[: len(top) - 1])]
