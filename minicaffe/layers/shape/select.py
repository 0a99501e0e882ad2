"""Layers that pick rows: Embed from its weights, BatchReindex and Filter from their bottoms."""

from math import prod

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import DataError, NetError
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.indices import bad_index, first_bad_index
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import add, identity
from minicaffe.schema import pb

_WORTH_THREADS = 2**18  # values; NumPy copies fewer in the time that an operation takes to start


def _rows(array: Array, width: int | None = None) -> Array:
    """A view for `gather` and `scatter`: (1, samples, values), or (1, any, width)."""
    if width is None:
        return array.reshape(1, array.shape[0], prod(array.shape[1:]))
    return array.reshape(1, prod(array.shape) // width, width)


def _row(indices: Blob) -> Array:
    return indices.value.reshape(1, indices.count)


class Indexed(OpsLayer):
    """A layer that takes row numbers from a bottom."""

    backward_reads = Reads.BOTTOM

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.faults = self.ops.zeros(())

    def check(self, indices: Blob, rows: int, source: str) -> None:
        def explain() -> Exception:
            found = first_bad_index(indices, rows) or "in a recent batch"
            return DataError(
                f"index {found} is not valid: {source} is {rows}, so indices must be whole "
                f"numbers in 0..{rows - 1}"
            )

        self.ops.fill(self.faults)
        self.ops.map(bad_index, indices.value, float(rows), sums=self.faults)
        self.ops.check(self.faults, explain)


@register_layer("Embed")
class Embed(Indexed):
    """y = W[x] + b for indices x, so the top has one more axis than the bottom.

    W is (input_dim, num_output), and b is (num_output,). In the dialect "bottom-up", the new axis
    takes the place of a last axis of size 1.
    """

    no_gradient_bottoms = (0,)
    param_blocks = ("embed_param",)
    settings: pb.EmbedParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.width: int = settings.num_output
        require(self.width and settings.input_dim, "embed_param needs num_output and input_dim")
        self.blobs.add_blob(settings.input_dim, self.width, filler=settings.weight_filler)
        if settings.bias_term:
            self.blobs.add_blob(self.width, filler=settings.bias_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        shape = bottom[0].shape
        self.drops_axis = self.layer_param.dialect == "bottom-up" and shape[-1:] == (1,)
        top[0].reshape(*(shape[:-1] if self.drops_axis else shape), self.width)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.check(bottom[0], self.blobs[0].shape[0], "input_dim")
        y = _rows(top[0].value, self.width)
        self.ops.gather(_rows(self.blobs[0].value), _row(bottom[0]), y)
        if len(self.blobs) > 1:
            self.ops.map(add, y, self.blobs[1].value, out=y)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        dy = _rows(top[0].grad, self.width)
        if self.param_propagate_down[0]:
            self.ops.scatter(dy, _row(bottom[0]), _rows(self.blobs[0].grad))
        if any(self.param_propagate_down[1:]):
            self.ops.map(identity, dy, sums=self.blobs[1].grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x = graph.node("Squeeze", inputs[0], [-1]) if self.drops_axis else inputs[0]
        y = graph.node("Gather", self.blobs[0].read(), graph.cast(x, np.int64))
        return [graph.node("Add", y, self.blobs[1].read()) if len(self.blobs) > 1 else y]


@register_layer("BatchReindex")
class BatchReindex(Indexed):
    """y[i] = x[index[i]]: the samples of the first bottom, in the order that the second gives."""

    bottom_count = (2, 2)
    no_gradient_bottoms = (1,)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        require(bottom[0].shape, f"bottom {describe(bottom[0])} needs an axis of samples")
        require(len(bottom[1].shape) == 1, f"indices {describe(bottom[1])} must have one axis")
        top[0].reshape(bottom[1].count, *bottom[0].shape[1:])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.check(bottom[1], bottom[0].shape[0], "the batch size")
        self.ops.gather(_rows(bottom[0].value), _row(bottom[1]), _rows(top[0].value))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self.ops.fill(bottom[0].grad)
            self.ops.scatter(_rows(top[0].grad), _row(bottom[1]), _rows(bottom[0].grad))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.node("Gather", inputs[0], graph.cast(inputs[1], np.int64))]


@register_layer("Filter")
class Filter(OpsLayer):
    """Passes on, from each bottom, the samples for which the last bottom is not 0.

    The tops' batch size thus changes from pass to pass. It is the full one after set-up.
    The layer runs on the host.
    """

    bottom_count = (2, None)
    top_count = (1, None)
    backward_reads = Reads.NOTHING
    traced = False  # its shapes follow the selector's values

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(
            len(top) == len(bottom) - 1,
            f"expected {len(bottom) - 1} top(s), one for each bottom but the selector; "
            f"found {len(top)}",
        )
        self.no_gradient_bottoms = (len(top),)
        self.built = False

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        *sources, selector = bottom
        for blob in sources:
            if not blob.shape[:1] == selector.shape[:1] == (selector.count,):
                raise NetError(
                    f"selector {describe(selector)} must hold one value for each sample of "
                    f"{describe(blob)}"
                )
        self.kept = (
            selector.read().reshape(-1).nonzero()[0] if self.built else np.arange(selector.count)
        )
        self.built = True
        for source, blob in zip(sources, top, strict=True):
            blob.reshape(len(self.kept), *source.shape[1:])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for source, blob in zip(bottom, top, strict=False):
            if blob.count < _WORTH_THREADS:
                source.read().take(self.kept, 0, blob.data, "clip")
            else:
                index = self.ops.asarray(self.kept[None])
                self.ops.gather(_rows(source.value), index, _rows(blob.value))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        for source, blob, wanted in zip(bottom, top, propagate_down, strict=False):
            if wanted and blob.count < _WORTH_THREADS:
                source.diff.fill(0)
                source.diff[self.kept] = blob.diff
            elif wanted:
                places = np.full((1, source.shape[0]), -1)
                places[0, self.kept] = np.arange(len(self.kept))
                self.ops.gather(_rows(blob.grad), self.ops.asarray(places), _rows(source.grad))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        chosen = graph.cast(graph.reshape(inputs[-1], -1), np.bool_)
        return [graph.node("Compress", x, chosen, axis=0) for x in inputs[:-1]]
