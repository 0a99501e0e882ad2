"""Placing a program's passing results in one arena, where those that never meet overlap."""

from collections.abc import Collection

from minicaffe.ops import Op, Operand
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View

_ALIGNMENT = 1024  # elements
_STAGGER = 80  # more of them, so that arrays that are read together start in different cache sets


def into_arena(ops: list[Op], passing: Collection[Storage], arena: Storage) -> tuple[list[Op], int]:
    """The operations with the `passing` storages in the arena, and how many elements they need."""
    last_use = {view.storage: index for index, op in enumerate(ops) for view in op.views()}
    starts: dict[Storage, int] = {}
    live: list[tuple[int, int, Storage]] = []  # start, stop and owner, in order
    needed, seen = 0, set[Storage]()
    for index, op in enumerate(ops):
        seen.update(view.storage for view in op.reads())
        for storage in [view.storage for view in op.writes()]:
            if storage in passing and storage not in seen:  # One that is read first holds a state.
                seen.add(storage)
                live = [each for each in live if last_use[each[2]] >= index]
                size, start, place = -(-storage.count // _ALIGNMENT) * _ALIGNMENT + _STAGGER, 0, 0
                while place < len(live) and live[place][0] < start + size:
                    start, place = live[place][1], place + 1
                live.insert(place, (start, start + size, storage))
                starts[storage], needed = start, max(needed, start + size)

    def placed(operand: Operand | None) -> Operand | None:
        if type(operand) is not View or operand.storage not in starts:
            return operand
        return View(arena, operand.shape, starts[operand.storage] + operand.offset, operand.strides)

    return [op.on(placed) for op in ops], needed
