"""InnerProduct: the fully connected layer."""

from math import prod

from minicaffe.errors import NetError
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import add, identity
from minicaffe.schema import pb


@register_layer("InnerProduct")
class InnerProduct(OpsLayer):
    """y = x·Wᵀ + b, with the bottom flattened from `axis` on into K values.

    W is (num_output, K), or (K, num_output) with `transpose`; b is (num_output,).
    """

    backward_reads = Reads.BOTTOM
    param_blocks = ("inner_product_param",)
    settings: pb.InnerProductParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        require(settings.num_output > 0, "inner_product_param needs a num_output above 0")
        self.outputs: int = settings.num_output
        self.width = prod(bottom[0].shape[bottom[0].axis(settings.axis) :])
        require(self.width, f"bottom {describe(bottom[0])} is empty")
        self.transposed: bool = settings.transpose
        shape = (self.width, self.outputs) if self.transposed else (self.outputs, self.width)
        self.blobs.add_blob(*shape, filler=settings.weight_filler)
        if settings.bias_term:
            self.blobs.add_blob(self.outputs, filler=settings.bias_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, axis = bottom[0].shape, bottom[0].axis(self.settings.axis)
        if prod(shape[axis:]) != self.width:
            raise NetError(
                f"its weights take {self.width} values a sample, and bottom {describe(bottom[0])} "
                f"has {prod(shape[axis:])}; give the net inputs of the size it was built for"
            )
        top[0].reshape(*shape[:axis], self.outputs)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = bottom[0].value.reshape(-1, self.width), top[0].value.reshape(-1, self.outputs)
        w = self.blobs[0].value
        self.ops.matmul(x, w if self.transposed else w.T, y)
        if len(self.blobs) > 1:
            self.ops.map(add, y, self.blobs[1].value, out=y)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        dy = top[0].grad.reshape(-1, self.outputs)
        if self.param_propagate_down[0]:
            x = bottom[0].value.reshape(-1, self.width)
            left, right = (x, dy) if self.transposed else (dy, x)
            self.ops.matmul(left.T, right, self.blobs[0].grad, accumulate=True)
        if any(self.param_propagate_down[1:]):
            self.ops.map(identity, dy, sums=self.blobs[1].grad)
        if propagate_down[0]:
            w = self.blobs[0].value
            dx = bottom[0].grad.reshape(-1, self.width)
            self.ops.matmul(dy, w.T if self.transposed else w, dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, axis = inputs[0], bottom[0].axis(self.settings.axis)
        rows = x if (axis, len(bottom[0].shape)) == (1, 2) else graph.node("Flatten", x, axis=axis)
        weights = [blob.read() for blob in self.blobs]
        y = graph.node("Gemm", rows, *weights, transB=int(not self.transposed))
        return [y if axis == 1 else graph.reshape(y, graph.shape(x, 0, axis), self.outputs)]

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        return top[0].count * self.width
