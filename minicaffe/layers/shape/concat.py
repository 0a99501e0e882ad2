"""Concat and Slice, each the other's backward."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from math import prod

from minicaffe.blob import Blob
from minicaffe.errors import NetError
from minicaffe.layers.base import Blobs, describe, require
from minicaffe.layers.graph import END, Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.shape.reshape import View
from minicaffe.ops import Array
from minicaffe.schema import pb


class _Parts(View):
    """A whole that is cut along an axis. A lone part shares the whole's storage."""

    axis: int
    old_axis: str
    """The field that `axis` replaced."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings, spec = self.settings, self.layer_param
        old = settings.HasField(self.old_axis)
        require(not (old and settings.HasField("axis")), f"give axis or {self.old_axis}, not both")
        self.stated_axis: int = getattr(settings, self.old_axis if old else "axis")
        self.aliases_bottom = len(bottom) == len(top) == 1 and spec.top[0] != spec.bottom[0]

    def measure(self, whole: Blob, parts: Blobs) -> None:
        """See each blob as a matrix with a row for each position before the axis."""
        self.rows = prod(whole.shape[: self.axis])
        widths = [prod(part.shape[self.axis :]) for part in parts]
        self.columns = list(pairwise(accumulate(widths, initial=0)))

    def transfer(self, whole: Array, parts: Iterable[Array | None], join: bool) -> None:
        """Copy the parts into the whole, or out of it. A part that is None is skipped."""
        whole = whole.reshape(self.rows, self.columns[-1][1])
        for part, (start, stop) in zip(parts, self.columns, strict=True):
            if part is not None:
                pair = (part.reshape(self.rows, stop - start), whole[:, start:stop])
                self.ops.copy(*(pair if join else pair[::-1]))


@register_layer("Concat")
class Concat(_Parts):
    """Joins bottoms along `axis` (1), the only one on which they may differ."""

    bottom_count = (1, None)
    param_blocks = ("concat_param",)
    settings: pb.ConcatParameter
    old_axis = "concat_dim"

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        axis = self.axis = bottom[0].axis(self.stated_axis)
        if self.aliases_bottom:
            self.alias(bottom, top, shape)
            return
        before, after = shape[:axis], shape[axis + 1 :]
        for blob in bottom[1:]:
            own = blob.shape
            if (len(own), own[:axis], own[axis + 1 :]) != (len(shape), before, after):
                raise NetError(
                    f"the bottoms may differ only on axis {axis}; "
                    f"found {describe(bottom[0])} and {describe(blob)}"
                )
        top[0].reshape(*before, sum(blob.shape[axis] for blob in bottom), *after)
        self.measure(top[0], bottom)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if not self.aliases_bottom:
            self.transfer(top[0].value, [blob.value for blob in bottom], join=True)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if self.aliases_bottom:
            super().backward(top, propagate_down, bottom)
        else:
            pairs = zip(bottom, propagate_down, strict=True)
            self.transfer(top[0].grad, [b.grad if wanted else None for b, wanted in pairs], False)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return inputs if len(inputs) == 1 else [graph.node("Concat", *inputs, axis=self.axis)]


@register_layer("Slice")
class Slice(_Parts):
    """Cuts the bottom along `axis` (1) at each `slice_point`, or without any into equal parts."""

    top_count = (1, None)
    param_blocks = ("slice_param",)
    settings: pb.SliceParameter
    old_axis = "slice_dim"

    def cuts(self, whole: Blob, parts: int) -> list[int]:
        """Where the parts start, and where the last one ends."""
        size, points = whole.shape[self.axis], list(self.settings.slice_point)
        where = f"axis {self.axis} of {describe(whole)}"
        if not points:
            require(size % parts == 0, f"{where} has no {parts} equal parts; give slice_point")
            return [i * size // parts for i in range(parts + 1)]
        require(
            len(points) == parts - 1,
            f"{parts} tops need {parts - 1} slice_point values, found {len(points)}",
        )
        require(
            all(a < b for a, b in pairwise([0, *points])) and points[-1] <= size,
            f"slice_point values {points} must rise, start above 0 and lie within {where}",
        )
        return [0, *points, size]

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        axis = self.axis = bottom[0].axis(self.stated_axis)
        cuts = self.cuts(bottom[0], len(top))
        if self.aliases_bottom:
            self.alias(bottom, top, shape)
            return
        for blob, (start, stop) in zip(top, pairwise(cuts), strict=True):
            blob.reshape(*shape[:axis], stop - start, *shape[axis + 1 :])
        self.measure(bottom[0], top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if not self.aliases_bottom:
            self.transfer(bottom[0].value, [blob.value for blob in top], join=False)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if self.aliases_bottom:
            super().backward(top, propagate_down, bottom)
        elif propagate_down[0]:
            self.transfer(bottom[0].grad, [blob.grad for blob in top], join=True)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if points := list(self.settings.slice_point):
            bounds = pairwise([0, *points, END])
            return [graph.slice(inputs[0], self.axis, start, stop) for start, stop in bounds]
        return graph.multi(len(top), "Split", inputs[0], axis=self.axis) if top[1:] else inputs
