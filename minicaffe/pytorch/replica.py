"""A private copy of a net, which keeps one forward pass until its backward is done."""

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import NetError
from minicaffe.layers.base import Blobs, Context, OpsLayer
from minicaffe.net import Net
from minicaffe.net.net import check_channels_first
from minicaffe.net.stored_forms import take_blob_count
from minicaffe.ops.storage import Storage
from minicaffe.pytorch.weights import LayerKey, Weight, keyed
from minicaffe.pytorch.wiring import Wiring, gate

Wanted = Collection[str | Weight]
"""The inputs, by name, and the weights whose gradients are needed."""


class Replica(Net):
    """A part of a net, built for one phase and for the gradients that are wanted.

    Attributes:
        weights: those that its layers have.
        ticket: the number of the pass that it holds.
    """

    def __init__(
        self,
        wiring: Wiring,
        phase: int,
        wanted: Wanted,
        by_layer: Mapping[LayerKey, list[Weight]],
        shared: Mapping[Weight, Blob],
        context: Context,
    ) -> None:
        """`shared` has the data and the diff that every replica uses for a weight."""
        self._wiring, self._wanted, self._by_layer, self._shared = wiring, wanted, by_layer, shared
        self.ticket = 0
        self._token: Callable[[], np.ndarray | None] = lambda: None
        differentiated = [name for name in wiring.inputs if name in wanted]
        super().__init__(wiring.part(phase, differentiated), phase, context=context)
        self._gates = [self.blobs[gate(name, "output")] for name in wiring.outputs]

    def _build(self) -> None:
        """Take the weights before the backward plan is made, which goes by their `lr_mult`."""
        super()._build()
        self._take_weights()
        for step in self.steps:
            losses = [blob for blob in step.top if blob.name in self._wiring.loss_weights]
            if len(losses) == 1 and not isinstance(step.layer, OpsLayer):
                layer = step.layer
                vars(layer)["backward"] = partial(_weighted, layer.backward, layer.blobs, losses[0])

    def _take_weights(self) -> None:
        found: dict[Storage, Weight] = {}
        steps = list(keyed(self.steps))
        for key, step in steps:
            weights = self._by_layer.get(key, [])
            take_blob_count(step, len(weights))
            found.update(zip([b.data_storage for b in step.layer.blobs], weights, strict=False))
        self.weights = list(dict.fromkeys(found.values()))
        for _, step in steps:
            specs = step.layer_param.param
            for index, blob in enumerate(step.layer.blobs):
                weight = found.get(blob.data_storage)
                if weight is None or weight.tensor.numel() != blob.count:
                    raise NetError(f'the net has no weights that fit layer "{step.name}"')
                blob.share_data(self._shared[weight])
                blob.share_diff(self._shared[weight])
                spec = specs[index] if index < len(specs) else specs.add()
                spec.lr_mult = weight in self._wanted

    @property
    def is_held(self) -> bool:
        return self._token() is not None

    def hold(self) -> np.ndarray:
        """A token with the ticket. The replica is taken for as long as that array lives."""
        token = np.array([self.ticket])
        self._token = weakref.ref(token)
        return token

    def continue_from(self, other: "Replica") -> None:
        """Take over what passes leave for the next, such as a recurrent state."""
        ours, theirs = ([s for s in net.steps if s.bottom] for net in (self, other))
        states = {step.name: state for step in theirs if (state := step.layer.saved_state())}
        for step in ours:
            if step.name in states:
                step.layer.restore_state(states[step.name])

    def set_arrays(self, arrays: Sequence[np.ndarray]) -> None:
        """Give the inputs these shapes and numbers."""
        for own, name, array in zip(self.inputs, self._wiring.inputs, arrays, strict=True):
            check_channels_first(name, array.shape, self._wiring.shapes[name])
            self.blobs[own].reshape(*array.shape)
            self.blobs[own].data = array

    def results(self) -> list[np.ndarray]:
        self.run_forward()
        return [blob.read().copy() for blob in self._gates]

    def gradients(self, seeds: Sequence[np.ndarray]) -> list[np.ndarray | None]:
        """Those of the inputs and then of `weights`, given those of the outputs."""
        inputs = zip(self._wiring.inputs, self.inputs, strict=True)
        blobs = [self.blobs[own] if name in self._wanted else None for name, own in inputs]
        blobs += [self._shared[each] if each in self._wanted else None for each in self.weights]
        for blob in (*filter(None, blobs), *self._gates):
            blob.clear_diff()
        for blob, seed in zip(self._gates, seeds, strict=True):
            blob.diff += seed
        self.run_backward()
        return [blob.diff.copy() if blob else None for blob in blobs]


def _weighted(
    backward: Callable[[Blobs, list[bool], Blobs], None],
    learned: Blobs,
    loss: Blob,
    top: Blobs,
    propagate_down: list[bool],
    bottom: Blobs,
) -> None:
    """Many Python losses never read their top's diff. Give them 1, and scale what they find."""
    if loss.count != 1 or any(blob.diff.any() for blob in top if blob is not loss):
        return backward(top, propagate_down, bottom)
    factor, earlier = loss.diff.item(), [blob.diff.copy() for blob in learned]
    for blob in (*bottom, *learned):
        blob.clear_diff()
    loss.diff = 1
    backward(top, propagate_down, bottom)
    for blob in (*bottom, *learned):
        blob.diff *= factor
    for blob, before in zip(learned, earlier, strict=True):
        blob.diff += before
