"""Im2col: each window as a column."""

from math import prod

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.window import (
    check_fit,
    convolved_size,
    onnx_convolve,
    onnx_images,
    read_window,
    window_indices,
)
from minicaffe.schema import pb


@register_layer("Im2col")
class Im2col(OpsLayer):
    """(N, C, *size) becomes (N, C·taps, *outputs), with zeros for the padding."""

    backward_reads = Reads.NOTHING
    param_blocks = ("convolution_param",)
    settings: pb.ConvolutionParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.axis = bottom[0].axis(self.settings.axis)
        self.axes = len(bottom[0].shape)
        self.window = read_window(self.settings, self.axes - self.axis - 1)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, axis = bottom[0].shape, self.axis
        require(len(shape) == self.axes, f"expected {self.axes} axes in {describe(bottom[0])}")
        size = shape[axis + 1 :]
        result = convolved_size(size, self.window)
        check_fit(bottom[0], size, result, self.window)
        top[0].reshape(*shape[:axis], shape[axis] * prod(self.window.kernel), *result)
        self.index = self.ops.asarray(window_indices(size, result, self.window).reshape(1, -1))
        planes = prod(shape[: axis + 1])
        self.image, self.columns = (planes, prod(size), 1), (planes, self.index.shape[1], 1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = bottom[0].value.reshape(self.image), top[0].value.reshape(self.columns)
        self.ops.gather(x, self.index, y)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx = bottom[0].grad.reshape(self.image)
            self.ops.fill(dx)
            self.ops.scatter(top[0].grad.reshape(self.columns), self.index, dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        """A convolution of each channel with one filter for each tap."""
        channels, *size = bottom[0].shape[self.axis :]
        if not size:
            return inputs
        if self.axis != 1:  # The filters are made for these channels.
            (graph.fix_size if self.axis else graph.fix_batch)()
        taps = np.tile(np.eye(prod(self.window.kernel), dtype=np.float32), (channels, 1))
        weights = [taps.reshape(-1, 1, *self.window.kernel)]

        def apply(x: str) -> str:
            return onnx_convolve(graph, x, tuple(size), self.window, weights, channels)

        return [onnx_images(graph, inputs[0], self.axis, channels, apply)]
