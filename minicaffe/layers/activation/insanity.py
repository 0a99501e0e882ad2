"""Insanity: the randomised leaky ReLU."""

from math import inf, log

import numpy as np

from minicaffe.errors import ExportError
from minicaffe.layers.base import TRAIN, Blobs, Reads, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.pointwise import Pointwise
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Operand
from minicaffe.ops.formula import Term, where
from minicaffe.schema import pb


@register_layer("Insanity")
class Insanity(Pointwise):
    """y = x where x > 0, and x/a elsewhere.

    In TRAIN each element draws its a uniformly from `lb` (5) to `ub` (10), from Caffe's random
    stream. In TEST, a = (ub − lb) / ln(ub/lb), which gives the mean of those slopes.
    """

    param_blocks = ("insanity_param",)
    settings: pb.InsanityParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        low, high = self.settings.lb, self.settings.ub
        require(
            0 < low <= high < inf or -inf < low <= high < 0,
            f"lb is {low:g} and ub is {high:g}; they bound a divisor, so give lb <= ub, both on "
            "one side of 0",
        )
        self.mean = (high - low) / log(high / low) if low < high else low
        self.backward_reads = Reads.SIGN if low > 0 else Reads.BOTTOM
        self.divisors = self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.divisors.reshape(*bottom[0].shape)

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return (self.divisors.value if self.phase == TRAIN else self.mean,)

    def _draw(self, divisors: np.ndarray) -> None:
        self.context.random.uniform(divisors, self.settings.lb, self.settings.ub)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if self.phase == TRAIN:
            self.ops.host(self._draw, out=self.divisors.value)
        super().forward(bottom, top)

    @staticmethod
    def formula(x: Term, divisor: Term) -> Term:
        return where(x > 0, x, x / divisor)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, divisor: Term) -> Term:
        return where(x > 0, dy, dy / divisor)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self.phase == TRAIN:
            raise ExportError("in TRAIN its slopes are random; export the TEST phase")
        return [graph.node("LeakyRelu", inputs[0], alpha=1 / self.mean)]
