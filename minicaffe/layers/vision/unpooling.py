"""Unpooling, as DeconvNet has it. The top is `unpool_size` square, or `unpool_h` by `unpool_w`."""

from typing import cast

import numpy as np

from minicaffe.layers.base import Blobs, Context, Layer, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.pooling import average_weights, planes
from minicaffe.layers.vision.upsample import Unpool, read_pair
from minicaffe.layers.vision.window import WindowSettings, check_fit, check_indexable, read_window
from minicaffe.ops import Shape
from minicaffe.schema import pb

Methods = pb.UnpoolingParameter


@register_layer("Unpooling")
def choose_form(layer_param: pb.LayerParameter, context: Context) -> Layer:
    if layer_param.unpooling_param.unpool != Methods.MAX:
        return ToWindows(layer_param, context)
    return (ToMaxima if len(layer_param.bottom) > 1 else ToCorners)(layer_param, context)


def _read_size(settings: pb.UnpoolingParameter) -> Shape:
    pair, side = read_pair(settings, "unpool"), settings.unpool_size
    require(bool(pair) != bool(side), "give either unpool_size or unpool_h and unpool_w, above 0")
    return pair or (side, side)


class ToMaxima(Unpool):
    """MAX, with a Pooling layer's second top: that says where each value goes, not the window."""

    param_blocks = ("unpooling_param",)
    size_fields = odd_side_fields = "unpool_size (or unpool_h and unpool_w)"

    def read_size(self) -> None:
        self.size = _read_size(self.layer_param.unpooling_param)


class _ByWindow(OpsLayer):
    """The forms in which the window alone says where a value goes."""

    backward_reads = Reads.NOTHING
    param_blocks = ("unpooling_param",)
    settings: pb.UnpoolingParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.size = _read_size(self.settings)
        self.window = window = read_window(cast(WindowSettings, self.settings), 2)
        require(np.less(window.pad, window.kernel).all(), "pad must be below the kernel's size")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        require(len(shape) == 4, f"expected an N×C×H×W bottom, found {describe(bottom[0])}")
        check_fit(bottom[0], self.size, shape[2:], self.window)
        for plane in (self.size, shape[2:]):
            check_indexable(plane)
        top[0].reshape(*shape[:2], *self.size)

    def starts(self, axis: int, count: int) -> np.ndarray:
        """Where each of `count` windows begins in the top."""
        return np.arange(count) * self.window.stride[axis] - self.window.pad[axis]


class ToCorners(_ByWindow):
    """MAX with one bottom: y[i·stride − pad, j·stride − pad] = x[i, j], and the rest is 0.

    A place outside the top moves to its edge. Of two values with one place the later wins.
    """

    def sources(self, axis: int, count: int) -> np.ndarray:
        """For each row or column of the top, that of the bottom which fills it, or −1."""
        found = np.full(self.size[axis], -1)
        np.maximum.at(found, self.starts(axis, count).clip(0, len(found) - 1), np.arange(count))
        return found

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        height, width = bottom[0].shape[2:]
        rows, columns = self.sources(0, height)[:, None], self.sources(1, width)
        self.places = np.where((rows < 0) | (columns < 0), -1, rows * width + columns)
        self.index = self.ops.asarray(self.places.reshape(1, -1))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.gather(planes(bottom[0].value), self.index, planes(top[0].value))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self.ops.fill(bottom[0].grad)
            self.ops.scatter(planes(top[0].grad), self.index, planes(bottom[0].grad))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        graph.fix_size()
        with_zero = graph.node("Pad", graph.reshape(inputs[0], 0, 0, -1), [0, 0, 1, 0, 0, 0])
        return [graph.node("Gather", with_zero, graph.constant(self.places + 1, np.int64), axis=2)]


class ToWindows(_ByWindow):
    """TILE adds each value to its whole window. AVE first divides it by the window's area, as AVE
    Pooling counts that. Neither reads a second bottom."""

    bottom_count = (1, 2)
    no_gradient_bottoms = (1,)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        plane, is_average = bottom[0].shape[2:], self.settings.unpool == Methods.AVE
        self.shares = (
            average_weights(self.size, plane, self.window) if is_average else np.ones(plane)
        )
        self.weights = self.ops.asarray(self.shares)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.sum_pool_grad(bottom[0].value, self.weights, top[0].value, self.window)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self.ops.sum_pool(top[0].grad, self.weights, bottom[0].grad, self.window)

    def covers(self, axis: int, count: int) -> np.ndarray:
        """(the top's length, `count`): 1 where a position lies in a window."""
        offsets = np.arange(self.size[axis])[:, None] - self.starts(axis, count)
        return ((offsets >= 0) & (offsets < self.window.kernel[axis])).astype(np.float32)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        graph.fix_size()
        height, width = bottom[0].shape[2:]
        x = graph.node("Mul", inputs[0], self.shares)
        widened = graph.node("MatMul", x, self.covers(1, width).T)
        return [graph.node("MatMul", self.covers(0, height), widened)]
