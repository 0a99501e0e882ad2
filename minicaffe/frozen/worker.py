"""What one thread needs to run a frozen net: layers to trace, plans, and an arena."""

from collections.abc import Collection
from itertools import groupby
from math import prod
from typing import NamedTuple

from minicaffe import system
from minicaffe.blob import Blob
from minicaffe.errors import LimitError
from minicaffe.frozen.batches import in_small_batches
from minicaffe.frozen.layout import Layout
from minicaffe.frozen.memory import into_arena
from minicaffe.frozen.products import join_products
from minicaffe.frozen.weights import Weights
from minicaffe.layers.base import Role
from minicaffe.net import Net
from minicaffe.net.recording import record
from minicaffe.net.roles import keeps_state
from minicaffe.net.step import Step
from minicaffe.ops import Op, Shape
from minicaffe.ops.base import Executable
from minicaffe.ops.storage import Storage
from minicaffe.program import Pass, Tracer
from minicaffe.program.constants import fold_constants
from minicaffe.program.fusion import fuse

# A stretch keeps the plans that it used last: this many, or more while they have few operations.
_LEAST_PLANS, _MOST_OPS = 16, 2048
_MOST_ROUTES = 8


class _Plan(NamedTuple):
    ops: list[Op]
    code: Executable
    arena: int
    shapes: list[tuple[Blob, Shape]]
    """Of the tops that are kept."""


def is_built_in(step: Step) -> bool:
    return type(step.layer).__module__.startswith("minicaffe.")


class _Stretch:
    """Steps in a row that only submit operations. Of their tops, only the `kept` can be read."""

    def __init__(self, worker: "Worker", steps: list[Step], kept: Collection[Storage]) -> None:
        self._worker, self._steps = worker, steps
        tops = [blob for step in steps for blob in step.top]
        made: set[Blob] = set()
        self._inputs: list[Blob] = []
        for step in steps:
            self._inputs += [b for b in step.bottom if b not in made and b not in self._inputs]
            made.update(step.top)
        # Tops may share a storage, and the first is the one that is computed.
        self._first = {blob.data_storage: blob for blob in reversed(self._inputs + tops)}
        self._kept_tops = [blob for blob in tops if blob.data_storage in kept]
        self._kept = dict.fromkeys(blob.data_storage for blob in self._kept_tops)
        self.plans: dict[tuple[object, ...], _Plan] = {}

    def plan(self) -> _Plan:
        """That for the present shapes, which the kept tops then take."""
        key = system.get_num_threads(), *[blob.shape for blob in self._inputs]
        if (plan := self.plans.pop(key, None)) is None:
            with self._worker.weights.lock:
                plan = self._make()
            while len(self.plans) >= max(_LEAST_PLANS, _MOST_OPS // (len(plan.ops) + 8)):
                del self.plans[next(iter(self.plans))]
        self.plans[key] = plan
        for blob, shape in plan.shapes:
            blob.reshape(*shape)
        return plan

    def _make(self) -> _Plan:
        worker, kept = self._worker, self._kept
        weights, inputs = worker.weights, {blob.data_storage for blob in self._inputs}
        ops = [op for op in record(worker.tracer, self._steps) if op.writes()[0].size]
        ops, constants = fold_constants(ops, inputs, weights.storages, kept)
        ops = join_products(ops, weights.storages, constants, kept, weights.packed, worker.halved)
        layout = Layout(fuse(ops), {s: blob.shape for s, blob in self._first.items()}, kept)
        passing = (self._first.keys() - inputs - kept.keys()) | layout.twins
        images = prod(self._inputs[0].shape[:1]) if self._inputs else 1
        ops = in_small_batches(layout.ops, images, constants, passing)
        ops, size = into_arena(ops, passing, worker.arena)
        weights.own(view.storage for op in ops for view in op.reads())
        for storage in (*inputs, *kept):
            storage.is_input = True  # so that the plan outlasts the blob's growth
        shapes = [(blob, blob.shape) for blob in self._kept_tops]
        return _Plan(ops, worker.tracer.provider.compile(ops), size, shapes)

    def run(self) -> None:
        plan, arena = self.plan(), self._worker.arena
        arena.resize(plan.arena)
        try:
            plan.code.run()
        except MemoryError as error:
            raise LimitError(f"out of memory ({error}); use a smaller batch or input") from None


class Worker:
    """Runs a private net, whose other blobs take no memory.

    Layers that need their Python, or keep a state, run as in any net, between the stretches.

    Attributes:
        is_replaceable: another worker would give the same results, as no layer keeps anything.
    """

    def __init__(self, net: Net, weights: Weights, halved: bool) -> None:
        assert isinstance(net.passes.ops, Tracer)
        self.net, self.weights, self.halved, self.tracer = net, weights, halved, net.passes.ops
        self.arena = Storage(self.tracer.dtype)
        self.arena.is_input = True
        self.is_replaceable = True
        self._apart = {step for step in net.steps if not self._is_pure(step)}
        with weights.lock:
            weights.own(blob.data_storage for step in self._apart for blob in step.layer.blobs)
        self.routes: dict[tuple[int, tuple[str, ...]], list[_Stretch | Pass]] = {}

    def _is_pure(self, step: Step) -> bool:
        is_ours = is_built_in(step)
        ops = record(self.tracer, [step]) if step.traced and is_ours else []
        written = {view.storage for op in ops for view in op.writes()}
        remembers = keeps_state(step) or not written.isdisjoint(self.weights.storages)
        self.is_replaceable &= is_ours and not remembers
        return step.traced and is_ours and not remembers and not any(op.can_fail for op in ops)

    def route(self, stop: int, names: tuple[str, ...]) -> "list[_Stretch | Pass]":
        """The pieces that run steps[:stop] and leave these blobs."""
        if (stop, names) not in self.routes:
            kept = {self.net.blob(name).data_storage for name in names}
            steps = [step for step in self.net.steps[:stop] if step.role is not Role.INPUT]
            pieces: list[_Stretch | Pass] = []
            groups = [(apart, list(row)) for apart, row in groupby(steps, self._apart.__contains__)]
            for apart, row in reversed(groups):
                calls = [step.forward_call() for step in row]
                pieces.append(Pass(calls, self.tracer) if apart else _Stretch(self, row, kept))
                kept.update(blob.data_storage for step in row for blob in step.bottom)
            if len(self.routes) == _MOST_ROUTES:
                del self.routes[list(self.routes)[1]]  # the oldest but for the usual one
            self.routes[stop, names] = pieces[::-1]
        return self.routes[stop, names]

    def prepare(self, stop: int, names: tuple[str, ...]) -> None:
        """Plan for the present shapes without running anything."""
        for piece in self.route(stop, names):
            if isinstance(piece, _Stretch):
                piece.plan()
