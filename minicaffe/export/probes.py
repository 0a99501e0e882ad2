"""Trying a net out: which input axes can change, and what values it can be run on."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minicaffe.errors import ExportError, MinicaffeError
from minicaffe.layers.base import Layer
from minicaffe.net import Net
from minicaffe.net.roles import keeps_state
from minicaffe.ops import Shape

Arrays = dict[str, np.ndarray]
Shapes = dict[str, Shape]
Maker = Callable[[Shape], np.ndarray]


class Axis(NamedTuple):
    """A length that may change, which one or more inputs have at `position`."""

    name: str
    inputs: tuple[str, ...]
    position: int
    larger: int
    """A length other than the present one that the net accepts."""

    def length(self, shapes: Shapes) -> int:
        return shapes[self.inputs[0]][self.position]

    def set(self, shapes: Shapes, length: int) -> Shapes:
        changed = {name: list(shapes[name]) for name in self.inputs}
        for shape in changed.values():
            shape[self.position] = length
        return {**shapes, **{name: tuple(shape) for name, shape in changed.items()}}


def input_shapes(net: Net) -> Shapes:
    return {name: net.blobs[name].shape for name in net.inputs}


def accepts(net: Net, shapes: Shapes) -> bool:
    try:
        net.shapes_for(shapes)
    except MinicaffeError:
        return False
    return True


def free_axes(net: Net, shapes: Shapes) -> list[Axis]:
    """The batches and sizes that the net lets change, for one input or for several together.

    A size must be able to grow by more than the strides of a net can hide.
    """
    axes: list[Axis] = []

    def attempt(inputs: list[str], index: int) -> bool:
        rank, length = len(shapes[inputs[0]]), shapes[inputs[0]][index]
        name = {rank - 2: "height", rank - 1: "width", 0: "batch"}.get(index, f"axis{index}")
        if any(axis.name == name for axis in axes):
            name = f"{inputs[0]}_{name}"
        for step in (64, 256) if index else (1, length):
            axis = Axis(name, tuple(inputs), index, length + step)
            if accepts(net, axis.set(shapes, axis.larger)):
                axes.append(axis)
                return True
        return False

    tied = defaultdict(list)
    for name, shape in shapes.items():
        for index, length in enumerate(shape):
            if index != 1 and not attempt([name], index):
                tied[index, length].append(name)
    for (index, _), names in tied.items():
        if len(names) > 1:
            attempt(names, index)
    return axes


def other_shapes(net: Net, shapes: Shapes, axes: list[Axis]) -> Iterator[Shapes]:
    """Shapes that differ along every axis: small and uneven if the net allows, then larger."""
    for thrifty in (True, False):
        other: Shapes | None = shapes
        for axis in axes:
            n = axis.length(shapes)
            lengths = [2] if axis.position == 0 else [n // 2 + axis.position + 1] * (n >= 64)
            lengths += [n + 2 * axis.position + 1, n - 64]
            lengths = [m for m in lengths if thrifty and 0 < m != n] + [axis.larger]
            tries = [axis.set(other, length) for length in lengths] if other else []
            other = next((shapes for shapes in tries if accepts(net, shapes)), None)
        if other:
            yield other


def _candidates(shapes: Shapes, known: Arrays) -> Iterator[Arrays]:
    """Real inputs if there are any. Then noise, and whole numbers for what may be an index."""
    rng = np.random.default_rng(0)
    if any(array.any() for array in known.values()):
        tiled = {}
        for name, array in known.items():
            index = np.ix_(
                *[np.arange(n) % m for n, m in zip(shapes[name], array.shape, strict=True)]
            )
            tiled[name] = array[index]
        yield tiled
    noise, zeros = rng.standard_normal, np.zeros

    def bits(shape: Shape) -> np.ndarray:
        return rng.integers(0, 2, shape)

    kinds: list[tuple[Maker, Maker]]
    kinds = [(noise, noise), (noise, bits), (bits, bits), (noise, zeros), (zeros, zeros)]
    for first, others in kinds:
        yield {name: (others if i else first)(s) for i, (name, s) in enumerate(shapes.items())}


def sample(net: Net, shapes: Shapes, known: Arrays, blobs: Sequence[str]) -> tuple[Arrays, Arrays]:
    """Inputs of these shapes that the net runs on, and its outputs for them."""
    for candidate in _candidates(shapes, known):
        inputs = {name: np.array(array, np.float32) for name, array in candidate.items()}
        try:
            start_afresh(net, inputs)
            return inputs, {name: array.copy() for name, array in net.forward(blobs).items()}
        except MinicaffeError as error:
            failure = error
    raise ExportError(
        f"the export cannot be checked, as the net runs on none of the inputs tried ({failure}); "
        "in Python, pass real ones as `inputs`"
    )


def stateful(net: Net) -> list[Layer]:
    """The recurrent layers that start a pass where the last one ended."""
    return [s.layer for s in net.steps if keeps_state(s)]


def start_afresh(net: Net, inputs: Arrays) -> None:
    load(net, inputs)
    for layer in stateful(net):
        layer.reset_state()


def load(net: Net, inputs: Arrays) -> None:
    """Give the net exactly these inputs."""
    for name, array in inputs.items():
        net.blobs[name].reshape(*array.shape)
        net.blobs[name].data = array
