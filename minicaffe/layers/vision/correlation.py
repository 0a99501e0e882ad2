"""Correlation: FlowNet's comparison of two maps at every small displacement."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import END, Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array, Window
from minicaffe.ops.formula import Term, Terms, multiply, where
from minicaffe.schema import pb


def _product_gradient(a: Term, b: Term, dy: Term) -> Terms:
    return dy * b, dy * a


def _distance(a: Term, b: Term) -> Term:
    return abs(a - b)


def _distance_gradient(a: Term, b: Term, dy: Term) -> Terms:
    da = where(a >= b, dy, -dy)
    return da, -da


_FORMULAS = {
    pb.CorrelationParameter.MULTIPLY: (multiply, _product_gradient),
    pb.CorrelationParameter.SUBTRACT: (_distance, _distance_gradient),
}


@register_layer("Correlation")
class Correlation(OpsLayer):
    """The mean of a·b, or with SUBTRACT of |a − b|, over the channels and a k×k patch.

    Both N×C×H×W bottoms are padded with `pad` zeros. With d = `max_displacement`, output (i, j)
    takes a's patch at (i, j)·`stride_1` + d. With r = d // `stride_2`, channel
    (p + r)·(2r + 1) + q + r takes b's patch (p, q)·`stride_2` further on, for p and q from −r to r.
    A side of the top is ceil((side + 2·pad − 2d − k + 1)/stride_1). As in the fork, `do_abs` has no
    effect, and the slope of |0| is 1.

    Each displacement is one pass that adds up the channels; pooling then adds up the patches.
    """

    bottom_count = (2, 2)
    backward_reads = Reads.BOTTOM
    param_blocks = ("correlation_param",)
    settings: pb.CorrelationParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        require(
            settings.kernel_size % 2 and settings.HasField("max_displacement"),
            "correlation_param needs a max_displacement and an odd kernel_size",
        )
        require(settings.stride_1 and settings.stride_2, "stride_1 and stride_2 must be at least 1")
        require(not settings.single_direction, "single_direction is Correlation1D's; remove it")
        self.reach: int = settings.max_displacement
        self.starts = range(self.reach % settings.stride_2, 2 * self.reach + 1, settings.stride_2)
        self.window = Window((settings.kernel_size,) * 2, (settings.stride_1,) * 2, (0, 0), (1, 1))
        self.pools = max(settings.kernel_size, settings.stride_1) > 1
        self.formula, self.gradient = _FORMULAS[settings.correlation_type]
        self.padded = [self.scratch_blob() for _ in bottom]
        self.sums = self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        settings, (a, b) = self.settings, bottom
        require(
            len(a.shape) == 4 and a.shape == b.shape and a.shape[1],
            f"expected two N×C×H×W bottoms of one shape, found {describe(a)} and {describe(b)}",
        )
        padded = [n + 2 * settings.pad for n in a.shape[2:]]
        self.size = [n - 2 * self.reach for n in padded]
        require(
            min(self.size) >= settings.kernel_size,
            f"kernel_size {settings.kernel_size} and max_displacement {self.reach} do not fit "
            f"bottom {describe(a)} with pad {settings.pad}; raise pad or use a larger input",
        )
        result = [(n - settings.kernel_size) // settings.stride_1 + 1 for n in self.size]
        top[0].reshape(a.shape[0], len(self.starts) ** 2, *result)
        self.sums.reshape(*top[0].shape[:2], *self.size)
        for blob in self.padded:
            blob.reshape(*a.shape[:2], *padded)
        self.scale = 1 / (a.shape[1] * settings.kernel_size**2)
        if self.pools:
            self.weights = self.ops.asarray(np.full(result, self.scale))

    def _unpadded(self, padded: Array) -> Array:
        pad, (height, width) = self.settings.pad, padded.shape[2:]
        return padded[:, :, pad : height - pad, pad : width - pad]

    def _pad(self, bottom: Blobs) -> list[Array]:
        for blob, padded in zip(bottom, self.padded, strict=True):
            self.ops.fill(padded.value)
            self.ops.copy(blob.value, self._unpadded(padded.value))
        return [blob.value for blob in self.padded]

    def _pairs(self, a: Array, b: Array) -> Iterator[tuple[Array, Array]]:
        """For each channel of the top, the parts of two padded arrays that meet."""

        def part(array: Array, row: int, column: int) -> Array:
            return array[:, :, row : row + self.size[0], column : column + self.size[1]]

        for start in product(self.starts, repeat=2):
            yield part(a, self.reach, self.reach), part(b, *start)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        ops, y = self.ops, top[0].value
        sums = self.sums.value if self.pools else y
        ops.fill(sums)
        for channel, pair in enumerate(self._pairs(*self._pad(bottom))):
            ops.map(self.formula, *pair, sums=sums[:, channel : channel + 1])
        if self.pools:
            ops.sum_pool(sums, self.weights, y, self.window)
        else:
            ops.map(multiply, y, self.scale, out=y)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        ops, dy, grads = self.ops, self.sums.grad, [blob.grad for blob in self.padded]
        if self.pools:
            ops.sum_pool_grad(top[0].grad, self.weights, dy, self.window)
        else:
            ops.map(multiply, top[0].grad, self.scale, out=dy)
        for grad in grads:
            ops.fill(grad)
        parts = zip(self._pairs(*self._pad(bottom)), self._pairs(*grads), strict=True)
        for channel, (pair, totals) in enumerate(parts):
            ops.map(self.gradient, *pair, dy[:, channel : channel + 1], sums=totals)
        for blob, grad, wanted in zip(bottom, grads, propagate_down, strict=True):
            if wanted:
                ops.copy(self._unpadded(grad), blob.grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        pad = self.settings.pad
        a, b = (graph.node("Pad", x, [0, 0, pad, pad] * 2) for x in inputs)

        def part(x: str, *start: int) -> str:
            stop = [each - 2 * self.reach or END for each in start]
            return graph.node("Slice", x, list(start), stop, [2, 3])

        centre = part(a, self.reach, self.reach)
        means = [
            graph.reduce("Mean", graph.formula(self.formula, centre, part(b, *start)), [1])
            for start in product(self.starts, repeat=2)
        ]
        y = graph.node("Concat", *means, axis=1)
        if self.pools:
            kernel, stride = self.window[:2]
            y = graph.node("AveragePool", y, kernel_shape=kernel, strides=stride)
        return [y]

    def multiply_adds(self, bottom: Blobs, top: Blobs) -> int:
        return self.sums.count * bottom[0].shape[1]
