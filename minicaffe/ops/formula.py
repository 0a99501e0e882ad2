"""Elementwise formulas, written once as plain functions and run by every provider.

A formula takes its operands and returns one value or a tuple of them:

    def leaky(x, slope):
        return where(x < 0, x * slope, x)

It may use `+ - * /`, `abs`, comparisons, `& | ~` on conditions, number literals and the
functions below. It is called once, on symbols, so it cannot branch on a value: use `where`.
Settings are operands too, so that a new setting compiles nothing.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import nan
from typing import Any, NamedTuple

Formula = Callable[..., Any]


def _operator(op: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Symbol", *other: Any) -> Any:
        return self.apply(op, *other, self) if reflected else self.apply(op, self, *other)

    return method


class Symbol:
    """Stands for a number. Every operator becomes a call of `apply`."""

    def apply(self, op: str, *operands: Any) -> Any:
        raise NotImplementedError

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __and__, __or__, __invert__ = map(_operator, ("and", "or", "not"))
    __neg__, __abs__ = _operator("neg"), _operator("abs")
    __array_ufunc__ = None  # NumPy scalars defer to the operators above

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use where(condition, a, b)")


def _function(op: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        return next(x for x in operands if isinstance(x, Symbol)).apply(op, *operands)

    return function


where, exp, log, tanh, sqrt, floor = map(
    _function, ("where", "exp", "log", "tanh", "sqrt", "floor")
)


def maximum(a: Any, b: Any) -> Any:
    """The larger value. A NaN in `a` comes through."""
    return where(a < b, b, a)


def minimum(a: Any, b: Any) -> Any:
    """The smaller value. A NaN in `a` comes through."""
    return where(a > b, b, a)


def sign(x: Any) -> Any:
    return where(x > 0, 1, where(x < 0, -1, 0))


def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


def log1p(x: Any) -> Any:
    """log(1 + x), corrected for the rounding of 1 + x."""
    rounded = 1 + x
    return where(rounded == 1, x, log(rounded) * (x / (rounded - 1)))


def power(x: Any, exponent: Any) -> Any:
    """A negative x has a power only for a whole exponent, whose parity gives the sign."""
    parity = where(floor(exponent) == exponent, 1 - 4 * (exponent / 2 - floor(exponent / 2)), nan)
    return where(exponent == 0, 1, exp(exponent * log(abs(x))) * where(x < 0, parity, 1))


def not_finite(x: Any) -> Any:
    """1 for NaN and the infinities, else 0."""
    return where(x - x == 0, 0, 1)


def identity(x: Any) -> Any:
    return x


def add(a: Any, b: Any) -> Any:
    return a + b


def multiply(a: Any, b: Any) -> Any:
    return a * b


class Program(NamedTuple):
    """A traced formula. An int names an input or an earlier step; a float is a literal."""

    inputs: int
    steps: tuple[tuple[str, tuple[int | float, ...]], ...]
    results: tuple[int | float, ...]

    def run(self, inputs: Sequence[Any], apply: Callable[..., Any]) -> list[Any]:
        """Evaluate with `apply(op, *operands)`, which is handed literals as Python floats."""
        values = list(inputs)

        def fetch(references: tuple[int | float, ...]) -> list[Any]:
            return [values[r] if isinstance(r, int) else r for r in references]

        for op, operands in self.steps:
            values.append(apply(op, *fetch(operands)))
        return fetch(self.results)


class _Term(Symbol):
    def __init__(self, op: str = "", operands: tuple[Any, ...] = ()) -> None:
        self.op, self.operands = op, operands

    def apply(self, op: str, *operands: Any) -> "_Term":
        return _Term(op, operands)


@lru_cache(maxsize=1024)
def trace(formula: Formula, inputs: int) -> Program:
    """Record what a formula computes, leaving out whatever its results do not need."""
    symbols = [_Term() for _ in range(inputs)]
    numbers = {id(symbol): number for number, symbol in enumerate(symbols)}
    steps: list[tuple[str, tuple[int | float, ...]]] = []

    def visit(term: Any) -> int | float:
        if not isinstance(term, _Term):
            return float(term)
        if id(term) not in numbers:
            steps.append((term.op, tuple(map(visit, term.operands))))
            numbers[id(term)] = len(numbers)
        return numbers[id(term)]

    returned = formula(*symbols)
    results = tuple(map(visit, returned if isinstance(returned, tuple) else (returned,)))
    return Program(inputs, tuple(steps), results)
