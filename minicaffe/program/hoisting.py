"""Doing host work early, so that it does not cut a device's operations into several graphs."""

from minicaffe.ops import Op


def hoist_draws(ops: list[Op]) -> list[Op]:
    """Move each host operation that reads no array, such as the drawing of a mask, up the list.

    It never passes another host operation, so a random stream is drawn from in the same order. Nor
    does it pass anything that touches what it writes.
    """
    moved: list[Op] = []
    for op in ops:
        position = len(moved)
        if op.name == "host" and not op.inputs:
            written = {view.storage for view in op.writes()}
            while position and (before := moved[position - 1]).name != "host":
                if any(view.storage in written for view in before.views()):
                    break
                position -= 1
        moved.insert(position, op)
    return moved
