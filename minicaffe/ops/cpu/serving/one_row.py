"""One sample through an inner product, which takes as long as reading the weights does."""

from dataclasses import dataclass
from typing import cast

from minicaffe.ops.array import DType
from minicaffe.ops.cpu.jit.kernel import Kernel, Words
from minicaffe.ops.cpu.jit.partition import share, threads_for
from minicaffe.ops.cpu.jit.simd import (
    I32,
    I64,
    N,
    Pointer,
    Value,
    Variable,
    context,
    fma,
    fma_of_pairs,
    loop,
)
from minicaffe.ops.cpu.matmul.tile import Tile, each_width
from minicaffe.ops.cpu.serving.epilogue import Ending, Epilogue, Pitches
from minicaffe.ops.cpu.serving.filters import Panels

_AHEAD = 16  # rows of a panel. Tuned on two cores with AVX-512.


@dataclass
class _Plan(Words[N]):
    parts: N
    depth: N


def _one_row(
    task: Value,
    scratch: Pointer,
    x: Pointer,
    w: Pointer,
    *rest: Pointer | Value,
    epilogue: Epilogue,
    in_pairs: bool,
) -> None:
    """After a ReLU many inputs are 0, and their weights are never read."""
    *operands, pitches, p, f = cast(
        "tuple[Pointer, Pitches[Value], _Plan[Value], Panels[Value]]", rest
    )
    ending, lanes = Ending(epilogue, operands, pitches), context.lanes
    needed, count = scratch.to(I64), Variable(task * 0)
    for k in loop(p.depth):
        needed[count.get()] = k
        count.set(count.get() + (x.to(I32)[k] != 0))
    for k in loop(_AHEAD):  # which runs on into the next panel
        needed[count.get() + k] = needed[k] + p.depth
    for panel in loop(*share(task, p.parts, f.panels)):
        _, channel, width, before = f.place(panel)
        weights = w + before * p.depth * lanes
        for known in each_width(width):
            tile = Tile(1, known, fma_of_pairs if in_pairs else fma)
            for i in loop(count.get()):
                for v in range(known):
                    weights.prefetch((needed[i + _AHEAD] * known + v) * lanes)
                tile.add([x], needed[i], weights + needed[i] * known * lanes)
            for v, sums in enumerate(tile.sums()[0]):
                room = f.filters - channel - v * lanes
                ending.for_channels(channel + v * lanes, room)(sums, task * 0, room)


def plan_one_row(
    dtype: DType, f: Panels[int], depth: int, epilogue: Epilogue, in_pairs: bool
) -> Kernel:
    """Call the result with (x, packed weights, the epilogue's operands)."""
    parts = min(threads_for(4 * f.vectors * depth), f.panels)
    fixed = Pitches(0, 0), _Plan(parts, depth), f
    scratch = 2 * (depth + _AHEAD + 1)
    return Kernel(
        _one_row, dtype, parts, *fixed, scratch=scratch, epilogue=epilogue, in_pairs=in_pairs
    )
