"""`map`: a formula over broadcast arrays, with sums and maxima, in one threaded pass."""

from functools import partial
from itertools import product
from math import inf, prod
from typing import cast

import numpy as np

from minicaffe.ops.array import DType, Slot
from minicaffe.ops.broadcast import Axis, Layout, merged_axes
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel, Plan, Table
from minicaffe.ops.cpu.jit.partition import ceil_div, threads_for
from minicaffe.ops.cpu.jit.simd import (
    Pointer,
    Real,
    Value,
    Variable,
    context,
    first_lanes,
    fold,
    local_array,
    loop,
    splat,
    vectors,
    when,
)
from minicaffe.ops.cpu.jit.target import MOST_LANES
from minicaffe.ops.cpu.transpose import plan_transposition
from minicaffe.ops.formula import Expression, Formula, add, identity, maximum, trace, where
from minicaffe.ops.view import View

Scalar = Slot | float

_LOOPS = 4  # nested in the kernel; the innermost is vectorised
_REDUCTIONS = {"sum": (add, 0.0), "peak": (maximum, -inf)}

# These were measured on two cores with AVX-512.
_NODES_A_CYCLE = 24  # operators applied to one element each; an array costs as much as three
_LEAST_SHARED = 8192  # elements below which waking a second thread costs more than it saves
_LEAST_PARTIAL = 65536  # elements below which partial totals for each thread do not pay
_LEAST_RUN = 64  # elements of the innermost axis that are worth giving to a thread
_SMALL_TOTAL = 32  # a total is small if each of its elements gathers this many


def _map(
    task: Value,
    _: Pointer,
    *operands: Pointer | Value,
    expression: Expression,
    roles: tuple[str, ...],
) -> None:
    """A task's row of the table has its loop lengths, then each array's offset and strides.

    Along the innermost loop a stride is 1 or 0. An input with stride 0 is read from a one-vector
    buffer instead, so that a single compiled form serves every pattern of broadcasting.
    """
    numbers = {k: each for k, each in enumerate(operands) if isinstance(each, Value)}
    arrays = {k: each for k, each in enumerate(operands) if isinstance(each, Pointer)}
    table = arrays.pop(len(operands) - 1)
    row = table + task * (_LOOPS + len(arrays) * (_LOOPS + 1))
    lengths = [row[i] for i in range(_LOOPS)]
    layout = {
        k: [row[_LOOPS + n * (_LOOPS + 1) + i] for i in range(_LOOPS + 1)]
        for n, k in enumerate(arrays)
    }
    steps = {k: strides[-1] for k, strides in layout.items()}
    repeated = {k: local_array(context.lanes) for k in arrays if k < expression.inputs}
    reductions = {k: _REDUCTIONS[role] for k, role in enumerate(roles) if role in _REDUCTIONS}

    def run_row(at: dict[int, Pointer]) -> None:
        for k, buffer in repeated.items():
            buffer.store(0, at[k][0])
            at[k] = Pointer(
                context.builder.select((steps[k] == 0).raw, buffer.raw, at[k].raw), context.real
            )
        totals = {k: Variable(splat(start)) for k, (_, start) in reductions.items()}
        for i, used in vectors(lengths[-1]):
            inputs = [
                at[k].load(i & -steps[k], used) if k in at else splat(numbers[k])
                for k in range(expression.inputs)
            ]
            for k, result in enumerate(
                expression.evaluate(inputs, apply_operator), expression.inputs
            ):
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
                run_row({k: arrays[k] + offset for k, offset in offsets.items()})


def apply_operator(op: str, *operands: Real) -> Value:
    first = next(operand for operand in operands if isinstance(operand, Value))
    if op in ("add", "sub", "mul", "div", "neg"):  # conditions count as 0 and 1
        operands = tuple(map(splat, operands))
    return first.apply(op, *operands)


def _table(axes: list[Axis], cut: int, parts: int, apart: list[int]) -> Table:
    """One row a task. Axis `cut` is shared out; part p of array k starts p·apart[k] further on."""
    rows = []
    length, cut_strides = axes[cut]
    unit = MOST_LANES if cut == len(axes) - 1 else 1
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


def _nested(axes: list[Axis], roles: list[str]) -> list[Axis]:
    """The kernel's loops. The innermost needs strides of 1 or 0, so it may have length 1."""
    single: Axis = (1, tuple([1 if role == "out" else 0 for role in roles]))
    inner = next((axis for axis in reversed(axes) if set(axis[1]) <= {0, 1}), single)
    axes = [axis for axis in axes if axis is not inner] + [inner]
    return [single] * (_LOOPS - len(axes)) + axes


def _cut(axes: list[Axis], threads: int, large_totals: list[int]) -> tuple[int, int]:
    """The axis to share out, and into how many parts.

    It is the outermost that is long enough, so that each thread meets the images that it had in
    the layer before, unless a large total is summed along it.
    """
    shares = [length for length, _ in axes[:-1]] + [axes[-1][0] // _LEAST_RUN]
    long = [i for i, n in enumerate(shares) if n >= 4 * threads or (n and n % threads == 0)]
    long = long or [shares.index(max(shares))]
    cut = next((i for i in long if all(axes[i][1][k] for k in large_totals)), long[0])
    return cut, max(1, min(threads, shares[cut]))


def _plan(
    dtype: DType, formula: Formula, counts: tuple[int, int, int, int], *layouts: Layout | None
) -> Plan:
    """`counts` are of the inputs, outs, sums and peaks. A number's layout is None."""
    expression = trace(formula, counts[0])
    if len(expression.results) != sum(counts[1:]):
        raise TypeError("map needs one array for each of the formula's results")
    every_role = ["in"] * counts[0] + ["out"] * counts[1] + ["sum"] * counts[2]
    every_role += ["peak"] * counts[3]
    roles = [role for role, layout in zip(every_role, layouts, strict=True) if layout]
    arrays = [layout for layout in layouts if layout]
    axes = merged_axes(arrays)
    size = prod([length for length, _ in axes])
    if size == 0:
        return lambda code, *operands: None
    if any(not strides[k] for k, role in enumerate(roles) if role == "out" for _, strides in axes):
        raise TypeError("an `out` of map must have the full shape")
    cycles = size * (len(expression.nodes) + 3 * len(arrays)) / _NODES_A_CYCLE
    threads = threads_for(cycles) if size >= _LEAST_SHARED else 1
    is_copy = formula is identity and roles == ["in", "out"]
    if is_copy and (transposition := plan_transposition(axes, dtype, threads)):
        return transposition

    def kernel(table: Table) -> Kernel:
        constants = {"expression": expression, "roles": tuple(every_role)}
        return Kernel(_map, dtype, len(table), table, scratch=0, **constants)

    axes, apart = _nested(axes, roles), [0] * len(arrays)
    totals = [k for k, role in enumerate(roles) if role in _REDUCTIONS]
    if len(axes) > _LOOPS and totals:  # The table's rows share totals, so they must take turns.
        return partial(_in_turn, [kernel(row[None]) for row in _table(axes, 0, 1, apart)])
    is_small = size < _LEAST_PARTIAL
    large = [k for k in totals if is_small or prod(arrays[k][0]) * _SMALL_TOTAL > size]
    cut, parts = _cut(axes, threads, large) if threads > 1 else (0, 1)
    shared = [k for k in totals if parts > 1 and not axes[cut][1][k]]
    if is_small and shared:
        parts, shared = 1, []
    for k in shared:  # Each part gets totals of its own, laid out like the real ones.
        apart[k] = MOST_LANES + sum((length - 1) * strides[k] for length, strides in axes)
    whole = kernel(_table(axes, cut, parts, apart))
    partials = [(k - len(arrays), roles[k], apart[k]) for k in shared]
    return partial(_with_partial_totals, whole, parts, partials) if shared else whole


def _in_turn(kernels: list[Kernel], code: Code, *operands: Scalar | View) -> None:
    for kernel in kernels:
        kernel(code, *operands)


def _with_partial_totals(
    kernel: Kernel,
    parts: int,
    partials: list[tuple[int, str, int]],
    code: Code,
    *operands: Scalar | View,
) -> None:
    """Each of `partials` is a total's position, its role, and the distance between its parts."""
    stand_ins, gathering = list(operands), []
    for position, role, apart in partials:
        total, flat = cast(View, operands[position]), code.temporary((parts * apart,))
        fill(code, flat, _REDUCTIONS[role][1])
        own = View(flat.storage, (parts, *total.shape), 0, (apart, *total.strides))
        stand_ins[position] = own
        gathering.append((own, total, role))
    kernel(code, *stand_ins)
    for own, total, role in gathering:
        apply(code, identity, (own,), totals=(total,), sums=1 if role == "sum" else 0)


def apply(
    code: Code,
    formula: Formula,
    inputs: tuple[Scalar | View, ...],
    out: tuple[View, ...] = (),
    totals: tuple[View, ...] = (),
    sums: int = 0,
) -> None:
    """The first `sums` of the totals are sums, and the rest peaks."""
    operands = inputs + out + totals
    layouts = [(a.shape, a.strides) if type(a) is View else None for a in operands]
    counts = len(inputs), len(out), sums, len(totals) - sums
    code.plan(_plan, formula, counts, *layouts)(code, *operands)


def copy(code: Code, x: View, out: View) -> None:
    apply(code, identity, (x,), (out,))


def fill(code: Code, out: View, value: float = 0.0) -> None:
    apply(code, identity, (value,), (out,))


def add_up(code: Code, x: View, out: View, accumulate: bool) -> None:
    """Set or add to `out` the sum of x along its first axis."""
    if not accumulate:
        fill(code, out)
    apply(code, identity, (x,), totals=(out,), sums=1)


def contiguous(code: Code, x: View) -> View:
    """x, or a temporary copy of it in row-major order."""
    if x.is_contiguous:
        return x
    copy(code, x, result := code.temporary(x.shape))
    return result
