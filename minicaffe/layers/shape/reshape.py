"""Reshape and Flatten, whose top is the bottom's storage under another shape."""

from math import prod

from minicaffe.errors import format_shape
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Shape
from minicaffe.schema import pb


class View(OpsLayer):
    """A layer that, if `aliases_bottom`, moves no data: writing to its top changes its bottom."""

    aliases_bottom = True
    backward_reads = Reads.NOTHING

    def alias(self, bottom: Blobs, top: Blobs, shape: Shape) -> None:
        require(
            self.layer_param.top[0] != self.layer_param.bottom[0],
            "it cannot run in place; give the top a name of its own, which costs no memory",
        )
        top[0].share_data(bottom[0])
        # A shared diff would carry the gradient across an edge that the definition cuts.
        if all(self.layer_param.propagate_down):
            top[0].share_diff(bottom[0])
        top[0].reshape(*shape)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0] and top[0].diff_storage is not bottom[0].diff_storage:
            self.ops.copy(top[0].grad.reshape(bottom[0].shape), bottom[0].grad)


@register_layer("Reshape")
class Reshape(View):
    """Replaces `num_axes` axes (all) from `axis` (0) on with `shape`.

    There a 0 copies the bottom's size in the same position, and one −1 takes what is left.
    """

    param_blocks = ("reshape_param",)
    settings: pb.ReshapeParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.dims = list(self.settings.shape.dim)
        require(
            self.dims.count(-1) <= 1 and min(self.dims, default=0) >= -1,
            f"the shape is {self.dims}; it may hold one -1 and no other negative size",
        )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        old, axis, span = bottom[0].shape, self.settings.axis, self.settings.num_axes
        self.start = axis if axis >= 0 else len(old) + 1 + axis
        self.stop = len(old) if span == -1 else self.start + span
        require(
            0 <= self.start <= self.stop <= len(old),
            f"axis {axis} and num_axes {span} do not fit bottom {describe(bottom[0])}",
        )
        require(
            0 not in self.dims[len(old) - self.start :],
            f"a 0 in the shape {self.dims} copies an axis that {describe(bottom[0])} lacks",
        )
        middle = [size or old[self.start + i] for i, size in enumerate(self.dims)]
        shape = [*old[: self.start], *middle, *old[self.stop :]]
        asked = format_shape(shape)
        if -1 in shape:
            # Leave out the axes of size 0, so that an empty batch still has a shape.
            known = prod(size for size in shape if size > 0)
            count = prod(filter(None, old)) if 0 in shape else bottom[0].count
            shape[shape.index(-1)] = count // known
        require(
            prod(shape) == bottom[0].count,
            f"the {bottom[0].count} values of {describe(bottom[0])} cannot take the shape {asked}",
        )
        self.alias(bottom, top, tuple(shape))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if -1 not in self.dims:
            copied = {self.start + i for i, size in enumerate(self.dims) if size == 0}
            pinned = set(range(self.start, self.stop)) - copied
            if 0 in pinned:
                graph.fix_batch()
            if pinned - {0, 1}:
                graph.fix_size()
        rest = [graph.shape(inputs[0], self.stop)] if self.stop < len(bottom[0].shape) else []
        return [graph.reshape(inputs[0], [0] * self.start, self.dims, *rest)]


@register_layer("Flatten")
class Flatten(View):
    """Merges the axes from `axis` (1) to `end_axis` (the last) into one."""

    param_blocks = ("flatten_param",)
    settings: pb.FlattenParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        old, settings = bottom[0].shape, self.settings
        start, stop = bottom[0].axis(settings.axis), bottom[0].axis(settings.end_axis) + 1
        require(start <= stop, f"axis {settings.axis} comes after end_axis {settings.end_axis}")
        self.start, self.stop = start, stop
        self.alias(bottom, top, (*old[:start], prod(old[start:stop]), *old[stop:]))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        rest = [graph.shape(inputs[0], self.stop)] if self.stop < len(bottom[0].shape) else []
        if self.start == 1 and not rest:
            return [graph.node("Flatten", inputs[0], axis=1)]
        return [graph.reshape(inputs[0], [0] * self.start, -1, *rest)]
