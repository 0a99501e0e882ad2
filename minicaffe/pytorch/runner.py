"""Running a net's passes for autograd, each in a replica that is free."""

from collections.abc import Sequence
from pathlib import Path
from threading import RLock

import numpy as np
import torch
from torch.utils.module_tracker import ModuleTracker

from minicaffe.blob import Blob
from minicaffe.errors import NetError
from minicaffe.layers.base import Context
from minicaffe.net import Net
from minicaffe.net.stored_forms import take_blob_count
from minicaffe.ops.cpu import CpuOps
from minicaffe.pytorch.replica import Replica
from minicaffe.pytorch.weights import LayerKey, Weight, keyed, weights_of
from minicaffe.pytorch.wiring import Wiring
from minicaffe.random import Random
from minicaffe.runtime import Device
from minicaffe.schema import pb

_MOST_KINDS = 8  # of replica that are kept while idle

Tensors = tuple[torch.Tensor, ...]
_Kind = tuple[int, frozenset[str | Weight]]
"""The phase, and the gradients that are wanted."""
_Copied = tuple[Wiring, dict[LayerKey, list[Weight]], Path | None, np.dtype, list[str]]


class _Context(Context):
    @property
    def random(self) -> Random:
        """Caffe's stream if the user has seeded it, and otherwise one that PyTorch's seeds."""
        stream = super().random
        if not stream.is_seeded:
            return Random(int(torch.randint(2**32, (), device="cpu")))
        if ModuleTracker().is_bw:
            raise NetError(
                "checkpointing cannot repeat a draw from the stream that set_random_seed seeded; "
                "seed with torch.manual_seed alone, or do not checkpoint this module"
            )
        return stream


class Runner:
    """A net, its tensors and its replicas. The net itself never runs.

    Attributes:
        by_layer: each layer's weights.
        weights: each of them once.
    """

    def __init__(self, net: Net, outputs: Sequence[str]) -> None:
        _require_host(net)
        self._start(net, Wiring(net, outputs), weights_of(net))

    def _start(self, net: Net, wiring: Wiring, by_layer: dict[LayerKey, list[Weight]]) -> None:
        self.net, self.wiring, self.by_layer = net, wiring, by_layer
        self.weights = list(dict.fromkeys(each for row in by_layer.values() for each in row))
        self.dtype = net.context.device.ops.dtype
        device = Device(CpuOps(self.dtype))
        self._context = _Context(device, net.context.stream, net.context.source, fill=False)
        self._blobs = {key: step.layer.blobs for key, step in keyed(net.steps)}
        self._shared = {each: Blob(each.tensor.shape, device=device) for each in self.weights}
        self._replicas: dict[_Kind, list[Replica]] = {}  # the latest kind last
        self._latest: dict[int, Replica] = {}  # by phase
        self._passes, self._lock = 0, RLock()
        self.join()

    def __getstate__(self) -> _Copied:
        net = self.net
        return self.wiring, self.by_layer, net.context.source, self.dtype, net.class_names

    def __setstate__(self, state: _Copied) -> None:
        """A copy has a net of its own, which takes the numbers of the copied tensors."""
        wiring, by_layer, source, dtype, class_names = state
        context = Context(Device(CpuOps(dtype)), source=source, fill=False)
        own = wiring.definition.state
        net = Net(wiring.definition, own.phase, own.level, context=context)
        net.class_names = class_names
        net.untrained.clear()
        for key, step in list(keyed(net.steps)):
            weights = by_layer.get(key, [])
            take_blob_count(step, len(weights))
            for blob, weight in zip(step.layer.blobs, weights, strict=True):
                blob.data = weight.tensor.numpy(force=True).reshape(blob.shape)
        self._start(net, wiring, by_layer)

    def join(self) -> None:
        """Have the net, the tensors and the replicas use the same memory."""
        for weight, shared in self._shared.items():
            blob = self._blobs[weight.layer][weight.index]
            weight.join(blob)
            if shared.data_storage is not blob.data_storage:
                shared.share_data(blob)
                self._replicas.clear()

    def _free_replica(self, kind: _Kind) -> Replica:
        replicas = self._replicas[kind] = self._replicas.pop(kind, [])
        for old in list(self._replicas)[:-_MOST_KINDS]:
            if not any(each.is_held for each in self._replicas[old]):
                del self._replicas[old]
        if all(each.is_held for each in replicas):
            replicas.append(self._new_replica(kind))
        return next(each for each in replicas if not each.is_held)

    def _new_replica(self, kind: _Kind) -> Replica:
        try:
            return Replica(self.wiring, *kind, self.by_layer, self._shared, self._context)
        except NetError as error:
            if kind[0] == self.net.phase:
                raise
            other, own = pb.Phase.Name(kind[0]), pb.Phase.Name(self.net.phase)
            raise NetError(
                f"The net was built for {own}, and cannot run as {other}: {error}. Build it for "
                f"{other}, or give to_torch outputs= that both phases have."
            ) from error

    def run(self, phase: int, inputs: Sequence[torch.Tensor]) -> Tensors:
        _require_host(self.net)
        named = zip(self.wiring.inputs, inputs, strict=True)
        wanted: list[str | Weight] = []
        if torch.is_grad_enabled():
            wanted += [name for name, tensor in named if tensor.requires_grad]
            wanted += [each for each in self.weights if each.tensor.requires_grad]
        with self._lock:
            self.join()
            replica = self._free_replica((phase, frozenset(wanted)))
            self._passes += 1
            replica.ticket = self._passes
            replica.set_arrays(list(map(_array, inputs)))
            if (latest := self._latest.get(phase, replica)) is not replica:
                replica.reshape()
                replica.continue_from(latest)
            self._latest[phase] = replica
            if not wanted:
                return tuple(map(torch.from_numpy, replica.results()))
            return _Pass.apply(self, replica, *inputs, *[each.tensor for each in replica.weights])

    def gradients(self, ticket: int, seeds: Tensors) -> list[torch.Tensor | None]:
        with self._lock:
            kept = (each for row in self._replicas.values() for each in row)
            replica = next((each for each in kept if each.ticket == ticket), None)
            if replica is None:
                raise NetError(
                    "the blobs of this forward pass are gone, because a hook moved the saved "
                    "tensors or the net was given other weights; run backward before the next "
                    "forward"
                )
            arrays = replica.gradients(list(map(_array, seeds)))
        return [None if array is None else torch.from_numpy(array) for array in arrays]


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: torch.autograd.function.FunctionCtx,
        runner: Runner,
        replica: Replica,
        *tensors: torch.Tensor,
    ) -> Tensors:
        """Autograd drops saved tensors when no backward can follow, and the token among them then
        frees the replica. It also refuses a backward after a saved parameter has been changed."""
        results = tuple(map(torch.from_numpy, replica.results()))
        parameters = [each for each in tensors if isinstance(each, torch.nn.Parameter)]
        ctx.save_for_backward(torch.from_numpy(replica.hold()), *parameters)
        ctx.runner = runner
        return results

    @staticmethod
    def backward(
        ctx: torch.autograd.function.FunctionCtx, *seeds: torch.Tensor
    ) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NetError("Caffe's layers have no second derivatives; leave out create_graph=True")
        return None, None, *ctx.runner.gradients(int(ctx.saved_tensors[0]), seeds)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _require_host(net: Net) -> None:
    if not net.context.device.ops.on_host:
        raise NetError("to_torch shares the net's weights on the CPU; call set_mode_cpu() first")
