"""Dropout."""

import numpy as np

from minicaffe.layers.base import TRAIN, Blobs, OpsLayer, Reads, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import Term, multiply
from minicaffe.schema import pb


def _masked(x: Term, mask: Term, scale: Term) -> Term:
    return x * mask * scale


@register_layer("Dropout")
class Dropout(OpsLayer):
    """In TRAIN, zeroes values with probability r = `dropout_ratio` and divides the rest by 1 − r.

    In TEST it copies, unless `sample_weights_test` asks for masks there too. With
    `scale_train: false` nothing is divided, and TEST multiplies by 1 − r instead.
    Masks come from Caffe's random stream, on the host.
    """

    in_place = True
    backward_reads = Reads.NOTHING
    param_blocks = ("dropout_param",)
    settings: pb.DropoutParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.samples: bool = self.phase == TRAIN or settings.sample_weights_test
        self.keep: float = 1 - settings.dropout_ratio
        require(
            0 < self.keep <= 1 or (settings.scale_train and not self.samples),
            f"dropout_ratio is {settings.dropout_ratio:g}; it is the share of values to drop, "
            "and must be at least 0 and below 1",
        )
        if settings.scale_train:
            self.scale = 1 / self.keep if self.samples else 1.0
        else:
            self.scale = 1.0 if self.samples else self.keep
        self.idle = not self.samples and self.scale == 1 and top[0] is bottom[0]
        # Where it changes a sign, by dropping the value, it passes no gradient either.
        self.leaves_intact = ~Reads.NOTHING if self.idle else Reads.SIGN
        self.mask = self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*bottom[0].shape)
        if self.samples:
            self.mask.reshape(*bottom[0].shape)

    def apply(self, x: Array, y: Array) -> None:
        if self.samples:
            self.ops.map(_masked, x, self.mask.value, self.scale, out=y)
        else:
            self.ops.map(multiply, x, self.scale, out=y)

    def _draw(self, mask: np.ndarray) -> None:
        self.context.random.bernoulli(mask, self.keep)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if self.samples:
            self.ops.host(self._draw, out=self.mask.value)
        if not self.idle:
            self.apply(bottom[0].value, top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0] and not self.idle:
            self.apply(top[0].grad, bottom[0].grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self.samples:
            mask = graph.node("Less", graph.node("RandomUniformLike", inputs[0]), self.keep)
            return [graph.formula(_masked, inputs[0], graph.cast(mask), self.scale)]
        return inputs if self.scale == 1 else [graph.formula(multiply, inputs[0], self.scale)]
