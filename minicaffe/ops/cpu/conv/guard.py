"""Keeps Winograd's rounding errors and NaNs from outputs that did not read their cause.

The transforms mix all the inputs of a tile, so an output's error follows the largest of those and
not the largest in its own window. While a band is read, each pixel's peak (its largest magnitude
in any channel) is noted. From the peaks the band gets two marks:

- *uneven*: some window is far weaker than its neighbours, or a neighbour is not finite. The band
  is then done again by the direct method.
- *empty*: some window is all zeros and its neighbours are not. Its outputs are then set to exactly
  the bias, since noise in place of a 0 would open the ReLU that follows.

Most passes mark nothing, and the commands that mend are skipped.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf

from minicaffe.ops.array import DType, Shape
from minicaffe.ops.cpu.conv.winograd_matrices import TILE
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel, Plan, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, round_up, share, threads_for
from minicaffe.ops.cpu.jit.simd import (
    N,
    Pointer,
    Real,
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
    """Marks are [uneven, empty][group][image · band]."""

    groups: N
    bands: N  # of one group
    down: N  # bands of one image
    filters: N
    height: N  # of the input
    width: N
    pad: N
    out_height: N
    out_width: N
    ratio: N  # how much weaker than its neighbours a window may be
    span: N  # of a row of peaks with its padding and margins
    band_step: N  # between the peaks of one band and of the next
    parts: N  # for `_clear`


def _largest(values: Iterable[Vector]) -> Vector:
    return reduce(maximum, values)


def _first_output(p: Sizes[Value], group: Value, band: Value, channels: Value | int) -> Value:
    plane = (band // p.down * p.groups + group) * channels
    return (plane * p.out_height + band % p.down * TILE) * p.out_width


class Peaks:
    """The part inside Winograd's kernels. `windows` gets the peak of each output's window."""

    def __init__(
        self,
        scratch: Pointer,
        marks: Pointer,
        windows: Pointer | None,
        p: Sizes[Value],
        kernel: int,
    ) -> None:
        self.marks, self.windows, self.p, self.kernel = marks, windows, p, kernel
        self.padded, self.noted = scratch, scratch + (TILE + kernel - 1) * p.span

    def note(self, index: Value, pixel: Value, channels: Sequence[Vector], is_first: Value) -> None:
        """Take in a vector of pixels from some channels, for the block's `index`th band."""
        peaks = self.noted + index * self.p.band_step + pixel
        before = where(is_first, 0.0, peaks.load())
        peak = _largest(map(magnitude, (before, *channels)))
        peaks.store(0, minimum(peak, magnitude(splat(inf))).bits(context.real))

    def mark(self, index: Value, group: Value, band: Value) -> Value:
        """Mark a band once all its channels are noted. Returns whether it is uneven."""
        p, kernel, side = self.p, self.kernel, TILE + self.kernel - 1
        first_row = band % p.down * TILE
        top = first_row - p.pad
        self.padded.fill(side * p.span)
        for row in loop(maximum(-top, 0), minimum(p.height - top, side)):
            peaks = self.noted + index * p.band_step + row * p.width
            for i, used in vectors(p.width):
                self.padded.store(row * p.span + _MARGIN + p.pad + i, peaks.load(i, used), used)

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
                if self.windows is not None:
                    empty.set(where(first_lanes(count) & (own == 0) & (near > 0), 1.0, empty.get()))
                    at = _first_output(p, group, band, 1) + r * p.out_width + i
                    self.windows.store(at, own, count)
        found = [fold(each.get(), maximum) > 0 for each in (uneven, empty)]
        for kind, is_marked in enumerate(found):
            self.marks[(kind * p.groups + group) * p.bands + band] = is_marked
        return found[0]


def _any_marked(task: Value, _: Pointer, marks: Pointer, flags: Pointer, p: Sizes[Value]) -> None:
    count = p.groups * p.bands
    for kind in range(2):
        found = Variable(task * 0)
        for i in loop(count):
            found.set(found.get() | marks[kind * count + i])
        flags[kind] = found.get()


def _clear(
    task: Value,
    _: Pointer,
    empty: Pointer,
    windows: Pointer,
    bias: Pointer | None,
    y: Pointer,
    low: Real,
    p: Sizes[Value],
) -> None:
    for group in loop(p.groups):
        for band in loop(*share(task, p.parts, p.bands)):
            with when(empty[group * p.bands + band] != 0):
                count = minimum(p.out_height - band % p.down * TILE, TILE) * p.out_width
                peaks = windows + _first_output(p, group, band, 1)
                first = y + _first_output(p, group, band, p.filters)
                for k in loop(p.filters):
                    out = first + k * p.out_height * p.out_width
                    shift = 0.0 if bias is None else bias[group * p.filters + k]
                    for i, used in vectors(count):
                        old = out.load(i, used)
                        exact = maximum(old * 0 + shift, low)  # A NaN weight still shows.
                        out.store(i, where(peaks.load(i, used) == 0, exact, old), used)


class Guard:
    """The part outside: what to hand Winograd's kernel, and the commands that follow it."""

    def __init__(
        self, dtype: DType, x: Shape, y: Shape, groups: int, kernel: int, pad: int, ratio: int
    ) -> None:
        lanes, down, self._side = lanes_of(dtype), ceil_div(y[2], TILE), TILE + kernel - 1
        span = round_up(y[3], lanes) + kernel - 1 + 2 * _MARGIN
        parts = threads_for(y[0] * y[1] * y[2] * y[3] / lanes)
        shapes = x[2], x[3], pad, y[2], y[3]
        steps = span, self._side * x[3] + lanes
        self.sizes = Sizes(groups, y[0] * down, down, y[1] // groups, *shapes, ratio, *steps, parts)
        self._outputs = y[0] * groups * y[2] * y[3]
        self._any_marked = Kernel(_any_marked, dtype, 1, self.sizes)
        self._clear = Kernel(_clear, dtype, parts, self.sizes)

    def scratch(self, bands: int) -> int:
        """The elements that `Peaks` needs for blocks of so many bands."""
        return self._side * self.sizes.span + bands * self.sizes.band_step

    def _marks(self, code: Code) -> tuple[View, View]:
        count = self.sizes.groups * self.sizes.bands
        both = code.flags(2 * count + 2)
        return both[2:].reshape(2, count), both[:2]

    def convolution(self, winograd: Plan, direct: Plan) -> Plan:
        """Both take a forward plan's arguments and then the marks. `winograd` fills `windows`."""

        def plan(code: Code, x: View, w: View, bias: View | None, y: View, low: float) -> None:
            (marks, flags), windows = self._marks(code), code.temporary((self._outputs,))
            winograd(code, x, w, bias, y, low, marks, windows)
            self._any_marked(code, marks, flags)
            with code.only_if(flags[1]):
                self._clear(code, marks[1], windows, bias, y, low)
            with code.only_if(flags[0]):
                direct(code, x, w, bias, y, low, marks)

        return plan

    def weight_grad(self, winograd: Plan, direct: Plan) -> Plan:
        """`winograd` leaves the uneven bands out of its sum, and `direct` adds them."""

        def plan(code: Code, x: View, dy: View, dw: View, accumulate: bool) -> None:
            marks, flags = self._marks(code)
            winograd(code, x, dy, dw, accumulate, marks)
            self._any_marked(code, marks, flags)
            with code.only_if(flags[0]):
                direct(code, x, dy, dw, True, marks)

        return plan
