"""A net's learned blobs as tensors over the same memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from minicaffe.blob import Blob
from minicaffe.errors import NetError, format_shape
from minicaffe.layers.base import OpsLayer
from minicaffe.layers.normalisation.batch_norm import BatchNorm
from minicaffe.net import Net
from minicaffe.net.step import Step
from minicaffe.ops.storage import Storage
from minicaffe.schema import pb

LayerKey = tuple[str, int]
"""A layer's name, and how many earlier layers with blobs have that name."""


def keyed(steps: Sequence[Step]) -> Iterator[tuple[LayerKey, Step]]:
    """The steps that have learned blobs."""
    seen: Counter[str] = Counter()
    for step in steps:
        if step.layer.blobs:
            yield (step.name, seen[step.name]), step
            seen[step.name] += 1


def _blob_names(step: Step) -> list[str]:
    layer = step.layer
    names: dict[int, str] = {}
    learned = [index for index in range(len(layer.blobs)) if index not in layer.unlearned]
    if isinstance(layer, OpsLayer) and len(learned) <= 2:
        weight_is_bottom = step.type in ("Scale", "InnerProduct") and len(step.bottom) > 1
        usual = ("bias",) if step.type == "Bias" or weight_is_bottom else ("weight", "bias")
        names.update(zip(learned, usual, strict=False))
    if isinstance(layer, BatchNorm):
        names.update(zip(layer.statistics, ("mean_sum", "variance_sum", "count"), strict=True))
    return [names.get(index, f"blob{index}") for index in range(len(layer.blobs))]


@dataclass(eq=False)
class Weight:
    """One learned blob, however many layers share it.

    Attributes:
        layer, index, name: the first layer that has it, and as which of its blobs.
        tensor: a Parameter, or a plain tensor for a blob that no solver may move.
    """

    layer: LayerKey
    index: int
    name: str
    tensor: torch.Tensor
    lr_mult: float
    decay_mult: float
    address: int
    """Of the memory that the tensor and the blob last had in common."""

    def join(self, blob: Blob) -> None:
        """Share memory with the blob again, if either side was given other memory. That side's
        numbers hold: the tensor's after `tensor.data = ...`, the blob's after `share_with`."""
        array = blob.data
        is_moved = self.tensor.data_ptr() != self.address or not self.tensor.is_contiguous()
        if self.tensor.shape != array.shape:
            raise NetError(
                f'the {self.name} of layer "{self.layer[0]}" is {format_shape(array.shape)} in the '
                f"net and {format_shape(self.tensor.shape)} in the module; give it its shape back"
            )
        if is_moved:  # New memory, since the caller may have kept the old to assign it back.
            blob.data_storage.release()
            array = blob.data
            array[...] = self.tensor.numpy(force=True)
        if is_moved or array.ctypes.data != self.address:
            with torch.inference_mode(False):
                self.tensor.data = torch.from_numpy(array)
            self.address = self.tensor.data_ptr()


def _tensor(array: np.ndarray, is_learned: bool, lr_mult: float) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return torch.nn.Parameter(tensor, requires_grad=bool(lr_mult)) if is_learned else tensor


def weights_of(net: Net) -> dict[LayerKey, list[Weight]]:
    """Each layer's blobs. A shared one is the same Weight in every layer."""
    specs = {user: each.spec for each in net.learnables for user in each.users}
    made: dict[Storage, Weight] = {}
    found = {}
    for key, step in keyed(net.steps):
        for index, (blob, name) in enumerate(zip(step.layer.blobs, _blob_names(step), strict=True)):
            if blob.data_storage not in made:
                # A blob that a weights file added has no multipliers, and no solver moves it.
                spec = specs.get((step, index), pb.ParamSpec(lr_mult=0))
                tensor = _tensor(blob.data, index not in step.layer.unlearned, spec.lr_mult)
                made[blob.data_storage] = Weight(
                    key, index, name, tensor, spec.lr_mult, spec.decay_mult, tensor.data_ptr()
                )
        found[key] = [made[blob.data_storage] for blob in step.layer.blobs]
    return found
