"""Copying images into padded planes, so that the kernel that follows need test no edges."""

from dataclasses import dataclass
from math import prod

from minicaffe.ops.array import DType, Shape
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel, Plan, Words
from minicaffe.ops.cpu.jit.partition import share, threads_for
from minicaffe.ops.cpu.jit.simd import N, Pointer, Value, loop, vectors
from minicaffe.ops.cpu.windows import Geometry
from minicaffe.ops.view import View

_CELLS_A_CYCLE = 4  # zeroed and then copied


@dataclass
class _Padding(Words[N]):
    parts: N
    planes: N
    rows: N
    width: N
    cells: N


def _pad(
    task: Value, _: Pointer, x: Pointer, out: Pointer, p: _Padding[Value], starts: Pointer
) -> None:
    for plane in loop(*share(task, p.parts, p.planes)):
        (out + plane * p.cells).fill(p.cells)
        for row in loop(p.rows):
            source = x + (plane * p.rows + row) * p.width
            target = out + plane * p.cells + starts[row]
            for i, used in vectors(p.width):
                target.store(i, source.load(i, used), used)


def padding_first(plan: Plan, shape: Shape, geometry: Geometry, dtype: DType) -> Plan:
    """Hand a plan its first array, which has this shape, in padded planes."""
    planes, pixels, width, cells = prod(shape[:2]), prod(shape[2:]), shape[-1], geometry.cells
    if cells == pixels:
        return plan
    parts = threads_for(planes * cells / _CELLS_A_CYCLE)
    padding = _Padding(parts, planes, pixels // width, width, cells)
    pad = Kernel(_pad, dtype, parts, padding, geometry.row_starts())

    def padded_first(code: Code, x: View, *others: View | float | None) -> None:
        pad(code, x, padded := code.temporary((planes, cells)))
        plan(code, padded, *others)

    return padded_first
