"""Finding the pixels that a window reads, as a table that a kernel fills for itself."""

from dataclasses import dataclass
from math import prod

from minicaffe.ops.array import Shape, Window
from minicaffe.ops.cpu.jit.kernel import Words
from minicaffe.ops.cpu.jit.partition import ceil_div
from minicaffe.ops.cpu.jit.simd import (
    N,
    Pointer,
    Value,
    Variable,
    context,
    either,
    loop,
    repeat_while,
)
from minicaffe.ops.formula import maximum, minimum, where
from minicaffe.ops.view import View


def tile_pixels(lanes: int) -> int:
    """The rows of a register tile. Seven divides the maps of most nets."""
    return 7 if lanes == 16 else lanes // 2


def pitch_of(view: View) -> int:
    _, channels, height, width = view.shape
    return view.strides[3 if width > 1 else 2 if height > 1 else 0] or channels


@dataclass
class Grid(Words[N]):
    """Windows over a batch of images. They are numbered through the batch, row by row."""

    count: N
    down: N
    across: N
    height: N
    width: N
    image_step: N
    pitch: N
    rows: N  # of a window
    columns: N
    stride_h: N
    stride_w: N
    pad_h: N
    pad_w: N
    dilation_h: N
    dilation_w: N
    is_plain: N  # Window i is pixel i.

    @property
    def taps(self) -> N:
        return self.rows * self.columns


def grid_of(x: Shape, pitch: int, result: Shape, window: Window, image_step: int = 0) -> Grid[int]:
    """For images of shape `x`, each with `result` windows."""
    is_plain = x[2:] == result and window[:3] == ((1, 1), (1, 1), (0, 0)) and not image_step
    counts = x[0] * prod(result), *result, *x[2:], image_step or prod(x[2:]) * pitch, pitch
    return Grid(*[*counts, *[size for pair in window for size in pair], is_plain])


def distance(start: Pointer, end: Pointer) -> Value:
    """In float32 elements."""
    return (end.address() - start.address()) >> 2


def locate(
    table: Pointer, first: Value, count: Value, g: Grid[Value], outside: Value | None
) -> None:
    """table[i·taps + t] is the offset of tap t of window `first` + i.

    A tap in the padding gets the offset `outside`, or without one that of the nearest pixel.
    """
    for is_plain in either(g.is_plain != 0):
        if is_plain:
            for i in loop(count):
                table[i] = (first + i) * g.pitch
            continue
        for line in loop(first // g.across, ceil_div(first + count, g.across)):
            start = maximum(first - line * g.across, 0)
            stop = minimum(first + count - line * g.across, g.across)
            _locate_row(table + (line * g.across - first) * g.taps, line, start, stop, g, outside)


def _locate_row(
    table: Pointer, line: Value, start: Value, stop: Value, g: Grid[Value], outside: Value | None
) -> None:
    """Within the image, each window is the last one moved along, which is quicker to write down."""
    image, top = line // g.down * g.image_step, line % g.down * g.stride_h - g.pad_h
    is_inside = (top >= 0) & (top + (g.rows - 1) * g.dilation_h < g.height)
    inner_start = ceil_div(g.pad_w, g.stride_w)
    inner_stop = ceil_div(g.width + g.pad_w - (g.columns - 1) * g.dilation_w, g.stride_w)
    column = Variable(start)

    def next_run() -> Value:
        at = column.get()
        for r in loop(g.rows):
            h, entries = top + r * g.dilation_h, table + (at * g.rows + r) * g.columns
            nearest = minimum(maximum(h, 0), g.height - 1)
            row, room = image + nearest * g.width * g.pitch, where(h == nearest, g.width, 0)
            for c in loop(g.columns):
                w = at * g.stride_w - g.pad_w + c * g.dilation_w
                if outside is None:
                    entries[c] = row + minimum(maximum(w, 0), g.width - 1) * g.pitch
                else:
                    entries[c] = where(w.is_below(room), row + w * g.pitch, outside)
        end = where(is_inside & (at >= inner_start), minimum(inner_stop, stop), 0)
        for t in loop(g.taps):
            offset = table[at * g.taps + t]
            for i in loop(1, end - at):
                table[(at + i) * g.taps + t] = offset + i * g.stride_w * g.pitch
        column.set(maximum(at + 1, end))
        return column.get() < stop

    repeat_while(next_run)


def rows_from(first: Value, count: Value) -> list[Value]:
    """A tile's rows. Those past the end repeat the last, and so store the same values again."""
    return [minimum(first + r, count - 1) for r in range(tile_pixels(context.lanes))]
