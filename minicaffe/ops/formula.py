"""Elementwise formulas, written once as plain functions and run by every provider.

A formula takes its operands and returns one value or a tuple of them:

    def leaky(x, slope):
        return where(x < 0, x * slope, x)

It may use `+ - * /`, `abs`, comparisons, `& | ~` on conditions, number literals and the
functions below. It is called once, on symbols, so it cannot branch on a value: use `where`.
Settings are operands too, so that a new setting compiles nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import nan
from typing import TypeAlias, TypeVar

from minicaffe.ops.array import Variadic

S = TypeVar("S", bound="Symbol")
T = TypeVar("T")


class Symbol:
    """Stands for a number. Every operator becomes a call of `apply`."""

    __array_ufunc__ = None  # NumPy scalars defer to the operators below

    def apply(self: S, op: str, *operands: "S | float") -> S:
        raise NotImplementedError

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use where(condition, a, b)")

    def __add__(self: S, other: "S | float") -> S:
        return self.apply("add", self, other)

    def __radd__(self: S, other: "S | float") -> S:
        return self.apply("add", other, self)

    def __sub__(self: S, other: "S | float") -> S:
        return self.apply("sub", self, other)

    def __rsub__(self: S, other: "S | float") -> S:
        return self.apply("sub", other, self)

    def __mul__(self: S, other: "S | float") -> S:
        return self.apply("mul", self, other)

    def __rmul__(self: S, other: "S | float") -> S:
        return self.apply("mul", other, self)

    def __truediv__(self: S, other: "S | float") -> S:
        return self.apply("div", self, other)

    def __rtruediv__(self: S, other: "S | float") -> S:
        return self.apply("div", other, self)

    def __lt__(self: S, other: "S | float") -> S:
        return self.apply("lt", self, other)

    def __le__(self: S, other: "S | float") -> S:
        return self.apply("le", self, other)

    def __gt__(self: S, other: "S | float") -> S:
        return self.apply("gt", self, other)

    def __ge__(self: S, other: "S | float") -> S:
        return self.apply("ge", self, other)

    def __eq__(self: S, other: "S | float") -> S:  # type: ignore[override]
        return self.apply("eq", self, other)

    def __ne__(self: S, other: "S | float") -> S:  # type: ignore[override]
        return self.apply("ne", self, other)

    def __and__(self: S, other: "S | float") -> S:
        return self.apply("and", self, other)

    def __or__(self: S, other: "S | float") -> S:
        return self.apply("or", self, other)

    def __invert__(self: S) -> S:
        return self.apply("not", self)

    def __neg__(self: S) -> S:
        return self.apply("neg", self)

    def __abs__(self: S) -> S:
        return self.apply("abs", self)


class Term(Symbol):
    """What a formula computes with: an operand, or an operator applied to terms and literals."""

    def __init__(self, op: str = "", operands: tuple["Term | float", ...] = ()) -> None:
        self.op, self.operands = op, operands

    def apply(self, op: str, *operands: "Term | float") -> "Term":
        return Term(op, operands)


Terms: TypeAlias = tuple[Term, ...]
Formula: TypeAlias = Variadic[Term | Terms]


def where(condition: S, a: S | float, b: S | float) -> S:
    return condition.apply("where", condition, a, b)


def exp(x: S) -> S:
    return x.apply("exp", x)


def log(x: S) -> S:
    return x.apply("log", x)


def tanh(x: S) -> S:
    return x.apply("tanh", x)


def sqrt(x: S) -> S:
    return x.apply("sqrt", x)


def floor(x: S) -> S:
    return x.apply("floor", x)


def maximum(a: S, b: S | float) -> S:
    """The larger value. A NaN in `a` comes through."""
    return where(a < b, b, a)


def minimum(a: S, b: S | float) -> S:
    """The smaller value. A NaN in `a` comes through."""
    return where(a > b, b, a)


def rectified(x: S) -> S:
    """max(x, 0). A convolution can apply this very formula to its own result."""
    return maximum(x, 0)


def sign(x: S) -> S:
    return where(x > 0, 1, where(x < 0, -1, 0))


def sigmoid(x: S) -> S:
    return 1 / (1 + exp(-x))


def log1p(x: S) -> S:
    """log(1 + x), corrected for the rounding of 1 + x."""
    rounded = 1 + x
    return where(rounded == 1, x, log(rounded) * (x / (rounded - 1)))


def power(x: Term, exponent: Term) -> Term:
    """A negative x has a power only for a whole exponent, whose parity gives the sign."""
    parity = where(floor(exponent) == exponent, 1 - 4 * (exponent / 2 - floor(exponent / 2)), nan)
    return where(exponent == 0, 1, exp(exponent * log(abs(x))) * where(x < 0, parity, 1))


def not_finite(x: S) -> S:
    """1 for NaN and the infinities, else 0."""
    return where(x - x == 0, 0, 1)


def identity(x: S) -> S:
    return x


def add(a: S, b: S) -> S:
    return a + b


def subtract(a: S, b: S) -> S:
    return a - b


def multiply(a: S, b: S) -> S:
    return a * b


def results_of(formula: Formula, *operands: Term) -> Terms:
    """Call a formula, and have its results as a tuple however many they are."""
    returned = formula(*operands)
    return returned if isinstance(returned, tuple) else (returned,)


Reference: TypeAlias = int | float
"""An int numbers an input or an earlier node, and a float is a literal."""


@dataclass(frozen=True, eq=False)
class Expression:
    """A traced formula. Each node is an operator and its operands."""

    inputs: int
    nodes: tuple[tuple[str, tuple[Reference, ...]], ...]
    results: tuple[Reference, ...]

    @cached_property
    def _text(self) -> str:
        """What is compared, since the fields would take operand 1 for the literal 1.0."""
        return repr(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def evaluate(self, inputs: Sequence[T], apply: Variadic[T]) -> list[T | float]:
        """Evaluate with `apply(op, *operands)`, which is handed literals as Python floats."""
        values = list(inputs)

        def fetch(references: tuple[Reference, ...]) -> list[T | float]:
            return [values[r] if isinstance(r, int) else r for r in references]

        for op, operands in self.nodes:
            values.append(apply(op, *fetch(operands)))
        return fetch(self.results)


@lru_cache(maxsize=1024)
def trace(formula: Formula, inputs: int) -> Expression:
    """Record what a formula computes, leaving out whatever its results do not need."""
    symbols = [Term() for _ in range(inputs)]
    numbers = {id(symbol): number for number, symbol in enumerate(symbols)}
    nodes: list[tuple[str, tuple[Reference, ...]]] = []

    def visit(term: Term | float) -> Reference:
        if not isinstance(term, Term):
            return float(term)
        if id(term) not in numbers:
            nodes.append((term.op, tuple(map(visit, term.operands))))
            numbers[id(term)] = len(numbers)
        return numbers[id(term)]

    returned = results_of(formula, *symbols)
    results = tuple(map(visit, returned))
    return Expression(inputs, tuple(nodes), results)
