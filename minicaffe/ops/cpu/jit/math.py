"""exp, log and tanh on float32 vectors, to a few units in the last place.

LLVM would call the C library once for each lane, which is ten times slower.
"""

from collections.abc import Sequence
from math import factorial, inf, nan
from math import log as ln

from minicaffe.ops.cpu.jit.simd import I32, SINGLE_PRECISION, Vector, context, fma, splat
from minicaffe.ops.formula import maximum, minimum, where

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the low bits
_LN2_HIGH = 0.693359375  # short enough that multiples of it are exact
_LN2_LOW = ln(2) - _LN2_HIGH


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = splat(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = fma(result, x, coefficient)
    return result


def _exp(x: Vector) -> Vector:
    """2^n·e^r with |r| ≤ ln(2)/2. 2^n comes in two halves, so that it can over- and underflow."""
    x = minimum(maximum(x, -105.0), 89.0)
    shifted = fma(x, 1 / ln(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    power = shifted.bits(I32) - splat(_ROUNDER).bits(I32)
    first, second = (
        ((half + 127) << 23).bits(context.real) for half in (power >> 1, (power + 1) >> 1)
    )
    return _polynomial(r, [1 / factorial(k) for k in range(8)]) * first * second


def _log(x: Vector) -> Vector:
    """x = 2^e·m with m within a factor √2 of 1, and log(m) = 2·atanh((m − 1)/(m + 1))."""
    tiny = x < 2.0**-126
    bits = where(tiny, x * 2.0**24, x).bits(I32)
    exponent = (bits - splat(0.5**0.5).bits(I32)) >> 23
    m = (bits - (exponent << 23)).bits(context.real)
    s = (m - 1) / (m + 1)
    e = splat(exponent) - where(tiny, 24.0, 0.0)
    result = fma(e, ln(2), s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)]))
    return where((x > 0) & (x < inf), result, where(x == 0, -inf, where(x < 0, nan, x)))


def _tanh(x: Vector) -> Vector:
    series = x * _polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925])
    large = 1 - 2 / (_exp(2 * abs(x)) + 1)
    return where(abs(x) < 0.4, series, where(x < 0, -large, large))


SINGLE_PRECISION.update(exp=_exp, log=_log, tanh=_tanh)
