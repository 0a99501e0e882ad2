"""Inner products that multiply the angle to the true class: L-Softmax and SphereFace."""

import math
from functools import cache, partial

from minicaffe.layers.base import Blobs, require
from minicaffe.layers.common import unit_rows
from minicaffe.layers.common.inner_product import Product
from minicaffe.layers.faces.margin import Margin, Schedule
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Formula, Term, Terms, maximum, minimum, sqrt, where
from minicaffe.schema import pb

SHORTEST = 1e-9  # a length that is divided by, so that a vector of zeros gives no NaN


def _psi(c: Term, m: int) -> tuple[Term, Term]:
    """ψ = (−1)^k·cos mθ − 2k for c = cos θ and k = floor(mθ/π), and its derivative by c."""
    before, value = 0 * c + 1, c  # cos jθ, by Chebyshev's recurrence
    slope_before, slope = 0 * c, before
    for _ in range(m - 1):
        slope_before, slope = slope, 2 * value + 2 * c * slope - slope_before
        before, value = value, 2 * c * value - before
    for k in range(1, m):  # Past each multiple of π/m, the curve is mirrored to go on falling.
        is_past = c < math.cos(k * math.pi / m)
        value, slope = where(is_past, 2 - 4 * k - value, value), where(is_past, -slope, slope)
    return value, slope


@cache
def _margin_formula(m: int, unit_gradient: bool) -> Formula:
    """The label's score, and what its derivatives have beyond those of x·w.

    By x that is `cross`·w + `of_x`·x, and by w it is `cross`·x + `of_w`·w.
    """

    def formula(dot: Term, xx: Term, ww: Term, blend: Term) -> Terms:
        x, w = maximum(sqrt(xx), SHORTEST), maximum(sqrt(ww), SHORTEST)
        c = minimum(maximum(dot / (x * w), -1), 1)
        psi, cross = _psi(c, m)
        of_x, of_w = (psi - c * cross) * w / x, (psi - c * cross) * x / w
        if unit_gradient:
            length = sqrt(cross * cross + of_x * of_x)
            cross, of_x = cross / length, of_x / length
        share = 1 / (1 + blend)
        return dot + share * (x * w * psi - dot), share * (cross - 1), share * of_x, share * of_w

    return formula


def _squares(x: Term, w: Term) -> Terms:
    return x * x, w * w


def _correction(dy: Term, cross: Term, other: Term, along: Term, own: Term, *rest: Term) -> Term:
    return sum(rest, dy * (cross * other + along * own))


def _blend_at(settings: pb.MarginInnerProductParameter, count: int) -> float:
    decayed = settings.base * math.pow(1 + settings.gamma * (count + 1), -settings.power)
    return max(decayed, settings.lambda_min)


@register_layer("LargeMarginInnerProduct")
class LargeMarginInnerProduct(Product, Margin):
    """L-Softmax: y = x·Wᵀ for W (num_output, K), but the label gets |x|·|w|·(λ·cos θ + ψ)/(1 + λ).

    θ is the angle between x and the label's row w, ψ = (−1)^k·cos mθ − 2k with k = floor(mθ/π),
    and m is 1 to 4 for `type` SINGLE to QUADRUPLE. A second top receives
    λ = max(`lambda_min`, `base`·(1 + `gamma`·t)^−`power`), where t is `iteration` + 1 in the first
    pass and grows by 1 in each.
    """

    top_count = (1, 2)
    param_blocks = ("largemargin_inner_product_param",)
    settings: pb.MarginInnerProductParameter
    is_on_sphere = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        super().setup(bottom, top)
        self.outputs, self.m = settings.num_output, settings.type + 1
        require(self.outputs > 0, f"{self.param_blocks[0]} needs a num_output above 0")
        require(settings.lambda_min >= 0, f"lambda_min is {settings.lambda_min:g}; give 0 or more")
        self.blobs.add_blob(self.outputs, self.width, filler=settings.weight_filler)
        blend_at = partial(_blend_at, settings)
        self.schedule = Schedule(blend_at, settings.iteration, self.context.iteration)
        self.chosen = self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        samples = bottom[0].count // self.width
        self.size(bottom, top, samples, self.outputs)
        self.chosen.reshape(1, samples, self.width)  # each label's row of W
        self.squares = self.ops.zeros((2, samples, 1))
        self.slopes = self.ops.zeros((3, samples, 1))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        ops, w = self.ops, self.blobs[0].value
        x, y = bottom[0].value.reshape(-1, self.width), top[0].value.reshape(-1, self.outputs)
        self.begin(bottom, top)
        ops.matmul(x, w.T, y)
        if self.m > 1:
            ops.gather(w[None], self.labels.reshape(1, self.samples), self.chosen.value)
            ops.fill(self.squares)
            ops.map(_squares, x, self.chosen.value[0], sums=tuple(self.squares))
            self.take(y, self.own)
            formula = _margin_formula(self.m, self.is_on_sphere)
            ops.map(formula, self.own, *self.squares, self.scheduled, out=(self.own, *self.slopes))
            self.put(self.own, y)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        ops, weights, (cross, of_x, of_w) = self.ops, self.blobs[0], self.slopes
        x, dy = bottom[0].value.reshape(-1, self.width), top[0].grad.reshape(-1, self.outputs)
        if self.m > 1:
            self.take(dy, self.spare)
        if self.param_propagate_down[0]:
            ops.matmul(dy.T, x, weights.grad, accumulate=True)
            if self.m > 1 and not self.is_on_sphere:
                w, dw = self.chosen.value, self.chosen.grad
                ops.map(_correction, self.spare, cross, x, of_w, w, out=dw)
                ops.scatter(dw, self.labels.reshape(1, self.samples), weights.grad[None])
        if propagate_down[0]:
            dx = bottom[0].grad.reshape(-1, self.width)
            ops.matmul(dy, weights.value, dx)
            if self.m > 1:
                ops.map(_correction, self.spare, cross, self.chosen.value[0], of_x, x, dx, out=dx)


@register_layer("MarginInnerProduct")
class MarginInnerProduct(LargeMarginInnerProduct):
    """SphereFace: L-Softmax after each pass has rescaled the stored rows of W to unit length.

    The gradients are the fork's, and no derivatives. W gets that of the plain product. Where the
    derivative of |x|·ψ by x is a·w + b·x, the pair (a, b) is rescaled to unit length.
    """

    param_blocks = ("margin_inner_product_param",)
    settings: pb.MarginInnerProductParameter
    is_on_sphere = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.factors = self.ops.zeros((self.outputs, 1))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        unit_rows.rescale(self.ops, self.blobs[0].value, self.factors, SHORTEST**2)
        super().forward(bottom, top)
