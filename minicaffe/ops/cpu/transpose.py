"""Copies that turn an array, which `map` would do one number at a time."""

from dataclasses import dataclass

from minicaffe.ops.array import DType
from minicaffe.ops.broadcast import Axis
from minicaffe.ops.cpu.jit.kernel import Kernel, Words
from minicaffe.ops.cpu.jit.partition import ceil_div, share
from minicaffe.ops.cpu.jit.simd import N, Pointer, Value, context, load_columns, loop, when


@dataclass
class _Turn(Words[N]):
    parts: N
    batch: N
    rows: N
    columns: N
    x_batch: N
    x_row: N
    out_batch: N
    out_column: N


def _transpose(task: Value, _: Pointer, x: Pointer, out: Pointer, p: _Turn[Value]) -> None:
    """out[b, column, row] = x[b, row, column], in squares of a vector's side."""
    lanes = context.lanes
    strips = ceil_div(p.rows, lanes)
    for unit in loop(*share(task, p.parts, p.batch * strips)):
        b, row = unit // strips, unit % strips * lanes
        source, target = x + b * p.x_batch + row * p.x_row, out + b * p.out_batch + row
        for start in loop(0, p.columns, lanes):
            columns = load_columns(source + start, p.x_row, p.rows - row, p.columns - start)
            for j, column in enumerate(columns):
                with when(start + j < p.columns):
                    target.store((start + j) * p.out_column, column, p.rows - row)


def plan_transposition(axes: list[Axis], dtype: DType, threads: int) -> Kernel | None:
    """For a copy whose source and result are each contiguous along a different axis."""
    along_x, along_out = ([a for a in axes if a[1][side] == 1] for side in (0, 1))
    if len(axes) > 3 or len(along_x) != 1 or len(along_out) != 1 or along_x == along_out:
        return None
    (columns, (_, out_column)), (rows, (x_row, _)) = along_x[0], along_out[0]
    batch, (x_batch, out_batch) = next((a for a in axes if 1 not in a[1]), (1, (0, 0)))
    plan = _Turn(threads, batch, rows, columns, x_batch, x_row, out_batch, out_column)
    return Kernel(_transpose, dtype, threads, plan)
