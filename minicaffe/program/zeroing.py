"""Dropping zero fills that nobody could see."""

from minicaffe.ops import Op
from minicaffe.ops.formula import identity
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View

_CAN_OVERWRITE = ("matmul", "convolve_weight_grad")  # their last setting is `accumulate`


def _zeroed(op: Op) -> View | None:
    """The array that an operation fills with zeros, if that is all it does."""
    is_fill = op.name == "map" and op.settings[0] is identity and len(op.outputs) == 1
    value = op.inputs[0] if is_fill else None
    return op.writes()[0] if type(value) is float and value == 0 else None


def _is_all_of(view: View, zeroed: View) -> bool:
    return (
        (view.offset, view.size) == (zeroed.offset, zeroed.size)
        and view.is_contiguous
        and zeroed.is_contiguous
    )


def drop_dead_zeroing(ops: list[Op]) -> list[Op]:
    """Where the first thing to touch some zeros is a product that adds to them, let it overwrite.

    A solver zeroes every parameter's diff, and this saves writing most of them twice. If the
    program stops in between, the user would see the difference, so the fill is then made up for.
    """
    pending: dict[Storage, tuple[Op, int]] = {}  # fills, and how many stops preceded each
    stops: list[Op] = []
    dropped: set[Op] = set()
    for op in ops:
        for view in op.views() if pending else ():
            if view.storage not in pending:
                continue
            fill, earlier = pending.pop(view.storage)
            adds = op.name in _CAN_OVERWRITE and op.totals and op.totals[0] is view
            if adds and _is_all_of(view, fill.writes()[0]):
                op.outputs, op.totals, op.settings = op.totals, (), (*op.settings[:-1], False)
                dropped.add(fill)
                for stop in stops[earlier:]:
                    stop.on_failure += (fill,)
        if op.can_fail:
            stops.append(op)
        elif (zeroed := _zeroed(op)) is not None:
            pending[zeroed.storage] = op, len(stops)
    return [op for op in ops if op not in dropped]
