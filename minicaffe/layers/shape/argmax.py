"""ArgMax: the positions of the largest values."""

from math import inf, prod

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import END, Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, identity, where
from minicaffe.schema import pb


def _position(x: Term, peak: Term, index: Term) -> Term:
    return where(x >= peak, index, 0)


@register_layer("ArgMax")
class ArgMax(OpsLayer):
    """The indices of the `top_k` (1) largest values, best first. Ties go to the higher index.

    With `axis`, that axis shrinks to top_k, and `out_max_val` gives the values instead. Without,
    each sample is flattened and the top is (N, 1, top_k), or with `out_max_val` (N, 2, top_k):
    indices, then values. It is padded with 1s to the bottom's axes. There is no gradient.
    """

    backward_reads = Reads.NOTHING
    no_gradient_bottoms = (0,)
    param_blocks = ("argmax_param",)
    settings: pb.ArgMaxParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.top_k: int = self.settings.top_k
        self.along: bool = self.settings.HasField("axis")
        self.results = slice(0, 1)  # which of (indices, values) the top holds
        if self.settings.out_max_val:
            self.results = slice(int(self.along), 2)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, kinds = bottom[0].shape, self.results.stop - self.results.start
        self.axis = bottom[0].axis(self.settings.axis if self.along else 0)
        self.viewed = bottom[0].around(self.axis) if self.along else (shape[0], prod(shape[1:]), 1)
        outer, size, inner = self.viewed
        require(
            1 <= self.top_k <= size,
            f"top_k is {self.top_k}; it must be from 1 to the {size} values that it ranks in "
            f"{describe(bottom[0])}",
        )
        if self.along:
            top[0].reshape(*shape[: self.axis], self.top_k, *shape[self.axis + 1 :])
        else:
            top[0].reshape(outer, kinds, self.top_k, *[1] * (len(shape) - 3))
        self.laid_out = (outer, kinds, self.top_k, inner)
        self.best = self.scratch_blob(2, outer, self.top_k, inner)
        self.index = self.ops.asarray(np.arange(size).reshape(-1, 1))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        ops = self.ops
        x, (position, peak) = bottom[0].value.reshape(self.viewed), self.best.value
        if self.top_k == 1:
            ops.fill(self.best.value, -inf)
            ops.map(identity, x, peaks=peak)
            ops.map(_position, x, peak, self.index, peaks=position)
        else:
            from minicaffe.layers.shape.argmax_kernels import rank

            ops.host(rank, x, out=(position, peak))
        ops.copy(self.best.value[self.results].swapaxes(0, 1), top[0].value.reshape(self.laid_out))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, axis = inputs[0], self.axis
        if not self.along:
            x, axis = graph.node("Flatten", x, axis=1), 1
        if self.top_k == 1:
            indices = graph.node("ArgMax", x, axis=axis, select_last_index=1)
            values = graph.reduce("Max", x, [axis]) if self.settings.out_max_val else ""
        else:
            # TopK gives a tie to the lower index, so rank the axis from its end.
            backwards = graph.node("Slice", x, [-1], [-END], [axis], [-1])
            values, from_end = graph.multi(2, "TopK", backwards, [self.top_k], axis=axis)
            last = graph.node("Sub", graph.shape(x, axis, axis + 1), 1)
            indices = graph.node("Sub", last, from_end)
        results = [graph.cast(indices), values][self.results]
        if self.along:
            return results
        return [graph.reshape(graph.node("Concat", *results, axis=1), 0, top[0].shape[1:])]
