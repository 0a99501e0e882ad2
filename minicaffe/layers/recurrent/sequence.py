"""The loop over time that every recurrent layer shares."""

import logging
from typing import NamedTuple

import numpy as np

from minicaffe.blob import Blob
from minicaffe.layers.base import Blobs, OpsLayer, Reads
from minicaffe.layers.graph import Graph
from minicaffe.ops import Array, Operand
from minicaffe.ops.formula import Formula, add, identity, multiply

logger = logging.getLogger(__name__)


class Roles(NamedTuple):
    """Which of a layer's blobs are the weights of the input, the bias and those of the state."""

    input: int
    bias: int
    state: int


def blocks_of(sums: Array, count: int) -> list[Array]:
    """Views that cut the last axis into equal parts."""
    size = sums.shape[-1] // count
    return [sums[..., i * size : (i + 1) * size] for i in range(count)]


class Sequence(OpsLayer):
    """T steps of N streams, each with H outputs.

    Step t forms a = W_x·x[t] + bias + W_h·(flag[t]·h[t − 1]), cuts it into `gates` blocks of H,
    and applies one formula. Only the product with W_h is made step by step: the other products,
    and the weights' gradients, take all steps at once.

    `step(flag, next_flag, *blocks, *cell)` returns h, h·next_flag and the new cell, if there is
    one. `step_gradient(dh, d_passed, limit, flag, next_flag, *blocks, *cell, *d_cell)` returns the
    gradients of the blocks, which `limit` bounds, and of the old cell.
    """

    backward_reads = Reads.BOTTOM
    mixes_records = True
    gates: int
    states: int
    """1 for h alone, 2 for h and a cell."""
    step: Formula
    step_gradient: Formula
    roles: Roles
    limit = float("inf")
    carries_state = False
    """A pass starts from the state in which the last one ended."""

    def prepare(self, outputs: int) -> None:
        self.outputs = outputs
        self.sums, self.flags = self.scratch_blob(), self.scratch_blob()
        self.history, self.state = self.scratch_blob(), self.scratch_blob()

    def size(self, steps: int, streams: int) -> None:
        self.steps, self.streams = steps, streams
        self.sums.reshape(steps, streams, self.gates * self.outputs)
        self.flags.reshape(steps + 1, streams, 1)  # the last row is 1, to pass h on unchanged
        self.history.reshape(self.states, steps + 1, streams, self.outputs)  # what each step meets
        if self.state.shape != (self.states, streams, self.outputs):
            self.state.reshape(self.states, streams, self.outputs)
            self.reset_state()

    def reset_state(self) -> None:
        self.state.data_storage.release()

    def saved_state(self) -> dict[str, np.ndarray]:
        return {"state": self.state.read().copy()} if self.carries_state else {}

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        self.reset_state()
        if "state" in state and state["state"].shape == self.state.shape:
            self.state.data = state["state"]
        elif "state" in state:
            logger.warning(
                'Layer "%s" was saved with another number of streams, so its state starts from 0.',
                self.layer_param.name,
            )

    def rows(self, array: Array) -> Array:
        """One row for each step of each stream."""
        return array.reshape(self.steps * self.streams, -1)

    def _operands(self) -> list[Array]:
        """The operands of `step`, each with time as its first axis."""
        flags, cells = self.flags.value, self.history.value[1:, :-1]
        return [flags[:-1], flags[1:], *blocks_of(self.sums.value, self.gates), *cells]

    def run(self, x: Array, hidden: Array, static: Operand = 0.0) -> None:
        """Take `state` through the steps that `flags` describes, and write each h to `hidden`."""
        ops, sums, history, state = self.ops, self.sums.value, self.history.value, self.state.value
        w_x, bias, w_h = (self.blobs[index].value for index in self.roles)
        ops.map(add, bias, static, out=sums)
        ops.matmul(self.rows(x), w_x.T, self.rows(sums), accumulate=True)
        ops.fill(self.flags.value[-1], 1.0)
        ops.copy(state, history[:, 0])
        ops.map(multiply, state[0], self.flags.value[0], out=history[0, 0])
        operands = zip(*self._operands(), strict=True)
        results = zip(hidden, *history[:, 1:], strict=True)
        w_h = w_h.T
        for passed, total, inputs, out in zip(history[0], sums, operands, results, strict=False):
            ops.matmul(passed, w_h, total, accumulate=True)
            ops.map(self.step, *inputs, out=out)
        ops.copy(history[:, -1], state)

    def run_back(self, d_hidden: Array, x: Blob, propagate: bool) -> None:
        """Leave the gradient of every a in `sums.grad`. None crosses from one pass to another."""
        ops, d_sums, roles = self.ops, self.sums.grad, self.roles
        ops.fill(self.state.grad)
        d_passed, *d_cell = self.state.grad
        w_h = self.blobs[roles.state].value
        operands = list(zip(*self._operands(), strict=True))
        results = list(zip(*blocks_of(d_sums, self.gates), strict=True))
        for t in reversed(range(self.steps)):
            inputs: tuple[Operand, ...] = (d_hidden[t], d_passed, self.limit, *operands[t], *d_cell)
            ops.map(self.step_gradient, *inputs, out=(*results[t], *d_cell))
            if t:
                ops.matmul(d_sums[t], w_h, d_passed)
        d_rows = self.rows(d_sums)
        self.weight_gradient(roles.input, d_rows, self.rows(x.value))
        self.weight_gradient(roles.state, d_rows, self.rows(self.history.value[0, :-1]))
        self.bias_gradient(roles.bias, d_rows)
        if propagate:
            ops.matmul(d_rows, self.blobs[roles.input].value, self.rows(x.grad))

    def weight_gradient(self, index: int, dy: Array, x: Array) -> None:
        if self.param_propagate_down[index]:
            self.ops.matmul(dy.T, x, self.blobs[index].grad, accumulate=True)

    def bias_gradient(self, index: int, dy: Array) -> None:
        if self.param_propagate_down[index]:
            self.ops.map(identity, dy, sums=self.blobs[index].grad)

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        weights = sum(blob.count for blob in self.blobs if len(blob.shape) == 2)
        return self.steps * self.streams * weights

    def project(self, graph: Graph, x: str, index: int) -> str:
        return graph.node("MatMul", x, np.ascontiguousarray(self.blobs[index].read().T))

    def scan(
        self, graph: Graph, x: str, flags: str, start: list[str], static: str | None = None
    ) -> list[str]:
        """The ONNX form of `run`, on x (T, N, I) and flags (T, N, 1): the last state, then every h.

        ONNX's own LSTM and RNN cannot restart in the middle of a sequence, so this is a Scan.
        With no `start`, the state is 0.
        """
        sums = self.project(graph, x, self.roles.input)
        sums = graph.node("Add", sums, self.blobs[self.roles.bias].read())
        if static:
            sums = graph.node("Add", sums, static)
        if not start:
            shape = graph.vector(graph.shape(x, 1, 2), self.outputs)
            start = [graph.node("Expand", [0.0], shape)] * self.states

        def body(h: str, *rest: str) -> list[str]:
            *cell, total, flag = rest
            passed = self.project(graph, graph.node("Mul", h, flag), self.roles.state)
            blocks = graph.multi(self.gates, "Split", graph.node("Add", total, passed), axis=1)
            h, _, *cell = graph.multi_formula(self.step, flag, 1.0, *blocks, *cell)
            return [h, *cell, h]

        loop = graph.body(self.states + 2, body)
        return graph.multi(
            self.states + 1, "Scan", *start, sums, flags, body=loop, num_scan_inputs=2
        )
