"""Joining neighbouring operations into one pass over memory.

Every array ends up as it would have anyway. Only a store that the same pass overwrites is dropped.
"""

from functools import lru_cache
from typing import cast

from minicaffe.ops import Op, Operand, Shape
from minicaffe.ops.broadcast import broadcast_shape
from minicaffe.ops.formula import Formula, Term, Terms, rectified, results_of, trace
from minicaffe.ops.view import View

_MOST_ARRAYS = 20  # Beyond this, a kernel's pointers no longer stay in registers or cache.
_CONDITIONS = ("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not")


def fuse(ops: list[Op]) -> list[Op]:
    """Join each map to the operation before it, or to the one before that.

    The second case is for maps with a small one in between, such as the zeroing of a total.
    """
    fused: list[Op] = []
    for op in ops:
        for back in (1, 2) if op.name == "map" else ():
            if len(fused) < back or (back == 2 and not _commute(fused[-2], fused[-1])):
                break
            if joined := _joined(fused[-back], op):
                del fused[-back]
                op = joined
                break
        fused.append(op)
    return fused


def _commute(first: Op, second: Op) -> bool:
    return first.name == "map" and not (second.can_fail or _conflicts(first, second))


def _conflicts(first: Op, second: Op) -> list[tuple[View, View]]:
    """Pairs of their arrays that overlap, and of which at least one is written."""
    pairs = [(a, b) for a in first.writes() for b in second.views() if a.storage is b.storage]
    pairs += [(a, b) for b in second.writes() for a in first.views() if a.storage is b.storage]
    return [(a, b) for a, b in pairs if a.overlaps(b)]


def _joined(first: Op, second: Op) -> Op | None:
    if first.name == "convolve":
        return _rectifying(first, second)
    if first.name != "map":
        return None
    ours, theirs = first.views(), second.views()
    shared = [(a, b) for a in ours for b in theirs if a.storage is b.storage]
    if not shared or len(ours) + len(theirs) > _MOST_ARRAYS:
        return None
    if not all(view.is_contiguous for view in ours + theirs):
        return None  # One strided array would take the vectors away from all the others.
    shape = broadcast_shape([view.shape for view in theirs])
    if broadcast_shape([view.shape for view in ours]) != shape:
        first = _reshaped(first, shape)
        return _joined(first, second) if first.views()[0].shape == shape else None
    # Each element must meet only itself, and a total is complete only when its pass has ended.
    totals = first.totals + second.totals
    for a, b in _conflicts(first, second):
        if not a.is_same(b) or a in totals or b in totals:
            return None
    saves_a_read = any(a.shape == shape and a.is_same(b) for a, b in shared)
    return _composed(first, second) if saves_a_read else None


def _rectifying(convolution: Op, second: Op) -> Op | None:
    if second.settings[0] is not rectified or second.totals:
        return None
    y, (x, out) = convolution.writes()[0], second.views()
    if not (x.is_same(out) and out.is_contiguous and out.size == y.size):
        return None
    if not out.reshape(y.shape).is_same(y):
        return None
    convolution.settings = (convolution.settings[0], True)
    return convolution


def _reshaped(op: Op, shape: Shape) -> Op:
    """A map that broadcasts nothing is the same in any shape of its size."""
    size = View(op.views()[0].storage, shape).size
    if any(view.size != size or view.shape != op.views()[0].shape for view in op.views()):
        return op
    return op.on(lambda each: each.reshape(shape) if type(each) is View else each)


def _composed(first: Op, second: Op) -> Op | None:
    (inner, first_sums), (outer, second_sums) = (
        cast(tuple[Formula, int], op.settings) for op in (first, second)
    )
    # `second` takes each input from a result of `first` (~i), or from the joint inputs (i).
    inputs, wiring = list(first.inputs), []
    for operand in cast(tuple[Operand, ...], second.inputs):
        if (result := _find(operand, first.outputs)) is not None:
            if not _is_number(inner, len(first.inputs), result):
                return None
            wiring.append(~result)
        elif (position := _find(operand, inputs)) is not None:
            wiring.append(position)
        else:
            wiring.append(len(inputs))
            inputs.append(operand)

    # Results are numbered through `first` and then `second`, and come as outs, sums, peaks.
    targets = first.outputs + first.totals + second.outputs + second.totals
    stored, start = len(first.outputs), len(first.outputs) + len(first.totals)
    outs = [i for i in range(stored) if _find(targets[i], second.outputs) is None]
    outs += range(start, middle := start + len(second.outputs))
    sums = [*range(stored, stored + first_sums), *range(middle, middle + second_sums)]
    peaks = [*range(stored + first_sums, start), *range(middle + second_sums, len(targets))]
    formula = _chained(inner, len(first.inputs), outer, tuple(wiring), tuple(outs + sums + peaks))
    totals = cast(tuple[View, ...], tuple([targets[i] for i in sums + peaks]))
    outputs = tuple([targets[i] for i in outs])
    return Op("map", tuple(inputs), outputs, totals, (formula, len(sums)), first.blame)


def _find(operand: object, among: "tuple[object, ...] | list[Operand | None]") -> int | None:
    if type(operand) is View:
        for position, other in enumerate(among):
            if type(other) is View and other.is_same(operand):
                return position
    return None


def _is_number(formula: Formula, inputs: int, result: int) -> bool:
    """A result that is a literal or a condition becomes an ordinary number only by being stored."""
    expression = trace(formula, inputs)
    reference = expression.results[result]
    if isinstance(reference, float):
        return False
    return reference < inputs or expression.nodes[reference - inputs][0] not in _CONDITIONS


@lru_cache(maxsize=1024)
def _chained(
    inner: Formula, inputs: int, outer: Formula, wiring: tuple[int, ...], kept: tuple[int, ...]
) -> Formula:
    def formula(*operands: Term) -> Terms:
        first = results_of(inner, *operands[:inputs])
        second = results_of(outer, *[first[~i] if i < 0 else operands[i] for i in wiring])
        return tuple([(first + second)[i] for i in kept])

    return formula
