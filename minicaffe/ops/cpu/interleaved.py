"""What pooling and depthwise convolution share, in which each plane is on its own.

A vector's worth of planes is interleaved into one padded plane of vectors. Every lane is then
busy whatever the plane's size, and any stride is only a different table of offsets.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

from minicaffe.ops.array import DType, Shape
from minicaffe.ops.cpu.jit.kernel import Body, Fixed, Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, divide, round_up, task_ranges
from minicaffe.ops.cpu.jit.simd import (
    AHEAD_IN_LONG_ROW,
    LONG_ROW,
    N,
    Pointer,
    Value,
    Variable,
    Vector,
    context,
    fma,
    load_columns,
    local_array,
    loop,
    store_columns,
)
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.matmul.tile import tile_rows
from minicaffe.ops.cpu.windows import Geometry, extended
from minicaffe.ops.formula import minimum, where

_CYCLES_TO_INTERLEAVE = 6  # one vector, in or out. Tuned on two cores with AVX-512.


@dataclass
class Planes(Words[N]):
    images: N
    channels: N
    pixels: N
    cells: N
    outputs: N
    taps: N
    block_parts: N
    image_parts: N


class Block:
    """What a kernel knows about the planes in hand. Tables hold offsets into `plane`."""

    def __init__(self, scratch: Pointer, p: Planes[Value], *tables: Pointer) -> None:
        self.p = p
        self.origins, self.taps, self.inside = tables
        self.weights = scratch
        self.plane = scratch + round_up(p.taps, context.lanes) * context.lanes

    def each_block(self, task: Value) -> Iterator[Value]:
        """The first channel of each of the task's blocks."""
        p = self.p
        axes = (p.block_parts, ceil_div(p.channels, context.lanes)), (p.image_parts, p.images)
        blocks, self.images = task_ranges(task, *axes)
        for block in loop(*blocks):
            self.channel, self.rows = block * context.lanes, p.channels - block * context.lanes
            yield self.channel

    def each_image(self) -> Iterator[Value]:
        """The number of the block's first plane in each of the task's images."""
        for image in loop(*self.images):
            yield image * self.p.channels + self.channel

    def columns(
        self, array: Pointer, first: Value, size: Value
    ) -> Iterator[tuple[Value, list[Vector]]]:
        """Read planes of `size` elements, a vector's length at a time."""
        # Small planes look ahead to the block that comes next, and large ones along themselves.
        following = where(self.p.images > 1, self.p.channels, context.lanes) * size
        ahead = where(size > LONG_ROW, AHEAD_IN_LONG_ROW, following)
        for i in loop(0, size, context.lanes):
            yield i, load_columns(array + first * size + i, size, self.rows, size - i, ahead)

    def read_weights(self, w: Pointer) -> None:
        for t, columns in self.columns(w, self.channel, self.p.taps):
            for j, column in enumerate(columns):
                self.weights.store((t + j) * context.lanes, column)

    def read_plane(self, x: Pointer, first: Value) -> None:
        for i, columns in self.columns(x, first, self.p.pixels):
            for j, column in enumerate(columns):
                self.plane.store(self.inside[i + j], column)

    def slide(
        self,
        outs: list[Pointer],
        first: Value,
        start: list[Vector],
        step: Callable[[list[Vector], Vector, Value], list[Vector]],
        finish: Callable[[list[Vector], Value], list[Vector]],
    ) -> None:
        """For each output: state = step(state, value, tap) over the taps, then finish(state, o)."""
        p, lanes, rows = self.p, context.lanes, tile_rows()
        buffers = [local_array(lanes * lanes) for _ in outs]
        for i in loop(0, p.outputs, lanes):
            for j in loop(0, minimum(p.outputs - i, lanes), rows):
                windows = [self.plane + self.origins[i + j + r] for r in range(rows)]
                states = [[Variable(value) for value in start] for _ in windows]
                for t in loop(p.taps):
                    for window, state in zip(windows, states, strict=True):
                        new = step([v.get() for v in state], window.load(self.taps[t]), t)
                        for variable, value in zip(state, new, strict=True):
                            variable.set(value)
                for r, state in enumerate(states):
                    results = finish([v.get() for v in state], i + j + r)
                    for buffer, result in zip(buffers, results, strict=False):
                        buffer.store((j + r) * lanes, result)
            for out, buffer in zip(outs, buffers, strict=True):
                columns = [buffer.load(j * lanes) for j in range(lanes)]
                target = out + first * p.outputs + i
                store_columns(columns, target, p.outputs, self.rows, p.outputs - i)

    def spread(
        self, dy: Pointer, dx: Pointer, first: Value, scale: Pointer | None, weighted: bool
    ) -> None:
        """The reverse of `slide` for a linear window."""
        p, lanes = self.p, context.lanes
        self.plane.fill(p.cells * lanes)
        for i, columns in self.columns(dy, first, p.outputs):
            if scale is not None:
                columns = [c * scale[minimum(i + j, p.outputs - 1)] for j, c in enumerate(columns)]
            windows = [self.plane + self.origins[i + j] for j in range(lanes)]
            for t in loop(p.taps):
                tap, weight = self.taps[t], self.weights.load(t * lanes) if weighted else 1.0
                for window, column in zip(windows, columns, strict=True):
                    window.store(tap, fma(column, weight, window.load(tap)))
        for i in loop(0, p.pixels, lanes):
            columns = [self.plane.load(self.inside[i + j]) for j in range(lanes)]
            store_columns(columns, dx + first * p.pixels + i, p.pixels, self.rows, p.pixels - i)


def plan_blocks(
    body: Body, x: Shape, y: Shape, geometry: Geometry, dtype: DType, *more: Fixed
) -> tuple[Kernel, int]:
    """A kernel that makes a `Block` of its fixed arguments, and its ranges of images."""
    shape, lanes = geometry, lanes_of(dtype)
    pixels, outputs, taps = prod(x[2:]), prod(y[2:]), len(shape.taps)
    cycles = _CYCLES_TO_INTERLEAVE * (pixels + outputs) + outputs * taps
    moved = (prod(x) + prod(y)) / lanes if x[0] > 1 else 0
    sizes = ceil_div(x[1], lanes), x[0]
    parts = divide(sizes, lambda blocks, images: blocks * images * cycles, moved)
    plan = Planes(x[0], x[1], pixels, shape.cells, outputs, taps, *parts)
    # After the plane come a cell of zeros, and a cell that takes what lies past the last pixel.
    tables = extended(shape.origins), shape.taps, extended(shape.inside, shape.cells + 1)
    scratch = (taps + lanes + shape.cells + 2) * lanes
    fixed = plan, *(table * lanes for table in tables), *more
    return Kernel(body, dtype, prod(parts), *fixed, scratch=scratch), plan.image_parts
