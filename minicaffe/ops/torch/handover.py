"""Sparing the copy after PyTorch's convolutions, which put their result in a tensor of their own.

If the next operation to touch the result is a map, that reads the tensor where it lies. Unless it
overwrites the result anyway, it also stores it, so every blob ends as it would have.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast

from minicaffe.ops.broadcast import broadcast_shape
from minicaffe.ops.formula import Formula, Term, Terms, results_of
from minicaffe.ops.op import Op
from minicaffe.ops.view import View


class Handover(NamedTuple):
    """The result of `giver` is input `position` of a map."""

    giver: Op
    position: int


def _ends_in_a_copy(op: Op) -> bool:
    if op.name == "convolve":  # A bias or a ReLU is applied on the way, which is no waste.
        return op.inputs[2] is None and not op.settings[1]
    copying = ("convolve_data_grad", "convolve_weight_grad", "sum_pool_grad")
    return op.name in copying and bool(op.outputs)


def handovers(ops: Sequence[Op]) -> dict[Op, list[Handover]]:
    """The maps that can take results over, and which they take."""
    found: dict[Op, list[Handover]] = {}
    waiting: dict[object, Op] = {}
    for op in ops:
        for view in op.views():
            if (giver := waiting.pop(view.storage, None)) and _takes(op, view, giver.writes()[0]):
                position = next(i for i, each in enumerate(op.inputs) if each is view)
                found.setdefault(op, []).append(Handover(giver, position))
        if _ends_in_a_copy(op):
            waiting[op.writes()[0].storage] = op
    return found


def _takes(op: Op, view: View, result: View) -> bool:
    """Whether `op` is a map that reads each element of the result once, as `view` alone."""

    def sharing(group: Sequence[object]) -> list[View]:
        return [each for each in group if type(each) is View and each.storage is view.storage]

    return (
        op.name == "map"
        and sharing(op.inputs) == [view]
        and not sharing(op.totals)
        and all(view.is_same(out) for out in sharing(op.outputs))
        and (view.offset, view.size) == (result.offset, result.size)
        and view.is_contiguous
        and result.is_contiguous
        and view.shape == broadcast_shape([each.shape for each in op.views()])
    )


def also_storing(op: Op, taken: list[Handover]) -> Op:
    """The map, with a further output for each result that it takes and does not overwrite."""
    overwritten = {view.storage for view in op.writes()}
    views = {position: cast(View, op.inputs[position]) for _, position in taken}
    kept = {i: view for i, view in views.items() if view.storage not in overwritten}
    formula, sums = cast(tuple[Formula, int], op.settings)
    settings = _passing_on(formula, tuple(kept)), sums
    return Op("map", op.inputs, (*kept.values(), *op.outputs), op.totals, settings, op.blame)


@lru_cache(maxsize=1024)
def _passing_on(inner: Formula, positions: tuple[int, ...]) -> Formula:
    def formula(*operands: Term) -> Terms:
        return (*[operands[i] for i in positions], *results_of(inner, *operands))

    return formula
