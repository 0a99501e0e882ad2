"""Exp, Log and Power, each a function of u = shift + scale·x."""

import math
from collections.abc import Callable

from minicaffe.layers.base import Blobs, Reads, require
from minicaffe.layers.pointwise import Pointwise
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Operand
from minicaffe.ops.formula import Formula, Term, exp, log, power, sqrt, where
from minicaffe.schema import pb


def _log_of(base: float) -> float:
    require(base == -1 or 0 < base < math.inf, f"base is {base:g}; it must be above 0, or -1 for e")
    return 1.0 if base == -1 else math.log(base)


class _OfAffine(Pointwise):
    constants: tuple[float, ...]

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        return self.constants


@register_layer("Exp")
class Exp(_OfAffine):
    """y = base^(shift + scale·x). The default base, −1, stands for e."""

    param_blocks = ("exp_param",)
    settings: pb.ExpParameter
    backward_reads = Reads.TOP

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        rate = _log_of(self.settings.base)
        self.constants = (self.settings.scale * rate, self.settings.shift * rate)

    @staticmethod
    def formula(x: Term, scale: Term, shift: Term) -> Term:
        return exp(x * scale + shift)

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, scale: Term, shift: Term) -> Term:
        return dy * y * scale


@register_layer("Log")
class Log(_OfAffine):
    """y = the logarithm of shift + scale·x to `base`. The default base, −1, stands for e."""

    backward_reads = Reads.BOTTOM
    param_blocks = ("log_param",)
    settings: pb.LogParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        rate = _log_of(self.settings.base)
        require(rate, "there is no logarithm to base 1; choose another base")
        self.constants = (self.settings.scale, self.settings.shift, 1 / rate)

    @staticmethod
    def formula(x: Term, scale: Term, shift: Term, factor: Term) -> Term:
        return log(x * scale + shift) * factor

    @staticmethod
    def gradient(dy: Term, x: Term, y: Term, scale: Term, shift: Term, factor: Term) -> Term:
        return dy * (scale * factor) / (x * scale + shift)


def _power_formulas(
    raised: Callable[[Term, Term], Term], slope: Callable[[Term, Term], Term | float]
) -> tuple[Formula, Formula]:
    """Power's formula and gradient, from u^power and its derivative."""

    def formula(x: Term, scale: Term, shift: Term, power: Term) -> Term:
        return raised(x * scale + shift, power)

    def gradient(dy: Term, x: Term, y: Term, scale: Term, shift: Term, power: Term) -> Term:
        return where(scale * power == 0, 0, dy * scale * slope(x * scale + shift, power))

    return formula, gradient


# The usual powers do without the costly general one.
_POWERS = {
    1: _power_formulas(lambda u, _: u, lambda u, _: 1),
    2: _power_formulas(lambda u, _: u * u, lambda u, _: 2 * u),
    0.5: _power_formulas(lambda u, _: sqrt(u), lambda u, _: 0.5 / sqrt(u)),
    -0.5: _power_formulas(lambda u, _: 1 / sqrt(u), lambda u, _: -0.5 / (u * sqrt(u))),
    -1: _power_formulas(lambda u, _: 1 / u, lambda u, _: -1 / (u * u)),
}
_ANY_POWER = _power_formulas(power, lambda u, p: p * power(u, p - 1))


@register_layer("Power")
class Power(_OfAffine):
    """y = (shift + scale·x)^power. The defaults make it a copy."""

    param_blocks = ("power_param",)
    settings: pb.PowerParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.constants = (settings.scale, settings.shift, settings.power)
        self.formula, self.gradient = _POWERS.get(settings.power, _ANY_POWER)
        self.backward_reads = Reads.NOTHING if settings.power == 1 else Reads.BOTTOM
