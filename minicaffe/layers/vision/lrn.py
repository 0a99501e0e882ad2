"""LRN: local response normalisation."""

from typing import Any

import numpy as np

from minicaffe.layers.base import Blobs, Builtin, describe, require
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.window import check_fit
from minicaffe.ops import Window
from minicaffe.ops.formula import exp, log, multiply


def _normalise(x: Any, energy: Any, beta: Any) -> Any:
    return x * exp(-beta * log(1 + energy))


def _energy_gradient(dy: Any, x: Any, energy: Any, beta: Any) -> Any:
    return -beta * dy * _normalise(x, energy, beta) / (1 + energy)


def _gradient(dy: Any, x: Any, energy: Any, through_squares: Any, beta: Any) -> Any:
    return _normalise(dy, energy, beta) + 2 * x * through_squares


@register_layer("LRN")
class LRN(Builtin):
    """y = x·(k + alpha/n·Σx²)^−beta over n = `local_size` channels.

    WITHIN_CHANNEL sums over n×n pixels, divides alpha by n², and takes 1 for k as Caffe does.
    """

    backward_reads = ("bottom",)
    reads = ("lrn_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.size: int = settings.local_size
        require(self.size % 2, f"local_size must be odd, and is {self.size}")
        self.across: bool = settings.norm_region == settings.ACROSS_CHANNELS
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
            self.ops.lrn_grad(x, dy, dx, self.size, *self.terms)
            return
        energy = self.energy
        self.ops.map(_energy_gradient, dy, x, energy.value, self.beta, out=energy.grad)
        self.ops.sum_pool_grad(energy.grad, self.weights, dx, self.window)
        self.ops.map(_gradient, dy, x, energy.value, dx, self.beta, out=dx)
