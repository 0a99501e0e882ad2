"""Working out once whatever does not depend on a net's inputs."""

from collections.abc import Collection
from typing import cast

import numpy as np

from minicaffe.ops import Op, Operand, Slot
from minicaffe.ops.formula import Formula, identity
from minicaffe.ops.numpy_formula import evaluate
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View


def _is_formula(op: Op) -> bool:
    return op.name == "map" and not op.totals and Slot not in map(type, op.inputs)


def _varying(ops: list[Op], inputs: Collection[Storage]) -> set[Storage]:
    """The storages that follow the inputs, or carry something over from one pass to the next."""
    varying, read_first, written = set(inputs), set[Storage](), set[Storage]()
    uses = [([v.storage for v in op.reads()], [v.storage for v in op.writes()]) for op in ops]
    for reads, writes in uses:
        read_first.update(storage for storage in reads if storage not in written)
        written.update(writes)
    varying |= read_first & written
    count = -1
    while count < len(varying):
        count = len(varying)
        for op, (reads, writes) in zip(ops, uses, strict=True):
            if not (_is_formula(op) and varying.isdisjoint(reads + writes)):
                varying.update(writes)
    return varying


def fold_constants(
    ops: list[Op],
    inputs: Collection[Storage],
    weights: Collection[Storage],
    kept: Collection[Storage],
) -> tuple[list[Op], set[Storage]]:
    """The operations that are left, and the storages of the constants that they read.

    Those other than `weights` are copies, which the layers cannot change when shapes do. A constant
    that is among `kept` is copied there on each run.
    """
    varying = _varying(ops, inputs)
    copies: dict[Storage, Storage] = {}
    in_use, left = set[Storage](), list[Op]()

    def constant(view: View, to_write: bool = False) -> View:
        storage = view.storage
        latest = copies.get(storage, storage)
        if (latest is storage and storage not in weights) or (to_write and latest in in_use):
            known = latest.readable().reshape(-1)[: latest.count] if latest.is_allocated else None
            fresh = (
                Storage(storage.dtype, storage.count) if known is None else View.of(known).storage
            )
            latest = copies[storage] = fresh
        return View(latest, view.shape, view.offset, view.strides)

    def operand(given: Operand | None) -> Operand | None:
        if type(given) is not View or given.storage in varying:
            return given
        in_use.add((found := constant(given)).storage)
        return found

    written: dict[Storage, None] = {}
    for op in ops:
        if not _is_formula(op) or op.writes()[0].storage in varying:
            left.append(op.on(operand))
            continue
        values = [constant(x).read() if type(x) is View else cast(float, x) for x in op.inputs]
        results = evaluate(cast(Formula, op.settings[0]), *values)
        for view, result in zip(op.writes(), map(np.array, results), strict=True):
            target = constant(view, to_write=True)
            target.over(target.storage.writable())[...] = result
            written[view.storage] = None
    for storage in filter(kept.__contains__, written):
        whole = View(storage, (storage.count,))
        left.append(Op("map", (operand(whole),), (whole,), (), (identity, 0)))
    return left, in_use
