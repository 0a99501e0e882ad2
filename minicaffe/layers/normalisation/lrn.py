"""LRN: local response normalisation."""

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.window import check_fit
from minicaffe.ops import Window
from minicaffe.ops.formula import Term, exp, log, multiply, sqrt
from minicaffe.schema import pb


def _normalise(x: Term, energy: Term, beta: Term) -> Term:
    return _divide_by_power(x, 1 + energy, beta)


def _divide_by_power(x: Term, base: Term, beta: Term) -> Term:
    return x * exp(-beta * log(base))


def _divide_by_three_quarters(x: Term, base: Term) -> Term:
    root = sqrt(base)
    return x / (root * sqrt(root))


def _energy_gradient(dy: Term, x: Term, energy: Term, beta: Term) -> Term:
    return -beta * dy * _normalise(x, energy, beta) / (1 + energy)


def _gradient(dy: Term, x: Term, energy: Term, through_squares: Term, beta: Term) -> Term:
    return _normalise(dy, energy, beta) + 2 * x * through_squares


@register_layer("LRN")
class LRN(OpsLayer):
    """y = x·(k + alpha/n·Σx²)^−beta over n = `local_size` channels.

    WITHIN_CHANNEL sums over n×n pixels, divides alpha by n², and takes 1 for k as Caffe does.
    """

    param_blocks = ("lrn_param",)
    settings: pb.LRNParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.size: int = settings.local_size
        require(self.size % 2, f"local_size must be odd, and is {self.size}")
        self.across: bool = settings.norm_region == settings.ACROSS_CHANNELS
        self.backward_reads = Reads.BOTTOM | Reads.TOP if self.across else Reads.BOTTOM
        self.beta: float = settings.beta
        self.terms = (settings.alpha / self.size, self.beta, settings.k)
        self.window = Window((self.size,) * 2, (1, 1), (self.size // 2,) * 2, (1, 1))
        self.energy = self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        require(len(shape) == 4, f"expected an N×C×H×W bottom, found {describe(bottom[0])}")
        top[0].reshape(*shape)
        if not self.across:
            check_fit(bottom[0], shape[2:], shape[2:], self.window)
            self.energy.reshape(*shape)
            self.weights = self.ops.asarray(np.full(shape[2:], self.settings.alpha / self.size**2))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = bottom[0].value, top[0].value
        if self.across:
            self.ops.lrn(x, y, self.size, *self.terms)
            return
        self.ops.map(multiply, x, x, out=y)
        self.ops.sum_pool(y, self.weights, self.energy.value, self.window)
        self.ops.map(_normalise, x, self.energy.value, self.beta, out=y)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        x, dy, dx = bottom[0].value, top[0].grad, bottom[0].grad
        if self.across:
            self.ops.lrn_grad(x, top[0].value, dy, dx, self.size, *self.terms)
            return
        energy = self.energy
        self.ops.map(_energy_gradient, dy, x, energy.value, self.beta, out=energy.grad)
        self.ops.sum_pool_grad(energy.grad, self.weights, dx, self.window)
        self.ops.map(_gradient, dy, x, energy.value, dx, self.beta, out=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x, alpha, k = inputs[0], self.settings.alpha, self.settings.k
        if self.across and min(alpha, self.beta) > 0 and not graph.serving:
            return [graph.node("LRN", x, size=self.size, alpha=alpha, beta=self.beta, bias=k)]
        squares = graph.node("Mul", x, x)
        if self.across:  # ONNX Runtime's own LRN is mostly scalar code on one thread
            channels = np.arange(bottom[0].shape[1])
            band = abs(channels[:, None] - channels) <= self.size // 2
            weights = band[..., None, None] * (alpha / self.size)
            base = graph.node("Conv", squares, weights, np.full(len(channels), k))
        else:
            window = {"kernel_shape": self.window.kernel, "pads": self.window.pad * 2}
            mean = graph.node("AveragePool", squares, count_include_pad=1, **window)
            base = graph.node("Add", graph.node("Mul", mean, alpha), 1.0)
        if self.beta == 0.75:
            return [graph.formula(_divide_by_three_quarters, x, base)]
        return [graph.formula(_divide_by_power, x, base, self.beta)]
