"""Margins on ready cosines: LabelSpecificAdd (AM-Softmax) and CosinAddm (ArcFace)."""

import math
from functools import partial

from minicaffe.layers.base import TRAIN, Blobs, Reads, describe, require
from minicaffe.layers.faces.margin import Margin, Schedule
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Formula, Term, maximum, minimum, sqrt, where
from minicaffe.schema import pb


class _OnScores(Margin):
    """The top is the scores (N, K), with `formula(score, *operands)` for each label's own."""

    in_place = True
    backward_reads = Reads.NOTHING
    formula: Formula
    gradient: Formula | None = None
    """`gradient(dy, score, *operands)`. None passes dy on."""
    is_active: bool

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        require(len(shape) > 1, f"expected scores of N×K, found {describe(bottom[0])}")
        self.size(bottom, top, shape[0], math.prod(shape[1:]))
        top[0].reshape(*shape)

    def operands(self) -> tuple[float, ...]:
        return ()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if top[0] is not bottom[0]:
            self.ops.copy(bottom[0].value, top[0].value)
        if self.is_active:
            self.begin(bottom, top)
            self.take(top[0].value, self.own)
            self.ops.map(self.formula, self.own, self.scheduled, *self.operands(), out=self.spare)
            self.put(self.spare, top[0].value)
        elif len(top) > 1:
            self.ops.fill(top[1].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        if top[0] is not bottom[0]:
            self.ops.copy(top[0].grad, bottom[0].grad)
        if self.is_active and self.gradient:
            self.take(bottom[0].grad, self.spare)
            self.ops.map(self.gradient, self.spare, self.own, *self.operands(), out=self.spare)
            self.put(self.spare, bottom[0].grad)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self.is_active:
            return super().to_onnx(graph, inputs, bottom, top)
        return [graph.node("Identity", x) for x in (inputs[0], [0.0])[: len(top)]]


def _bias_at(settings: pb.LabelSpecificAddParameter, count: int) -> float:
    growth = math.pow(1 + settings.bias_gamma * count, settings.bias_power) - 1
    return min(max(settings.bias_base + growth, settings.bias_min), settings.bias_max)


@register_layer("LabelSpecificAdd")
class LabelSpecificAdd(_OnScores):
    """In TRAIN, the label's score s becomes s + b if s > −b. The gradient passes unchanged.

    b is `bias`. With `bias_base` it is bias_base + (1 + `bias_gamma`·t)^`bias_power` − 1, raised to
    `bias_min` and lowered to `bias_max`, where t is `iteration` in the first pass and grows by 1 in
    each. A second top receives b. As in the fork, TEST copies whatever `transform_test` says.
    """

    top_count = (1, 2)
    param_blocks = ("label_specific_add_param",)
    settings: pb.LabelSpecificAddParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.is_active = self.phase == TRAIN
        if self.settings.HasField("bias_base"):
            bias_at = partial(_bias_at, self.settings)
            self.schedule = Schedule(bias_at, self.settings.iteration, self.context.iteration)

    def fixed(self) -> float:
        return self.settings.bias

    @staticmethod
    def formula(score: Term, bias: Term) -> Term:
        return where(score > -bias, score + bias, score)


def _sine(cosine: Term) -> Term:
    return sqrt(maximum((1 - cosine) * (1 + cosine), 0))


@register_layer("CosinAddm")
class CosinAddm(_OnScores):
    """The label's score c = cos θ, taken as 1 at most, becomes cos(θ + `m`); m is 0.5 by default.

    Where θ + m would reach π, it becomes c − m·sin m. There, and at c = 1, the slope is 1.
    TEST copies, unless `transform_test` is set.
    """

    param_blocks = ("cosin_add_m_param",)
    settings: pb.CosinAddmParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        m = self.settings.m
        require(abs(m) < math.pi, f"m is {m:g}; it is an angle in radians, and must be below π")
        self.is_active = self.phase == TRAIN or self.settings.transform_test

    def fixed(self) -> float:
        return self.settings.m

    def operands(self) -> tuple[float, ...]:
        return math.cos(self.settings.m), math.sin(self.settings.m)

    @staticmethod
    def formula(score: Term, m: Term, cos_m: Term, sin_m: Term) -> Term:
        c = minimum(score, 1)
        return where(c > -cos_m, c * cos_m - _sine(c) * sin_m, c - m * sin_m)

    @staticmethod
    def gradient(dy: Term, c: Term, cos_m: Term, sin_m: Term) -> Term:
        return where((c > -cos_m) & (c < 1), dy * (cos_m + c * sin_m / _sine(c)), dy)
