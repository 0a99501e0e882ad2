"""Running operations on tensors: one at a time, or a program's as a CUDA graph."""

import gc
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from minicaffe.errors import DeviceError
from minicaffe.interrupts import interrupts_held
from minicaffe.ops.array import HostArray, Operand, Shape, Slot, Variadic
from minicaffe.ops.base import Executable, Provider
from minicaffe.ops.formula import Formula, Term, where
from minicaffe.ops.op import Op
from minicaffe.ops.storage import Storage
from minicaffe.ops.torch.handover import Handover, also_storing, handovers
from minicaffe.ops.torch.kernels import Kernels
from minicaffe.ops.torch.primitives import first_line
from minicaffe.ops.torch.transfers import Uploader
from minicaffe.ops.torch.trial import Trial
from minicaffe.ops.view import View

logger = logging.getLogger(__name__)

WARM_UP = 3  # runs before capture, which leave nothing to allocate or compile
_capturing = threading.Lock()  # PyTorch allows one capture at a time in a process.


class TorchOps(Provider):
    """Runs on a CUDA device, or on "cpu", where tensors are still a second copy of each blob.

    Attributes:
        captures: programs become graphs. The first graph that fails ends that.
        graphs: how many have passed their trial.
    """

    on_host = False

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = torch.device(device)
        self.cuda = self.device.type == "cuda"
        if self.cuda and (self.device.index or 0) >= torch.cuda.device_count():
            raise DeviceError(
                f"there is no GPU {self.device.index}; this machine has "
                f"{torch.cuda.device_count()}, numbered from 0"
            )
        self.kernels, self._upload = Kernels(self.device), Uploader(self.device)
        self.captures, self.graphs = self.cuda, 0
        self._stream: torch.cuda.Stream | None = None

    @property
    def program_key(self) -> bool:
        """A graph keeps the kernels that it captured, and with them their precision."""
        return self.kernels.tf32

    def zeros(self, shape: Shape) -> Tensor:
        try:
            return torch.zeros(shape, dtype=torch.float32, device=self.device)
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(f"on {self.device}: {str(error).split('. ')[1]}") from None

    def upload(self, host: HostArray, out: Tensor) -> None:
        self._upload(host, out)

    def download(self, array: Tensor, host: HostArray) -> None:
        torch.from_numpy(host).copy_(array)

    def synchronize(self) -> None:
        if self.cuda:
            torch.cuda.synchronize(self.device)

    def asarray(self, values: ArrayLike) -> Tensor:
        return torch.tensor(np.array(values, self.dtype), device=self.device)

    def array(self, view: View) -> Tensor:
        flat = cast(Tensor, view.storage.on_device(self))
        return flat.as_strided(view.shape, view.strides, view.offset if view.size else 0)

    def call(self, op: Op) -> Callable[[], None]:
        """An operation on tensors and numbers, as a function."""
        if op.name != "map":
            return partial(getattr(self.kernels, op.name), *op.arguments)
        formula, sums = cast(tuple[Formula, int], op.settings)
        results = op.outputs, op.totals[:sums], op.totals[sums:]
        return partial(self.kernels.apply, formula, op.inputs, *results)

    def submit(self, op: Op) -> None:
        if op.name == "host":
            inputs = [cast(Tensor, tensor).cpu().numpy() for tensor in op.inputs]
            outputs = [np.empty(cast(Tensor, tensor).shape, self.dtype) for tensor in op.outputs]
            cast("Variadic[object]", op.settings[0])(*inputs, *outputs)
            for host, tensor in zip(outputs, op.outputs, strict=True):
                self.upload(host, tensor)
        elif op.name == "check":
            if cast(Tensor, op.inputs[0]).item():
                raise op.fault()
        else:
            self.call(op.on(lambda each: each.value if isinstance(each, Slot) else each))()

    def compile(self, ops: Sequence[Op]) -> Executable:
        return _Graph(self, ops)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Note the kernels that `work` launches, without running them. Return their replay."""
        with _capturing, _collector_paused(), torch.cuda.device(self.device):
            # PyTorch's default stream for captures is on whichever device first needed one.
            stream = self._stream = self._stream or torch.cuda.Stream(self.device)
            graph = torch.cuda.CUDAGraph()
            # Data readers and collectives keep working in other threads meanwhile.
            capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
            # A capture that fails does not switch back from its stream, and the outer block does.
            with torch.cuda.stream(stream), capture:
                work()
        return graph.replay

    def give_up_graphs(self, reason: str) -> None:
        if self.captures:
            self.captures = False
            logger.warning(
                "Going on without CUDA graphs, with the same results but more slowly: %s", reason
            )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Destroying an old graph, as the collector might, is an error during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _tripped(faults: Term) -> Term:
    return where(faults == 0, 0, 1)


def _give(provider: TorchOps, op: Op, results: dict[Op, Tensor], key: Op) -> None:
    results[key] = getattr(provider.kernels, f"{op.name}_result")(*op.arguments)


def _take(provider: TorchOps, op: Op, results: dict[Op, Tensor], taken: list[Handover]) -> None:
    inputs = list(op.inputs)
    for giver, position in taken:
        inputs[position] = results.pop(giver).reshape(cast(Tensor, inputs[position]).shape)
    provider.call(replace(op, inputs=tuple(inputs)))()


class _Graph(Executable):
    """Slots become tensors of one element, and a check only raises a flag for `wait` to read."""

    def __init__(self, provider: TorchOps, ops: Sequence[Op]) -> None:
        self._provider, self.watched, self._ops = provider, [provider], ops
        self._storages = list({view.storage for op in ops for view in op.views()})
        self._slots: dict[Slot, Tensor] = {}
        self._sent: dict[Slot, float] = {}
        self._checks = [op for op in ops if op.name == "check"]
        self._flags = provider.zeros((len(self._checks), 1))
        self._calls: list[Callable[[], None]] = []
        flags = iter(self._flags)
        taken = handovers(ops)
        givers = {giver for row in taken.values() for giver, _ in row}
        results: dict[Op, Tensor] = {}  # of givers, until they are taken
        for op in ops:
            try:
                placed = (also_storing(op, taken[op]) if op in taken else op).on(self._tensor)
            except MemoryError as error:
                raise op.blamed(error) from error.__cause__
            if op.name == "check":
                faults = cast(Tensor, placed.inputs[0]).reshape(1)
                placed = Op("map", (faults,), (), (next(flags),), (_tripped, 1))
            if op in givers:
                self._calls.append(partial(_give, provider, placed, results, op))
            elif op in taken:
                self._calls.append(partial(_take, provider, placed, results, taken[op]))
            else:
                self._calls.append(provider.call(placed))
        self._runs = 0
        self._replay: Callable[[], None] | None = None

    def _tensor(self, operand: Operand | None) -> Operand | None:
        if isinstance(operand, Slot):
            return self._slots.setdefault(operand, self._provider.zeros(()))
        return self._provider.array(operand) if isinstance(operand, View) else operand

    def _launch_each(self) -> None:
        for call in self._calls:
            call()

    def run(self) -> None:
        for storage in self._storages:
            storage.on_device(self._provider)
        for slot, tensor in self._slots.items():
            if self._sent.get(slot) != slot.value:
                self._sent[slot] = slot.value
                tensor.fill_(slot.value)
        if self._runs == WARM_UP and self._provider.captures:
            with interrupts_held():  # The weights may be in the middle of a trial step.
                self._replay = self._proved_replay()
        self._runs += 1
        (self._replay or self._launch_each)()

    def _proved_replay(self) -> Callable[[], None] | None:
        """A graph of the calls, if one replay of it matches them. No step is left applied."""
        provider = self._provider
        try:
            replay = provider.capture(self._launch_each)
            if Trial(*self._written()).agree(replay, self._launch_each):
                provider.graphs += 1
                return replay
            provider.give_up_graphs("a replay differed from the same step run plainly")
        except Exception as error:  # If the graph was not to blame, the plain run raises it too.
            provider.give_up_graphs(first_line(error))
        return None

    def _written(self) -> tuple[list[Tensor], list[Tensor]]:
        """What a run changes: the tensors whose old contents matter, and the rest."""
        is_fresh: dict[Storage, bool] = {}
        for op in self._ops:
            for view in op.reads():
                is_fresh.setdefault(view.storage, False)
            for view in op.writes():
                is_fresh.setdefault(view.storage, view.size == view.storage.count)
        carried, fresh = [self._flags.view(-1)], list[Tensor]()
        for storage in {view.storage for op in self._ops for view in op.writes()}:
            flat = cast(Tensor, storage.on_device(self._provider))
            (fresh if is_fresh[storage] else carried).append(flat[: storage.count])
        return carried, fresh

    def wait(self) -> Op | None:
        raised = np.zeros(len(self._checks), np.float32)
        if self._checks:
            self._provider.download(self._flags.view(-1), raised)
        failed = next((op for op, flag in zip(self._checks, raised, strict=True) if flag), None)
        if failed:
            self._flags.zero_()
        return failed
