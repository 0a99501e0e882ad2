"""What a convolution does to its sums before it stores them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from minicaffe.ops.cpu.elementwise import apply_operator
from minicaffe.ops.cpu.jit.kernel import Words
from minicaffe.ops.cpu.jit.simd import Int, N, Pointer, Value, Vector, fma, splat
from minicaffe.ops.formula import Expression, maximum


class Epilogue(NamedTuple):
    """y = max(expression(sum·scale + shift, *operands), low).

    A kernel's operands are y, `low`, the scales and the shifts, and then the expression's own: each
    a number or a value for each channel, but for at most one channels-last array like y.
    """

    expression: Expression | None = None
    like_y: int | None = None
    """That array's position among the expression's operands."""


@dataclass
class Pitches(Words[N]):
    y: N
    like_y: N


Store = Callable[[Vector, Value, Int | None], None]
"""Takes the sums, their pixel's number, and how many lanes count."""


class Ending:
    """An epilogue inside a kernel."""

    def __init__(
        self, epilogue: Epilogue, operands: Sequence[Pointer | Value], pitches: Pitches[Value]
    ) -> None:
        y, low, *self._operands = operands
        assert isinstance(y, Pointer) and isinstance(low, Value)
        self._epilogue, self._y, self._low, self._pitches = epilogue, y, low, pitches
        like_y = None if epilogue.like_y is None else self._operands[2 + epilogue.like_y]
        self._like_y = like_y if isinstance(like_y, Pointer) else None

    def for_channels(self, channel: Value, room: Int | None) -> Store:
        """For the vector of channels that starts at `channel`, of which `room` exist."""
        scale, shift, *own = (
            splat(each) if isinstance(each, Value) else each.load(channel, room)
            for each in self._operands
            if each is not self._like_y
        )
        expression, position = self._epilogue

        def store(sums: Vector, pixel: Value, used: Int | None) -> None:
            value, operands = fma(sums, scale, shift), list(own)
            if self._like_y and position is not None:
                other = self._like_y.load(pixel * self._pitches.like_y + channel, used)
                operands.insert(position, other)
            if expression:
                value = splat(expression.evaluate([value, *operands], apply_operator)[0])
            self._y.store(pixel * self._pitches.y + channel, maximum(value, self._low), used)

        return store
