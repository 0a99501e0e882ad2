"""Gather and scatter. Every index is tested before it is used."""

from collections.abc import Iterator
from dataclasses import dataclass

from minicaffe.ops.array import DType, Shape
from minicaffe.ops.cpu.elementwise import contiguous
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel, Words
from minicaffe.ops.cpu.jit.partition import task_ranges, threads_for
from minicaffe.ops.cpu.jit.simd import N, Pointer, Value, either, loop, vectors
from minicaffe.ops.view import View

# These were tuned on two cores with AVX-512.
_CYCLES_A_PICK = 2  # to read and test its index
_ELEMENTS_A_CYCLE = 8  # copied or added
_LEAST_WIDTH = 1024  # of each pick that is worth a thread, when there are fewer rows than threads


@dataclass
class _Plan(Words[N]):
    parts: N
    width_parts: N
    rows: N
    picks: N
    choices: N
    width: N
    index_step: N


def _pairs(
    task: Value, index: Pointer, p: _Plan[Value]
) -> Iterator[tuple[Value, Value | None, Value | None]]:
    """(offset of a pick, offset of what it picks or None, how many numbers or None for one)."""
    rows, (start, stop) = task_ranges(task, (p.parts, p.rows), (p.width_parts, p.width))
    for single in either(p.width == 1):
        width, count = (1, None) if single else (p.width, stop - start)
        for row in loop(*rows):
            for pick in loop(p.picks):
                choice = index[row * p.index_step + pick]
                for valid in either((choice >= 0) & (choice < p.choices)):
                    chosen = (row * p.choices + choice.whole()) * width + start if valid else None
                    yield (row * p.picks + pick) * width + start, chosen, count


def _gather(
    task: Value, _: Pointer, x: Pointer, index: Pointer, out: Pointer, p: _Plan[Value]
) -> None:
    for pick, chosen, count in _pairs(task, index, p):
        if count is None:
            out[pick] = 0 if chosen is None else x[chosen]
            continue
        for i, used in vectors(count):
            out.store(pick + i, 0 if chosen is None else x.load(chosen + i, used), used)


def _scatter(
    task: Value, _: Pointer, x: Pointer, index: Pointer, out: Pointer, p: _Plan[Value], *, add: bool
) -> None:
    for pick, chosen, count in _pairs(task, index, p):
        if chosen is None:
            continue
        if count is None:
            out[chosen] = out[chosen] + x[pick] if add else x[pick]
        else:
            for i, used in vectors(count):
                (out.add if add else out.store)(chosen + i, x.load(pick + i, used), used)


def _plan(dtype: DType, picked: Shape, table: Shape, index: Shape, add: bool | None) -> Kernel:
    rows, picks, width = picked
    if table[::2] != (rows, width) or index not in ((1, picks), (rows, picks)):
        raise TypeError(f"shapes {picked}, {table} and {index} do not belong together")
    threads = threads_for(rows * picks * (_CYCLES_A_PICK + width / _ELEMENTS_A_CYCLE))
    parts = min(threads, max(rows, 1))
    width_parts = min(threads // parts, max(width // _LEAST_WIDTH, 1))
    index_step = picks if index[0] > 1 else 0
    plan = _Plan(parts, width_parts, rows, picks, table[1], width, index_step)
    if add is None:
        return Kernel(_gather, dtype, parts * width_parts, plan)
    return Kernel(_scatter, dtype, parts * width_parts, plan, add=add)


def gather(code: Code, x: View, index: View, out: View) -> None:
    kernel = code.plan(_plan, out.shape, x.shape, index.shape, None)
    kernel(code, contiguous(code, x), contiguous(code, index), out)


def scatter(code: Code, x: View, index: View, out: View, accumulate: bool) -> None:
    kernel = code.plan(_plan, x.shape, out.shape, index.shape, accumulate)
    kernel(code, contiguous(code, x), contiguous(code, index), out)
