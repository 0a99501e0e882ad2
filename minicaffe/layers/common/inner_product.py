"""InnerProduct: the fully connected layer."""

from math import prod

from minicaffe.errors import NetError
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.common import unit_rows
from minicaffe.layers.graph import Graph, NodeInput
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import add, identity
from minicaffe.schema import pb

EPSILON = 1e-6  # added to a row's squared length by `normalize`


class Product(OpsLayer):
    """The shapes of y = x·Wᵀ, with the bottom flattened from `axis` on into `width` values."""

    backward_reads = Reads.BOTTOM
    settings: pb.InnerProductParameter | pb.MarginInnerProductParameter
    outputs: int

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.width = prod(bottom[0].shape[bottom[0].axis(self.settings.axis) :])
        require(self.width, f"bottom {describe(bottom[0])} is empty")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, axis = bottom[0].shape, bottom[0].axis(self.settings.axis)
        if prod(shape[axis:]) != self.width:
            raise NetError(
                f"its weights take {self.width} values a sample, and bottom {describe(bottom[0])} "
                f"has {prod(shape[axis:])}; give the net inputs of the size it was built for"
            )
        top[0].reshape(*shape[:axis], self.outputs)

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        return top[0].count * self.width


@register_layer("InnerProduct")
class InnerProduct(Product):
    """y = x·Wᵀ + b, with the bottom flattened from `axis` on into K values.

    W is (num_output, K), or (K, num_output) with `transpose`; b is (num_output,). W, and then b,
    may be further bottoms in place of learned blobs. With `normalize`, each pass first rescales
    every output's stored weights to unit length, of which backward takes no account.
    """

    bottom_count = (1, 3)
    param_blocks = ("inner_product_param",)
    settings: pb.InnerProductParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        super().setup(bottom, top)
        self.outputs, self.transposed = settings.num_output, settings.transpose
        if len(bottom) == 1:
            require(self.outputs > 0, "inner_product_param needs a num_output above 0")
            self.blobs.add_blob(*self._weight_shape(), filler=settings.weight_filler)
        else:
            require(
                not settings.normalize,
                "normalize rescales learned weights, and these are a bottom; remove it",
            )
            require(len(bottom) < 3 or settings.bias_term, "a third bottom needs bias_term: true")
            self._follow_weights(bottom)
        if settings.bias_term and len(bottom) < 3:
            self.blobs.add_blob(self.outputs, filler=settings.bias_filler)

    def _weight_shape(self) -> tuple[int, int]:
        return (self.width, self.outputs) if self.transposed else (self.outputs, self.width)

    def _follow_weights(self, bottom: Blobs) -> None:
        """Take the number of outputs from the weights in the second bottom."""
        w = bottom[1]
        self.outputs = self.settings.num_output or w.count // self.width
        rows, columns = self._weight_shape()
        require(
            w.count and (w.shape[:1], w.count) == ((rows,), rows * columns),
            f"a second bottom holds the weights, {rows}×{columns} here, and {describe(w)} does "
            "not; to read several blobs, join them with a Concat layer",
        )
        for bias in (*bottom[2:], *self.blobs):
            require(
                bias.count == self.outputs,
                f"the bias {describe(bias)} must have {self.outputs} values, one for each output",
            )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        if len(bottom) > 1:
            self._follow_weights(bottom)
        super().reshape(bottom, top)
        if self.settings.normalize:
            self.squares = self.ops.zeros((self.outputs, 1))

    def _rows(self, weights: Array) -> Array:
        """A view with one row for each output."""
        weights = weights.reshape(self._weight_shape())
        return weights.T if self.transposed else weights

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = bottom[0].value.reshape(-1, self.width), top[0].value.reshape(-1, self.outputs)
        w, *bias = (blob.value for blob in (*bottom[1:], *self.blobs))
        if self.settings.normalize:
            unit_rows.rescale(self.ops, self._rows(w), self.squares, EPSILON)
        self.ops.matmul(x, self._rows(w).T, y)
        if bias:
            self.ops.map(add, y, bias[0].reshape(self.outputs), out=y)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        dy, (w, *bias) = top[0].grad.reshape(-1, self.outputs), (*bottom[1:], *self.blobs)
        wanted = (*propagate_down[1:], *self.param_propagate_down)
        if wanted[0]:
            x = bottom[0].value.reshape(-1, self.width)
            left, right = (x, dy) if self.transposed else (dy, x)
            dw = w.grad.reshape(self._weight_shape())
            self.ops.matmul(left.T, right, dw, accumulate=len(bottom) == 1)
        if any(wanted[1:]):
            if len(bottom) == 3:
                self.ops.fill(bias[0].grad)
            self.ops.map(identity, dy, sums=bias[0].grad.reshape(self.outputs))
        if propagate_down[0]:
            self.ops.matmul(dy, self._rows(w.value), bottom[0].grad.reshape(-1, self.width))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, axis = inputs[0], bottom[0].axis(self.settings.axis)
        rows = x if (axis, len(bottom[0].shape)) == (1, 2) else graph.node("Flatten", x, axis=axis)
        stored = [blob.read() for blob in self.blobs]
        if self.settings.normalize:
            stored[0] = unit_rows.rescaled(stored[0], int(not self.transposed), EPSILON)
        weights: list[NodeInput] = [graph.node("Flatten", w, axis=1) for w in inputs[1:2]]
        weights += [*(graph.reshape(bias, -1) for bias in inputs[2:]), *stored]
        y = graph.node("Gemm", rows, *weights, transB=int(not self.transposed))
        outputs = graph.shape(y, 1, 2) if axis != 1 and inputs[1:] else self.outputs
        return [y if axis == 1 else graph.reshape(y, graph.shape(x, 0, axis), outputs)]
