"""Running operations on tensors: one at a time, or a program's as a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from minicaffe.errors import DeviceError
from minicaffe.ops.array import HostArray, Operand, Shape, Slot, Variadic
from minicaffe.ops.base import Executable, Provider
from minicaffe.ops.formula import Formula, Term, where
from minicaffe.ops.op import Op
from minicaffe.ops.torch.kernels import Kernels
from minicaffe.ops.torch.transfers import Uploader
from minicaffe.ops.view import View

WARM_UP = 3  # runs before capture, which leave nothing to allocate or compile


class TorchOps(Provider):
    """Runs on a CUDA device, or on "cpu", where tensors are still a second copy of each blob."""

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

    def capture(self, work: Callable[[], None]) -> Callable[[], None] | None:
        """Note the kernels that `work` launches, without running them, if the device can."""
        if not self.cuda:
            return None
        graph = torch.cuda.CUDAGraph()
        # Data readers and collectives keep working in other threads meanwhile.
        capture = torch.cuda.graph(graph, capture_error_mode="thread_local")
        with torch.cuda.device(self.device), capture:
            work()
        return graph.replay


def _tripped(faults: Term) -> Term:
    return where(faults == 0, 0, 1)


class _Graph(Executable):
    """Slots become tensors of one element, and a check only raises a flag for `wait` to read."""

    def __init__(self, provider: TorchOps, ops: Sequence[Op]) -> None:
        self._provider, self.watched = provider, [provider]
        self._storages = list({view.storage for op in ops for view in op.views()})
        self._slots: dict[Slot, Tensor] = {}
        self._sent: dict[Slot, float] = {}
        self._checks = [op for op in ops if op.name == "check"]
        self._flags = provider.zeros((len(self._checks), 1))
        self._calls: list[Callable[[], None]] = []
        flags = iter(self._flags)
        for op in ops:
            try:
                placed = op.on(self._tensor)
            except MemoryError as error:
                raise op.blamed(error) from error.__cause__
            if op.name == "check":
                faults = cast(Tensor, placed.inputs[0]).reshape(1)
                placed = Op("map", (faults,), (), (next(flags),), (_tripped, 1))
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
        if self._runs == WARM_UP:
            self._replay = self._provider.capture(self._launch_each)
        self._runs += 1
        (self._replay or self._launch_each)()

    def wait(self) -> Op | None:
        raised = self._flags.reshape(-1).tolist() if self._checks else []
        failed = next((op for op, flag in zip(self._checks, raised, strict=True) if flag), None)
        if failed:
            self._flags.zero_()
        return failed
