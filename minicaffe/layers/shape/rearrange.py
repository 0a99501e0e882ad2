"""Moving values: Permute, Transpose, ShuffleChannel, CropCenter, Reverse and Flip."""

from math import prod

import numpy as np

from minicaffe.blob import Blob
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import END, Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.window import check_indexable
from minicaffe.ops import Array, permuted
from minicaffe.schema import pb


class _ViewCopy(OpsLayer):
    """The top is a strided view of the bottom, written out in order."""

    backward_reads = Reads.NOTHING

    def view(self, array: Array) -> Array:
        raise NotImplementedError

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = self.view(bottom[0].value)
        self.ops.copy(x, top[0].value.reshape(x.shape))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            if top[0].count < bottom[0].count:
                self.ops.fill(bottom[0].grad)
            dx = self.view(bottom[0].grad)
            self.ops.copy(top[0].grad.reshape(dx.shape), dx)


class _Reordered(_ViewCopy):
    def listed(self, bottom: Blobs) -> list[int]:
        """The bottom's axes that come first in the top."""
        raise NotImplementedError

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, listed = bottom[0].shape, self.listed(bottom)
        order = [bottom[0].axis(axis) for axis in listed]
        require(len(set(order)) == len(order), f"the axes {listed} repeat; list each once")
        self.order = order + [axis for axis in range(len(shape)) if axis not in order]
        top[0].reshape(*(shape[axis] for axis in self.order))

    def view(self, array: Array) -> Array:
        return permuted(array, self.order)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self.order == sorted(self.order):
            return [graph.node("Identity", inputs[0])]
        return [graph.node("Transpose", inputs[0], perm=self.order)]


@register_layer("Permute")
class Permute(_Reordered):
    """Axis i of the top is axis `order[i]` of the bottom. Axes not listed follow in order."""

    param_blocks = ("permute_param",)
    settings: pb.PermuteParameter

    def listed(self, bottom: Blobs) -> list[int]:
        return list(self.settings.order)


@register_layer("Transpose")
class Transpose(_Reordered):
    """Axis i of the top is axis `dim[i]` of the bottom. Every axis must be listed."""

    param_blocks = ("transpose_param",)
    settings: pb.TransposeParameter

    def listed(self, bottom: Blobs) -> list[int]:
        listed = list(self.settings.dim)
        require(
            len(listed) == len(bottom[0].shape),
            f"it has {len(listed)} dim values; give one for each axis of {describe(bottom[0])}",
        )
        return listed


@register_layer("ShuffleChannel")
class ShuffleChannel(_ViewCopy):
    """With g = `group` and k = C/g, channel i·k + j of the bottom is channel j·g + i of the top."""

    param_blocks = ("shuffle_channel_param",)
    settings: pb.ShuffleChannelParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        group, (samples, channels, pixels) = self.settings.group, bottom[0].around(1)
        require(
            group and channels % group == 0,
            f"group is {group}; it must divide the channels of {describe(bottom[0])}",
        )
        self.grouped = (samples, group, channels // group, pixels)
        top[0].reshape(*bottom[0].shape)

    def view(self, array: Array) -> Array:
        return array.reshape(self.grouped).swapaxes(1, 2)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        order = np.arange(prod(self.grouped[1:3])).reshape(self.grouped[1:3]).T.reshape(-1)
        return [graph.node("Gather", inputs[0], order, axis=1)]


@register_layer("CropCenter")
class CropCenter(_ViewCopy):
    """Removes `crop_size[i]` elements from both ends of axis i."""

    param_blocks = ("crop_center_param",)
    settings: pb.CropCenterParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, margins = bottom[0].shape, list(self.settings.crop_size)
        require(
            len(margins) == len(shape),
            f"it has {len(margins)} crop_size values; give one for each axis of "
            f"{describe(bottom[0])}",
        )
        self.kept = tuple(slice(m, n - m) for m, n in zip(margins, shape, strict=True))
        require(
            all(part.start < part.stop or not part.start for part in self.kept),
            f"crop_size {margins}, taken from both ends, leaves nothing of {describe(bottom[0])}",
        )
        top[0].reshape(*(part.stop - part.start for part in self.kept))

    def view(self, array: Array) -> Array:
        return array[(*self.kept, ...)]

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        margins = list(self.settings.crop_size)
        return [graph.node("Slice", inputs[0], margins, [-m or END for m in margins])]


class _Reversed(OpsLayer):
    """Flips neighbouring axes, which is to flip the one axis that they make together."""

    backward_reads = Reads.NOTHING

    def axes(self, x: Blob) -> range:
        raise NotImplementedError

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, axes = bottom[0].shape, self.axes(bottom[0])
        parts = shape[: axes.start], shape[axes.start : axes.stop], shape[axes.stop :]
        self.around = tuple(map(prod, parts))
        check_indexable(self.around[1:2])
        self.index = self.ops.asarray(np.arange(self.around[1])[None, ::-1].copy())
        top[0].reshape(*shape)

    def _flip(self, source: Array, out: Array) -> None:
        self.ops.gather(source.reshape(self.around), self.index, out.reshape(self.around))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._flip(bottom[0].value, top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self._flip(top[0].grad, bottom[0].grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if not (axes := list(self.axes(bottom[0]))):
            return [graph.node("Identity", inputs[0])]
        back = [-1] * len(axes)
        return [graph.node("Slice", inputs[0], back, [-END] * len(axes), axes, back)]


@register_layer("Reverse")
class Reverse(_Reversed):
    """Flips the bottom along `axis`, 0 by default."""

    param_blocks = ("reverse_param",)
    settings: pb.ReverseParameter

    def axes(self, x: Blob) -> range:
        axis = x.axis(self.settings.axis)
        return range(axis, axis + 1)


@register_layer("Flip")
class Flip(_Reversed):
    """Flips (N, C, H, W) along W if `flip_width` (true), and along H if `flip_height` (false)."""

    param_blocks = ("flip_param",)
    settings: pb.FlipParameter

    def axes(self, x: Blob) -> range:
        require(
            len(x.shape) == 4,
            f"expected a bottom of N×C×H×W, found {describe(x)}; Reverse flips any one axis",
        )
        return range(3 - self.settings.flip_height, 3 + self.settings.flip_width)
