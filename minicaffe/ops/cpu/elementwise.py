"""`map`: a formula over broadcast arrays, with sums and maxima, in one threaded pass."""

from collections.abc import Callable
from itertools import product
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from minicaffe.ops.broadcast import Axis, merged_axes
from minicaffe.ops.cpu import tape
from minicaffe.ops.cpu.jit.compiler import Launch
from minicaffe.ops.cpu.jit.simd import (
    Int,
    Pointer,
    Value,
    Variable,
    first_lanes,
    fold,
    load_columns,
    local_array,
    loop,
    now,
    share,
    splat,
    vectors,
    when,
)
from minicaffe.ops.cpu.matmul.tile import ceil_div
from minicaffe.ops.cpu.team import planned, threads_for
from minicaffe.ops.formula import Formula, Program, add, identity, maximum, trace, where

_LOOPS = 4  # nested in the kernel; the innermost is vectorised
_REDUCTIONS = {"sum": (add, 0.0), "peak": (maximum, -inf)}


def _map(task: Int, _: Pointer, *operands: Any, program: Program, roles: tuple[str, ...]) -> None:
    """A task's row of the table has its loop lengths, then each array's offset and strides.

    Along the innermost loop a stride is 1 or 0. An input with stride 0 is read from a one-vector
    buffer instead, so that a single compiled form serves every pattern of broadcasting.
    """
    *operands, table = operands  # type: ignore[assignment]
    arrays = [k for k, operand in enumerate(operands) if isinstance(operand, Pointer)]
    row = table + task * (_LOOPS + len(arrays) * (_LOOPS + 1))
    lengths = [row[i] for i in range(_LOOPS)]
    layout = {
        k: [row[_LOOPS + n * (_LOOPS + 1) + i] for i in range(_LOOPS + 1)]
        for n, k in enumerate(arrays)
    }
    steps = {k: strides[-1] for k, strides in layout.items()}
    repeated = {k: local_array(now.lanes) for k in arrays if k < program.inputs}
    reductions = {k: _REDUCTIONS[role] for k, role in enumerate(roles) if role in _REDUCTIONS}

    def run_row(at: dict[int, Pointer]) -> None:
        for k, buffer in repeated.items():
            buffer.store(0, at[k][0])
            at[k] = Pointer(
                now.builder.select((steps[k] == 0).raw, buffer.raw, at[k].raw), now.real
            )
        totals = {k: Variable(splat(start)) for k, (_, start) in reductions.items()}
        for i, used in vectors(lengths[-1]):
            inputs = [
                at[k].load(i & -steps[k], used) if k in at else splat(operands[k])
                for k in range(program.inputs)
            ]
            for k, result in enumerate(program.run(inputs, _apply), program.inputs):
                result = splat(result)
                if k not in reductions:
                    at[k].store(i, result, used)
                    continue
                combine, start = reductions[k]
                kept = result if used is None else where(first_lanes(used), result, start)
                totals[k].set(combine(totals[k].get(), kept))
                with when(steps[k] != 0):
                    at[k].store(i, combine(at[k].load(i, used), result), used)
        for k, (combine, _) in reductions.items():
            with when(steps[k] == 0):
                at[k][0] = combine(at[k][0], fold(totals[k].get(), combine))

    for a in loop(lengths[0]):
        for b in loop(lengths[1]):
            for c in loop(lengths[2]):
                offsets = {k: s[0] + a * s[1] + b * s[2] + c * s[3] for k, s in layout.items()}
                run_row({k: operands[k] + offset for k, offset in offsets.items()})


def _apply(op: str, *operands: Any) -> Value:
    first = next(operand for operand in operands if isinstance(operand, Value))
    if op in ("add", "sub", "mul", "div", "neg"):  # conditions count as 0 and 1
        operands = tuple(map(splat, operands))
    return first.apply(op, *operands)


class _Turn(NamedTuple):
    parts: int
    batch: int
    rows: int
    columns: int
    x_batch: int
    x_row: int
    out_batch: int
    out_column: int


def _transpose(task: Int, _: Pointer, x: Pointer, out: Pointer, p: _Turn) -> None:
    """out[b, column, row] = x[b, row, column], in squares of a vector's side."""
    lanes = now.lanes
    strips = ceil_div(p.rows, lanes)
    for unit in loop(*share(task, p.parts, p.batch * strips)):
        b, row = unit // strips, unit % strips * lanes
        source, target = x + b * p.x_batch + row * p.x_row, out + b * p.out_batch + row
        for start in loop(0, p.columns, lanes):
            columns = load_columns(source + start, p.x_row, p.rows - row, p.columns - start)
            for j, column in enumerate(columns):
                with when(start + j < p.columns):
                    target.store((start + j) * p.out_column, column, p.rows - row)


Layout = tuple[tuple[int, ...], tuple[int, ...], np.dtype]  # shape, strides in bytes, type


def _transposition(axes: list[Axis], dtype: np.dtype, threads: int) -> Launch | None:
    along_x, along_out = ([a for a in axes if a[1][side] == 1] for side in (0, 1))
    if len(axes) > 3 or len(along_x) != 1 or len(along_out) != 1 or along_x == along_out:
        return None
    (columns, (_, out_column)), (rows, (x_row, _)) = along_x[0], along_out[0]
    batch, (x_batch, out_batch) = next((a for a in axes if 1 not in a[1]), (1, (0, 0)))
    plan = _Turn(threads, batch, rows, columns, x_batch, x_row, out_batch, out_column)
    return Launch(_transpose, dtype, threads, plan)


def _table(axes: list[Axis], cut: int, parts: int, apart: list[int]) -> np.ndarray:
    """One row a task. Axis `cut` is shared out; part p of array k starts p·apart[k] further on."""
    rows = []
    length, cut_strides = axes[cut]
    unit = 16 if cut == len(axes) - 1 else 1
    bounds = [
        min(length, ceil_div(length, unit) * part // parts * unit) for part in range(parts + 1)
    ]
    for part in range(parts):
        lengths = [n for n, _ in axes]
        lengths[cut] = bounds[part + 1] - bounds[part]
        for index in product(*map(range, lengths[:-_LOOPS])):
            row = lengths[-_LOOPS:]
            for k, stride in enumerate(cut_strides):
                strides = [axis[1][k] for axis in axes]
                start = sum(i * step for i, step in zip(index, strides, strict=False))
                row += [start + bounds[part] * stride + part * apart[k], *strides[-_LOOPS:]]
            rows.append(row)
    return np.array(rows, np.int64)


@planned
def _plan(
    formula: Formula, counts: tuple[int, ...], *layouts: Layout | None
) -> Callable[..., None]:
    names = ("in", "out", "sum", "peak")
    roles = tuple(name for name, count in zip(names, counts, strict=True) for _ in range(count))
    program = trace(formula, counts[0])
    arrays = [layout for layout in layouts if layout]
    dtype, inputs = arrays[-1][2], len(arrays) - sum(counts[1:])
    reduced = range(inputs + counts[1], len(arrays))
    strided = [(own, tuple(s // dtype.itemsize for s in steps)) for own, steps, _ in arrays]
    axes = merged_axes(strided)
    if len(program.results) != sum(counts[1:]) or any(array[2] != dtype for array in arrays):
        raise TypeError("map needs one array for each result, and one element type throughout")
    size = prod(length for length, _ in axes)
    if size == 0:
        return lambda *operands: None
    if any(0 in strides[inputs : reduced.start] for _, strides in axes):
        raise TypeError("an `out` of map must have the full shape")
    threads = threads_for(size * (len(program.steps) + 3 * len(arrays)) / 24)
    if threads > 1 and size < 8192:
        threads = 1
    copies = formula is identity and counts == (1, 1, 0, 0) and inputs
    if copies and (turn := _transposition(axes, dtype, threads)):
        return turn

    unit: Axis = (1, (0,) * inputs + (1,) * counts[1] + (0,) * len(reduced))
    inner = next((a for a in reversed(axes) if set(a[1]) <= {0, 1}), unit)
    axes = [axis for axis in axes if axis is not inner] + [inner]
    axes = [unit] * (_LOOPS - len(axes)) + axes
    # Threads take the outermost axis that is long enough, so that each meets the images that it
    # had in the layer before, unless large totals run along that axis.
    shares = [axis[0] // 64 if axis is inner else axis[0] for axis in axes]
    long = [i for i, n in enumerate(shares) if n >= 4 * threads or (n and n % threads == 0)]
    long = long or [int(np.argmax(shares))]
    large = [k for k in reduced if size < 65536 or prod(arrays[k][0]) * 32 > size]
    cut = next((i for i in long if all(axes[i][1][k] for k in large)), long[0])
    parts = max(1, min(threads, shares[cut]))
    apart = [0] * len(arrays)
    if len(axes) > _LOOPS and reduced:
        table = _table(axes, cut, 1, apart)
        rows = [Launch(_map, dtype, 1, row, program=program, roles=roles) for row in table]

        def in_turn(*operands: Any) -> None:
            for launch in rows:
                launch(*operands)

        return in_turn
    clashing = [k for k in reduced if parts > 1 and not axes[cut][1][k]]
    if size < 65536 and clashing:
        parts, clashing = 1, []
    for k in clashing:  # each part gets totals of its own, laid out like the real ones
        apart[k] = 16 + sum((length - 1) * strides[k] for length, strides in axes)
    table = _table(axes, cut, parts, apart)
    launch = Launch(_map, dtype, len(table), table, program=program, roles=roles)
    if not clashing:
        return launch

    def with_partial_totals(*operands: Any) -> None:
        stand_ins, partials = list(operands), {}
        for k in clashing:
            back, (shape, strides, _) = k - len(arrays), arrays[k]
            flat = np.full(parts * apart[k], _REDUCTIONS[roles[back]][1], dtype)
            strides = (apart[k] * dtype.itemsize, *strides)
            stand_ins[back] = partials[back] = np.ndarray((parts, *shape), dtype, flat, 0, strides)
        launch(*stand_ins)
        for back, partial in partials.items():
            ufunc = np.add if roles[back] == "sum" else np.fmax
            ufunc(operands[back], ufunc.reduce(partial), out=operands[back])

    return with_partial_totals


def apply(formula: Formula, *inputs: Any, out: Any = (), sums: Any = (), peaks: Any = ()) -> None:
    if type(out) is not tuple:
        out = (out,)
    if type(sums) is not tuple:
        sums = (sums,)
    if type(peaks) is not tuple:
        peaks = (peaks,)
    operands = inputs + out + sums + peaks
    layouts = [
        (a.shape, a.strides, a.dtype) if isinstance(a, np.ndarray) else None for a in operands
    ]
    tape.run(_plan(formula, (len(inputs), len(out), len(sums), len(peaks)), *layouts), *operands)
