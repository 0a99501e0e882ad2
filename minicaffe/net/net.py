"""`Net`: layers in file order, the blobs between them, and pycaffe's ways to run them."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.blob import Blob
from minicaffe.errors import NetError, channels_last_hint, format_axes, format_shape, suggest
from minicaffe.layers.base import TEST, Context, Layer, Parameters, Role
from minicaffe.layers.data.memory_data import MemoryData
from minicaffe.layers.data.source import Source
from minicaffe.net import batches
from minicaffe.net import weights as stored
from minicaffe.net.build import Builder
from minicaffe.net.by_name import ByName
from minicaffe.net.definition import layers_to_build, read_definition, set_state
from minicaffe.net.gradients import missing_gradient, plan_backward, seed_loss_weights
from minicaffe.net.needs import needs_of
from minicaffe.net.passes import Hook, Passes
from minicaffe.net.pycaffe_names import PycaffeNames
from minicaffe.net.saving import plan_saved_copies, share_saved_copies
from minicaffe.ops import Shape
from minicaffe.outputs import HDF5, HDF5_WEIGHTS, WEIGHTS, check_name
from minicaffe.schema import NetSource, source_path

if TYPE_CHECKING:
    from minicaffe.frozen.net import Engine, FrozenNet, Precision

logger = logging.getLogger(__name__)

FilePath = str | bytes | os.PathLike[str]
Arrays = dict[str, np.ndarray]


class Net(PycaffeNames):
    """A net built from a prototxt file, its text, or a NetParameter message.

        Net("deploy.prototxt", TEST, weights="model.caffemodel")
        Net("deploy.prototxt", "model.caffemodel", TEST)  # pycaffe's older form

    `phase`, `level` and `stages` choose the layers. With `fused=False` nothing is traced or
    optimised: every layer's Python runs on every pass. `dialect` names the fork that the file was
    written for, where it has two readings.

    Attributes:
        blobs: every blob by name, in the order made.
        params: the learned blobs of each layer that has any.
        layers, steps: the layers, alone and with their wiring.
        inputs, outputs: the names of the Input layers' tops, and of the blobs nothing reads.
        class_names: the name of each class, or none if they are not known.
        columns: what the training data called its features, as in the NetParameter.
        learnables: each parameter once, with its multipliers.
        losses: the step's index, the blob and the declared weight of each weighted top.
        untrained: the indices of the steps whose blobs are still at their fillers.
    """

    def __init__(
        self,
        network_file: NetSource,
        phase: int | FilePath = TEST,
        level: int | None = None,
        stages: Iterable[str] | None = None,
        weights: FilePath | None = None,
        *,
        context: Context | None = None,
        fused: bool = True,
        dialect: str | None = None,
    ) -> None:
        if isinstance(phase, str | bytes | os.PathLike):
            weights, phase, level = phase, TEST if level is None else level, None
        definition = read_definition(network_file, dialect=dialect)
        set_state(definition, phase, level, stages)
        context = context or Context()
        source = source_path(network_file) or context.source
        context = replace(context, source=source, needs=needs_of(definition))
        self.name: str = definition.name
        self.phase: int = definition.state.phase
        self.definition, self.context = definition, context
        self.passes = Passes(context.device, fused)
        self.guard = self.passes.guard
        self._build()
        read = [s.dataset for s in self.layers if isinstance(s, Source) and s.dataset]
        named = [list(definition.class_name), *(each.class_names for each in read)]
        self.class_names: list[str] = next(filter(None, named), [])
        self.columns: str = definition.columns or "".join(each.columns for each in read[:1])
        plan_backward(self.steps, definition.force_backward)
        self._may_lack_gradients = not definition.force_backward
        seed_loss_weights(self.steps)
        plan_saved_copies(self.steps)
        if fused:
            share_saved_copies(self.steps)
        if weights is not None:
            self.copy_from(weights)

    def _build(self) -> None:
        builder = Builder(self.context, self.passes.ops)
        for spec in layers_to_build(self.definition, self.context.source):
            builder.add(spec)
        self.steps = self.passes.steps = steps = builder.steps
        self.learnables = self.passes.learnables = builder.learnables
        self.untrained = builder.untrained
        self.layers: list[Layer] = [step.layer for step in steps]
        self.blobs = ByName(builder.blobs)
        self.params: ByName[Parameters] = ByName(
            (step.name, step.layer.blobs) for step in steps if step.layer.blobs
        )
        self.inputs = [blob.name for step in steps if step.role is Role.INPUT for blob in step.top]
        self.outputs = sorted(builder.unread)
        self.losses = [
            (index, blob, weight)
            for index, step in enumerate(steps)
            for blob, weight in zip(step.top, step.loss_weights, strict=True)
            if weight
        ]

    def __reduce__(self) -> NoReturn:
        raise NetError(
            "a Net cannot be copied or pickled; build another from its prototxt, and give it the "
            "weights with save and copy_from, or with share_with"
        )

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> Arrays:
        """Run the layers from `start` to `end`, and return live views of the outputs.

        Keyword arguments fill all the inputs. `blobs` names further blobs to return.
        """
        first = 0 if start is None else self.index(start)
        stop = len(self.steps) if end is None else self.index(end) + 1
        names = self.outputs if end is None else [blob.name for blob in self.steps[stop - 1].top]
        with self.guard:
            self.set_inputs(inputs)
            self.passes.run("forward", first, stop)
            return ByName({name: self.blob(name).data for name in (*names, *(blobs or ()))})

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **outputs: ArrayLike,
    ) -> Arrays:
        """Run the layers from `start` back to `end`, and return live views of the inputs' diffs.

        Keyword arguments fill the diffs of all the outputs. `diffs` names further ones to return.
        """
        stop = len(self.steps) if start is None else self.index(start) + 1
        last = 0 if end is None else self.index(end)
        names = self.inputs if end is None else [blob.name for blob in self.steps[last].bottom]
        diffs = list(diffs or ())
        _check_names(outputs, self.outputs, "outputs")
        if self._may_lack_gradients:
            self._warn_of_missing_gradient(
                last, stop, outputs, [*diffs, *(names if outputs else ())]
            )
        with self.guard:
            for name, values in outputs.items():
                _assign(self.blobs[name].diff, values, name)
            self.passes.run("backward", last, stop)
            return ByName({name: self.blob(name).diff for name in (*names, *diffs)})

    def _warn_of_missing_gradient(
        self, start: int, stop: int, seeded: Iterable[str], wanted: Iterable[str]
    ) -> None:
        blobs = (list(map(self.blob, names)) for names in (seeded, wanted))
        if problem := missing_gradient(self.steps[start:stop], *blobs):
            self._may_lack_gradients = False  # Once is enough.
            logger.warning(
                "%s: in backward, %s, because only what lies between a learned blob and a loss "
                "gets a gradient. For every gradient, put force_backward: true in the prototxt.",
                *(self.context.source or "The net", problem),
            )

    def run_forward(self, start: int = 0, stop: int | None = None) -> None:
        """Run steps[start:stop], and look at no blob."""
        self.passes.run("forward", start, len(self.steps) if stop is None else stop)

    def run_backward(self, start: int = 0, stop: int | None = None) -> None:
        """Run steps[start:stop] backward, and look at no blob."""
        self.passes.run("backward", start, len(self.steps) if stop is None else stop)

    def _forward(self, start: int, end: int) -> float:
        self.passes.run("forward", start, end + 1)
        return self.loss(start, end + 1) if self.losses else 0.0

    def _backward(self, start: int, end: int) -> None:
        self.passes.run("backward", end, start + 1)

    def reshape(self) -> None:
        """Carry changed input shapes through the net, without computing anything."""
        with self.guard:
            self.passes.follow_device()
            for step in self.steps:
                step.reshape()

    def shapes_for(self, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
        """Give some inputs new shapes, and return the outputs'."""
        for name, shape in shapes.items():
            self.blobs[name].reshape(*shape)
        self.reshape()
        return {name: self.blobs[name].shape for name in self.outputs}

    def loss(self, start: int = 0, stop: int | None = None) -> float:
        """After a forward pass, the sum of the loss blobs, each weighted by its diff."""
        total, stop = 0.0, len(self.steps) if stop is None else stop
        for index, blob, _ in self.losses:
            if start <= index < stop and blob.count == 1:
                total += blob.data_storage.readable().item(0) * blob.diff_storage.readable().item(0)
            elif start <= index < stop:
                total += float(np.vdot(blob.read(), blob.diff))
        return total

    def clear_param_diffs(self) -> None:
        """Zero the parameters' diffs, which backward adds to."""
        self.passes.run("clear", 0, 0)

    def set_inputs(self, inputs: Mapping[str, ArrayLike]) -> None:
        """Fill every input, or none. An array with all its axes also sets the input's shape."""
        fill_inputs(self.blobs, self.inputs, inputs)

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """Run any number of samples through the net, a batch at a time."""
        return batches.run_all(self, blobs, None, inputs, backward=False)[0]

    def forward_backward_all(
        self,
        blobs: Iterable[str] | None = None,
        diffs: Iterable[str] | None = None,
        **arrays: ArrayLike,
    ) -> tuple[Arrays, Arrays]:
        """As `forward_all`, with a backward pass too. Outputs' names give their diffs."""
        return batches.run_all(self, blobs, diffs, arrays, backward=True)

    def set_input_arrays(self, data: np.ndarray, labels: np.ndarray) -> None:
        """Hand arrays to the net's MemoryData layer."""
        for step in self.steps:
            if isinstance(step.layer, MemoryData):
                try:
                    step.layer.set_arrays(data, labels)
                except NetError as error:
                    raise step.blamed(error) from error.__cause__
                return
        raise NetError("set_input_arrays needs a MemoryData layer, and this net has none")

    _set_input_arrays = set_input_arrays

    def copy_from(self, path: FilePath) -> None:
        """Load the weights of the layers whose names match, from a caffemodel or HDF5 file."""
        stored.load(self, os.fsdecode(path))

    load_hdf5 = copy_from

    def share_with(self, other: "Net") -> None:
        """Use another net's weights, without copying, in the layers whose names match."""
        stored.share(self, other)

    def save(self, path: FilePath) -> None:
        """Write a caffemodel: binary, or HDF5 if the name ends as one does."""
        name = os.fsdecode(path)
        if name.lower().endswith(HDF5.endings):
            stored.save_hdf5(self, name)
        else:
            check_name(name, WEIGHTS)
            stored.save(self, name)

    def save_hdf5(self, path: FilePath) -> None:
        """Write the weights in Caffe's HDF5 layout."""
        check_name(os.fsdecode(path), HDF5_WEIGHTS)
        stored.save_hdf5(self, os.fsdecode(path))

    def freeze(
        self, engine: "Engine" = "minicaffe", precision: "Precision" = "float32"
    ) -> "FrozenNet":
        """A copy for serving, with the same `forward`. "onnxruntime" needs the [onnx] extra."""
        from minicaffe.frozen.net import FrozenNet

        return FrozenNet(self, engine, precision)

    def blob(self, name: str) -> Blob:
        """`blobs[name]`, with a helpful error."""
        if name not in self.blobs:
            raise NetError(f'the net has no blob "{name}"{suggest(name, self.blobs)}')
        return self.blobs[name]

    def index(self, name: str) -> int:
        """The position of the first layer of a name."""
        if name not in self._layer_names:
            raise NetError(f'the net has no layer "{name}"{suggest(name, self._layer_names)}')
        return self._layer_names.index(name)

    def before_forward(self, hook: Hook) -> None:
        """Call `hook(index)` before each layer's forward."""
        self.passes.add_hook("before", "forward", hook)

    def after_forward(self, hook: Hook) -> None:
        self.passes.add_hook("after", "forward", hook)

    def before_backward(self, hook: Hook) -> None:
        self.passes.add_hook("before", "backward", hook)

    def after_backward(self, hook: Hook) -> None:
        self.passes.add_hook("after", "backward", hook)


def fill_inputs(
    blobs: Mapping[str, Blob], names: list[str], inputs: Mapping[str, ArrayLike]
) -> None:
    _check_names(inputs, names, "inputs")
    for name, values in inputs.items():
        blob, array = blobs[name], np.asarray(values)
        if array.shape != blob.shape and array.ndim == len(blob.shape):
            check_channels_first(name, array.shape, blob.shape)
            pairs = zip(array.shape[1:], blob.shape[1:], strict=True)
            # pycaffe broadcasts within a batch of the right size, and refuses all else.
            if len(array) != blob.shape[0] or any(n not in (1, size) for n, size in pairs):
                blob.reshape(*array.shape)
        _assign(blob.data, array, name)


def _check_names(given: Mapping[str, object], expected: list[str], kind: str) -> None:
    if given and given.keys() != set(expected):
        raise NetError(f"the net's {kind} are {expected}, but {list(given)} were given")


def check_channels_first(name: str, found: Shape, declared: Shape) -> None:
    """Refuse to reshape an input to channels-last images, which an InnerProduct would accept."""
    if len(found) == len(declared) == 4 and (hint := channels_last_hint(found, declared)):
        raise NetError(
            f'input "{name}" is {format_axes(declared)}, '
            f"and the array is {format_shape(found)}{hint}"
        )


def _assign(target: np.ndarray, values: ArrayLike, name: str) -> None:
    try:
        target[...] = values
    except (TypeError, ValueError) as error:
        hint = channels_last_hint(getattr(values, "shape", ()), target.shape)
        raise NetError(
            f'blob "{name}" is {format_axes(target.shape)}, and cannot take the array given '
            f"({error}){hint or '; give an array with the same axes'}"
        ) from None
