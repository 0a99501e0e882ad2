"""Cutting work into tasks: by shape and thread count alone, so that a run repeats bit for bit."""

from collections.abc import Iterator, Sequence
from math import prod

from minicaffe.ops.array import Variadic
from minicaffe.ops.cpu.jit.simd import N, Value
from minicaffe.system import get_num_threads

_CYCLES_WORTH_A_THREAD = 4000  # handing a task over and hearing back costs about a third of this
_CYCLES_TO_MOVE_A_VECTOR = 20  # from one core's cache to another's


def ceil_div(count: N, unit: N | int) -> N:
    return (count + unit - 1) // unit


def round_up(count: N, unit: N | int) -> N:
    return ceil_div(count, unit) * unit


def share(part: Value, parts: Value, count: Value) -> tuple[Value, Value]:
    """The start and stop of one of `parts` nearly equal ranges."""
    return part * count // parts, (part + 1) * count // parts


def task_ranges(task: Value, *axes: tuple[Value, Value]) -> list[tuple[Value, Value]]:
    """A task's start and stop along each axis, given as (parts, length)."""
    ranges = []
    for parts, length in reversed(axes):
        ranges.append(share(task % parts, parts, length))
        task = task // parts
    return ranges[::-1]


def threads_for(cycles: float) -> int:
    """How many threads are worth using for work of about this many processor cycles."""
    return int(max(1, min(get_num_threads(), cycles / _CYCLES_WORTH_A_THREAD)))


def _cuts(sizes: Sequence[int], threads: int) -> Iterator[tuple[int, ...]]:
    if len(sizes) == 1:
        yield (max(1, min(sizes[0], threads)),)
        return
    for parts in range(max(1, min(sizes[0], threads)), 0, -1):
        if parts == 1 or threads // parts != threads // (parts + 1) or parts == sizes[0]:
            yield from ((parts, *rest) for rest in _cuts(sizes[1:], threads // parts))


def divide(sizes: Sequence[int], cycles: Variadic[float], vectors: float = 0) -> tuple[int, ...]:
    """Into how many parts to cut each of several ranges, for one task a thread.

    `cycles` estimates the cost of a task from the lengths of its ranges. The last range runs
    through the images. Cutting there leaves each image with one core from layer to layer; any
    other cut moves some of the `vectors` read and written between caches, which can be five times
    slower.
    """

    def cost(parts: tuple[int, ...]) -> tuple[float, int]:
        tasks = prod(parts)
        moved = vectors * (1 - parts[-1] / tasks) / tasks
        return cycles(*map(ceil_div, sizes, parts)) + _CYCLES_TO_MOVE_A_VECTOR * moved, tasks

    return min(_cuts(sizes, threads_for(cycles(*sizes))), key=cost)
