"""A frozen copy that runs in place of a net, which the user may still ask for."""

import zlib
from math import prod

import numpy as np

from minicaffe.frozen.engine import Arrays, OwnEngine, can_stand_in
from minicaffe.net import Net
from minicaffe.net.rewrite import input_names
from minicaffe.net.roles import is_loss_or_metric, reads_data

Top = tuple[int, int]
"""A step's index, and which of its tops."""

_LEAST_WORK = 2e7  # multiply-adds a layer, with which planning for a new shape pays in one pass


class FrozenPasses:
    """Only the inputs' shapes decide whether results come from the copy, so they do not depend on
    who has looked at the net.

    Once the net is shared, it runs too, so that its blobs can be read, and a change to its weights
    makes a new copy.
    """

    def __init__(self, net: Net, is_declared: bool = True) -> None:
        """Without `is_declared`, the net's present shapes say nothing of those to come."""
        self.net = net
        specs = [step.layer_param for step in net.steps]
        is_whole = not any(is_loss_or_metric(s) or reads_data(s) or not s.top for s in specs)
        is_whole &= list(net.inputs) == input_names(net.definition)
        is_whole &= not any(spec.type == "Python" for spec in specs)  # A copy would call it too.
        self._can_stand_in = is_whole and can_stand_in(net)  # The copy has the very same steps.
        self._declared = {name: net.blobs[name].shape for name in net.inputs if is_declared}
        self._work = sum(step.multiply_adds()[0] for step in net.steps) / max(len(net.steps), 1)
        self._engine: OwnEngine | None = None
        self._checksum: int | None = None  # of the weights, if the net is shared
        self._owed: tuple[Arrays, list[Top]] | None = None  # a pass that the net has not run

    @property
    def is_shared(self) -> bool:
        return self._checksum is not None

    def drop_copy(self) -> None:
        """The weights have changed, so the next pass needs a new copy."""
        self._engine = None

    def share(self) -> None:
        if self._checksum is None:
            self._checksum = self._sum_weights()
        if self._owed:
            self._run_plainly(*self._owed)

    def run(self, inputs: Arrays, tops: list[Top]) -> dict[Top, np.ndarray]:
        """Copies of some tops, as they are before later layers work in place."""
        net = self.net
        if not (self._can_stand_in and net.context.device.ops.on_host and self._pays(inputs)):
            return self._run_plainly(inputs, tops)
        if self._checksum is not None:
            self._run_plainly(inputs, tops)
            if self._checksum != (checksum := self._sum_weights()):
                self._engine, self._checksum = None, checksum
        if self._engine is None:
            net.shapes_for({name: array.shape for name, array in inputs.items()})
            self._engine = OwnEngine(net)
        found, last = dict[Top, np.ndarray](), max(tops)[0] + 1
        stops: dict[int, list[Top]] = {}
        for index, top in tops:
            storage = net.steps[index].top[top].data_storage
            later = (s.top[i].data_storage for s in net.steps[index + 1 : last] for i in s.in_place)
            stops.setdefault(index + 1 if storage in later else last, []).append((index, top))
        for stop, own in stops.items():
            names = [net.steps[index].top[top].name for index, top in own]
            arrays = self._engine.run(inputs, stop, tuple(names))
            found.update(zip(own, map(arrays.__getitem__, names), strict=True))
        self._owed = (dict(inputs), tops) if self._checksum is None else None
        return found

    def _pays(self, inputs: Arrays) -> bool:
        """The declared shapes are expected to come again, and others are not."""
        if not self._declared:
            return True
        shapes = [(array.shape, self._declared.get(name, ())) for name, array in inputs.items()]
        growth = max((prod(given) / max(prod(own), 1) for given, own in shapes), default=1)
        return all(given == own for given, own in shapes) or self._work * growth >= _LEAST_WORK

    def _run_plainly(self, inputs: Arrays, tops: list[Top]) -> dict[Top, np.ndarray]:
        net, found, start = self.net, {}, 0
        self._owed = None
        for name, array in inputs.items():
            net.blobs[name].reshape(*array.shape)
            net.blobs[name].data = array
        for index, top in sorted(tops):
            net.run_forward(start, index + 1)
            found[index, top], start = net.steps[index].top[top].read().copy(), index + 1
        return found

    def _sum_weights(self) -> int:
        total = 0
        for blob in (blob for layer in self.net.layers for blob in layer.blobs):
            total = zlib.crc32(blob.read().reshape(-1).view(np.uint8).data, total)
        return total
