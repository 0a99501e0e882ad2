"""The engine of our own kernels, which lends each call a worker."""

from collections.abc import Sequence
from queue import Empty, LifoQueue

import numpy as np

from minicaffe.frozen.weights import Weights
from minicaffe.frozen.worker import Worker, is_built_in
from minicaffe.net import Net
from minicaffe.net.copies import blank_copy, deploy_definition
from minicaffe.net.roles import keeps_state
from minicaffe.ops import Shape

Arrays = dict[str, np.ndarray]


def can_stand_in(net: Net) -> bool:
    """Whether a frozen copy would be faster, with nothing else for the user to notice."""
    is_plain = all(is_built_in(step) and not keeps_state(step) for step in net.steps)
    has_convolution = any(step.type == "Convolution" for step in net.steps)
    return is_plain and has_convolution and net.context.device.ops.on_host


class OwnEngine:
    """There are as many workers as there have been calls at once, unless layers keep a state.

    Attributes:
        net: a worker's net, only for its names and wiring.
    """

    def __init__(self, net: Net, halved: bool = False, blobs: Sequence[str] = ()) -> None:
        """With `blobs`, it holds only the layers that lead to those, and is ready to give them."""
        self._definition, self._halved = deploy_definition(net, blobs), halved
        self.net, pairs = blank_copy(net, self._definition)
        for blob, source in pairs:
            blob.bind(source.read())
        self._weights = Weights(blob for blob, _ in pairs)
        first = Worker(self.net, self._weights, halved)
        first.prepare(len(self.net.steps), tuple(blobs or self.net.outputs))
        self._weights.end_loans()
        self._has_one_worker = not first.is_replaceable
        self.idle = LifoQueue[Worker]()
        self.idle.put(first)

    def _borrow(self) -> Worker:
        try:
            return self.idle.get(block=self._has_one_worker)
        except Empty:
            net, pairs = blank_copy(self.net, self._definition)
            for blob, source in pairs:
                blob.share_data(source)
            return Worker(net, self._weights, self._halved)

    def run(self, inputs: Arrays, stop: int, names: tuple[str, ...]) -> Arrays:
        """Run steps[:stop], and return copies of some blobs."""
        worker = self._borrow()
        try:
            blobs = worker.net.blobs
            for name, array in inputs.items():
                blobs[name].bind(array)
            for piece in worker.route(stop, names):
                piece.run()
            return {name: blobs[name].read().copy() for name in names}
        finally:
            self.idle.put(worker)

    def output_shapes(self, shapes: dict[str, Shape]) -> dict[str, Shape]:
        worker = self._borrow()
        try:
            return worker.net.shapes_for(shapes)
        finally:
            self.idle.put(worker)
