"""Convolution and Deconvolution."""

from math import prod

from minicaffe.blob import Blob
from minicaffe.errors import NetError
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.window import (
    check_fit,
    convolved_size,
    onnx_convolve,
    onnx_images,
    onnx_window,
    read_window,
    spans,
)
from minicaffe.ops import Array, Shape, Window
from minicaffe.ops.formula import add, identity
from minicaffe.schema import pb


@register_layer("Convolution", "NdConvolution")
class Convolution(OpsLayer):
    """Cross-correlation over any number of spatial axes, which follow the channel `axis`.

    The weights are (num_output, C/group, *kernel) and the bias is (num_output,). Several
    bottoms, each with a top, share them.
    """

    bottom_count = (1, None)
    top_count = (1, None)
    backward_reads = Reads.BOTTOM
    param_blocks = ("convolution_param",)
    settings: pb.ConvolutionParameter

    def outputs_and_groups(self) -> tuple[int, int]:
        return self.settings.num_output, self.settings.group

    def weight_channels(self) -> tuple[int, int]:
        return self.outputs, self.channels // self.groups

    def bias_shape(self) -> Shape:
        return (self.outputs,)

    def output_size(self, size: Shape) -> Shape:
        return convolved_size(size, self.window)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings, shape = self.settings, bottom[0].shape
        require(len(top) == len(bottom), f"it has {len(bottom)} bottoms, and needs as many tops")
        self.axis = bottom[0].axis(settings.axis)
        self.channels = shape[self.axis]
        self.window = read_window(settings, len(shape) - self.axis - 1)
        self.outputs, self.groups = self.outputs_and_groups()
        require(self.outputs > 0, f"{self.param_blocks[0]} needs a num_output above 0")
        require(self.channels > 0, f"bottom {describe(bottom[0])} has no channels")
        require(
            self.groups and not (self.channels % self.groups or self.outputs % self.groups),
            f"group is {self.groups}; it must divide the {self.channels} input channels and "
            f"the {self.outputs} outputs",
        )
        self.reshape(bottom, top)  # refuse an outsize kernel before filling it
        weights = (*self.weight_channels(), *self.window.kernel)
        self.blobs.add_blob(*weights, filler=settings.weight_filler)
        if settings.bias_term:
            self.blobs.add_blob(*self.bias_shape(), filler=settings.bias_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, axis = bottom[0].shape, self.axis
        if len(shape) != axis + 1 + len(self.window.kernel) or shape[axis] != self.channels:
            raise NetError(
                f"it was built for {self.channels} channels and {len(self.window.kernel)} "
                f"spatial axes, and the bottom is now {describe(bottom[0])}"
            )
        size = shape[axis + 1 :]
        result = self.output_size(size)
        check_fit(bottom[0], size, result, self.window)
        for x, y in zip(bottom, top, strict=True):
            if x.shape != shape:
                raise NetError(f"bottoms {describe(bottom[0])} and {describe(x)} differ in shape")
            y.reshape(*shape[:axis], self.outputs, *result)
        self.x_shape = (prod(shape[:axis]), self.channels, *size)
        self.y_shape = (prod(shape[:axis]), self.outputs, *result)

    def _per_output(self, array: Array) -> Array:
        return array.reshape((self.outputs,) + (1,) * len(self.window.kernel))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        w = self.blobs[0].value
        bias = self.blobs[1].value.reshape(self.outputs) if len(self.blobs) > 1 else None
        for source, result in zip(bottom, top, strict=True):
            x, y = source.value.reshape(self.x_shape), result.value.reshape(self.y_shape)
            self.ops.convolve(x, w, bias, y, self.window)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        for source, result, wanted in zip(bottom, top, propagate_down, strict=True):
            dy = result.grad.reshape(self.y_shape)
            if any(self.param_propagate_down[1:]):
                self.ops.map(identity, dy, sums=self._per_output(self.blobs[1].grad))
            if self.param_propagate_down[0]:
                self._weight_grad(source.value.reshape(self.x_shape), dy, self.blobs[0])
            if wanted:
                self._data_grad(dy, source.grad.reshape(self.x_shape))

    def _weight_grad(self, x: Array, dy: Array, weights: Blob) -> None:
        self.ops.convolve_weight_grad(x, dy, weights.grad, self.window)

    def _data_grad(self, dy: Array, dx: Array) -> None:
        self.ops.convolve_data_grad(dy, self.blobs[0].value, dx, self.window)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        arrays, window, size = [blob.read() for blob in self.blobs], self.window, self.x_shape[2:]
        arrays[1:] = [bias.reshape(-1) for bias in arrays[1:]]
        if not size:  # ONNX needs a spatial axis
            arrays[0], window, size = arrays[0][..., None], Window((1,), (1,), (0,), (1,)), (1,)
        weights = list(map(graph.constant, arrays))

        def apply(x: str) -> str:
            if self.window.kernel:
                return self._onnx_node(graph, x, size, window, weights)
            y = self._onnx_node(graph, graph.node("Unsqueeze", x, [2]), size, window, weights)
            return graph.node("Squeeze", y, [2])

        return [onnx_images(graph, x, self.axis, self.channels, apply) for x in inputs]

    def _onnx_node(
        self, graph: Graph, x: str, size: Shape, window: Window, weights: list[str]
    ) -> str:
        return onnx_convolve(graph, x, size, window, weights, self.groups)

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        return len(top) * top[0].count * prod(self.blobs[0].shape[1:])


@register_layer("Deconvolution")
class Deconvolution(Convolution):
    """Convolution run backward. The weights are (C, num_output/group, *kernel)."""

    def weight_channels(self) -> tuple[int, int]:
        return self.channels, self.outputs // self.groups

    def output_size(self, size: Shape) -> Shape:
        axes = zip(size, spans(self.window), self.window.stride, self.window.pad, strict=True)
        return tuple(stride * (n - 1) + span - 2 * pad for n, span, stride, pad in axes)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for source, result in zip(bottom, top, strict=True):
            x, y = source.value.reshape(self.x_shape), result.value.reshape(self.y_shape)
            self.ops.convolve_data_grad(x, self.blobs[0].value, y, self.window)
            if len(self.blobs) > 1:
                self.ops.map(add, y, self._per_output(self.blobs[1].value), out=y)

    def _weight_grad(self, x: Array, dy: Array, weights: Blob) -> None:
        self.ops.convolve_weight_grad(dy, x, weights.grad, self.window)

    def _data_grad(self, dy: Array, dx: Array) -> None:
        self.ops.convolve(dy, self.blobs[0].value, None, dx, self.window)

    def _onnx_node(
        self, graph: Graph, x: str, size: Shape, window: Window, weights: list[str]
    ) -> str:
        return graph.node("ConvTranspose", x, *weights, group=self.groups, **onnx_window(window))

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        return len(top) * bottom[0].count * prod(self.blobs[0].shape[1:])
