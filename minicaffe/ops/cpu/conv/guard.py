"""Keeps Winograd's rounding errors and NaNs from outputs that did not read their cause.

The transforms mix all the inputs of a tile, so an output's error follows the largest of those and
not the largest in its own window. While a band is read, each pixel's peak (its largest magnitude
in any channel) is noted. The peaks show two cases, which most passes never meet:

- A window is *empty*, all zeros, and its neighbours are not. Its outputs are then set to exactly
  the bias, since noise in place of a 0 would open the ReLU that follows.
- A band is *uneven*: some window is far weaker than its neighbours, or a neighbour is not finite.
  The band is then marked, and done again by the direct method.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf

from minicaffe.ops.array import DType, Shape
from minicaffe.ops.cpu.conv.winograd_matrices import TILE
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Argument, Kernel, Plan, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, round_up
from minicaffe.ops.cpu.jit.simd import (
    N,
    Pointer,
    Value,
    Variable,
    Vector,
    context,
    first_lanes,
    fold,
    loop,
    magnitude,
    splat,
    vectors,
    when,
)
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.formula import maximum, minimum, where
from minicaffe.ops.view import View

_MARGIN = TILE - 1  # how far a tile's inputs can reach past one of its windows
_HUGE = 1e30  # The transforms could overflow on larger inputs.


@dataclass
class Sizes(Words[N]):
    """Marks are [group][image · band]."""

    groups: N
    bands: N  # of one group
    down: N  # bands of one image
    height: N  # of the input
    width: N
    pad: N
    out_height: N
    out_width: N
    ratio: N  # how much weaker than its neighbours a window may be
    span: N  # of a row of peaks with its padding and margins
    band_step: N  # between what is noted for one band and for the next


def _largest(values: Iterable[Vector]) -> Vector:
    return reduce(maximum, values)


class Peaks:
    """The part inside Winograd's kernels. An `index` counts the bands of the block in hand."""

    def __init__(self, scratch: Pointer, marks: Pointer, p: Sizes[Value], kernel: int) -> None:
        self.marks, self.p, self.kernel, self.side = marks, p, kernel, TILE + kernel - 1
        self.padded = scratch

    def _noted(self, index: Value) -> tuple[Pointer, Pointer, Pointer]:
        """A band's flag for empty windows, and the peaks of its windows and of its pixels."""
        flag = self.padded + self.side * self.p.span + index * self.p.band_step
        return flag, flag + 1, flag + 1 + TILE * self.p.out_width

    def note(self, index: Value, pixel: Value, channels: Sequence[Vector], is_first: Value) -> None:
        """Take in a vector of pixels from some channels."""
        peaks = self._noted(index)[2] + pixel
        before = where(is_first, 0.0, peaks.load())
        peak = _largest(map(magnitude, (before, *channels)))
        peaks.store(0, minimum(peak, magnitude(splat(inf))).bits(context.real))

    def mark(self, index: Value, group: Value, band: Value) -> Value:
        """Judge a band once all its channels are noted. Returns whether it is uneven."""
        p, kernel, side = self.p, self.kernel, self.side
        has_empty, windows, pixels = self._noted(index)
        first_row = band % p.down * TILE
        top = first_row - p.pad
        self.padded.fill(side * p.span)
        for row in loop(maximum(-top, 0), minimum(p.height - top, side)):
            for i, used in vectors(p.width):
                peaks = pixels.load(row * p.width + i, used)
                self.padded.store(row * p.span + _MARGIN + p.pad + i, peaks, used)

        uneven, empty = Variable(splat(0)), Variable(splat(0))
        for i in loop(0, p.out_width, context.lanes):
            shifts = range(kernel + 2 * _MARGIN)
            rows = [[self.padded.load(r * p.span + i + s) for s in shifts] for r in range(side)]
            across = [_largest(row[_MARGIN:-_MARGIN]) for row in rows]
            margins = (peak for row in rows for peak in row[:_MARGIN] + row[-_MARGIN:])
            near = _largest([*across, *margins])
            for r in range(TILE):
                own = _largest(across[r : r + kernel])
                count = where(first_row + r < p.out_height, p.out_width - i, 0)
                is_weak = (own > 0) & (own * p.ratio < near) | (near > _HUGE)
                uneven.set(where(first_lanes(count) & is_weak, 1.0, uneven.get()))
                empty.set(where(first_lanes(count) & (own == 0) & (near > 0), 1.0, empty.get()))
                windows.store(r * p.out_width + i, own, count)
        has_empty[0] = fold(empty.get(), maximum)
        self.marks[group * p.bands + band] = is_uneven = fold(uneven.get(), maximum) > 0
        return is_uneven

    def each_empty(self, index: Value, outputs: Value) -> Iterator[Value]:
        """Those of a band's outputs whose windows are empty, if any lies beside one that is not."""
        has_empty, windows, _ = self._noted(index)
        with when(has_empty[0] > 0):
            for output in loop(outputs):
                with when(windows[output] == 0):
                    yield output


def _any_marked(task: Value, _: Pointer, marks: Pointer, flag: Pointer, p: Sizes[Value]) -> None:
    found = Variable(task * 0)
    for i in loop(p.groups * p.bands):
        found.set(found.get() | marks[i])
    flag[0] = found.get()


class Guard:
    """The part outside: what to hand Winograd's kernel, and the commands that follow it."""

    def __init__(
        self, dtype: DType, x: Shape, y: Shape, groups: int, kernel: int, pad: int, ratio: int
    ) -> None:
        lanes, down, self._side = lanes_of(dtype), ceil_div(y[2], TILE), TILE + kernel - 1
        span = round_up(y[3], lanes) + kernel - 1 + 2 * _MARGIN
        band_step = 1 + TILE * y[3] + self._side * x[3] + lanes
        shapes = x[2], x[3], pad, y[2], y[3]
        self.sizes = Sizes(groups, y[0] * down, down, *shapes, ratio, span, band_step)
        self._any_marked = Kernel(_any_marked, dtype, 1, self.sizes)

    def scratch(self, bands: int) -> int:
        """The elements that `Peaks` needs for blocks of so many bands."""
        return self._side * self.sizes.span + bands * self.sizes.band_step

    def _run(self, code: Code, winograd: Plan, *arguments: Argument) -> tuple[View, View]:
        """Returns the marks, and a flag that says whether there are any."""
        marks, flag = code.flags(self.sizes.groups * self.sizes.bands), code.flags(1)
        winograd(code, *arguments, marks)
        self._any_marked(code, marks, flag)
        return marks, flag

    def convolution(self, winograd: Plan, direct: Plan) -> Plan:
        """Both take a forward plan's arguments and then the marks."""

        def plan(code: Code, *arguments: Argument) -> None:
            marks, flag = self._run(code, winograd, *arguments)
            with code.only_if(flag):
                direct(code, *arguments, marks)

        return plan

    def weight_grad(self, winograd: Plan, direct: Plan) -> Plan:
        """`winograd` leaves the uneven bands out of its sum, and `direct` adds them."""

        def plan(code: Code, x: View, dy: View, dw: View, accumulate: bool) -> None:
            marks, flag = self._run(code, winograd, x, dy, dw, accumulate)
            with code.only_if(flag):
                direct(code, x, dy, dw, True, marks)

        return plan
