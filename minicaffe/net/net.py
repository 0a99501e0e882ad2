"""`Net`, with pycaffe's names and calling conventions."""

import os
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, KeysView, ValuesView
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import NetError, format_shape, suggest
from minicaffe.layers.base import TEST, Context, Layer
from minicaffe.layers.data.memory_data import MemoryData
from minicaffe.net import batches
from minicaffe.net import weights as stored
from minicaffe.net.core import Core, Hook
from minicaffe.net.definition import read_definition, set_state
from minicaffe.schema import source_path

if TYPE_CHECKING:
    from minicaffe.inference.frozen import Engine, FrozenNet

FilePath = str | bytes | os.PathLike[str]
Arrays = dict[str, np.ndarray]


class _Indexed:
    def __getitem__(self: Any, index: Any) -> Any:
        return list(self)[index]

    def index(self: Any, item: Any) -> int:
        return list(self).index(item)

    def __repr__(self: Any) -> str:
        return repr(list(self))


class _Keys(_Indexed, KeysView): ...


class _Values(_Indexed, ValuesView): ...


class _Items(_Indexed, ItemsView): ...


class ByName(OrderedDict):
    """A dict that also takes what Python 2 scripts write: `keys()[0]`, `iteritems()`."""

    def keys(self) -> Any:
        return _Keys(self)

    def values(self) -> Any:
        return _Values(self)

    def items(self) -> Any:
        return _Items(self)

    iterkeys, itervalues, iteritems = OrderedDict.keys, OrderedDict.values, OrderedDict.items
    has_key = OrderedDict.__contains__

    def __repr__(self) -> str:
        return repr(dict(self))


class Net(Core):
    """A net built from a prototxt file, its text, or a NetParameter message.

        Net("deploy.prototxt", TEST, weights="model.caffemodel")
        Net("deploy.prototxt", "model.caffemodel", TEST)  # pycaffe's older form

    `phase`, `level` and `stages` choose the layers. `fused=False` runs every layer on its own.
    """

    def __init__(
        self,
        network_file: Any,
        phase: Any = TEST,
        level: int | None = None,
        stages: Iterable[str] | None = None,
        weights: FilePath | None = None,
        *,
        context: Context | None = None,
        fused: bool = True,
    ) -> None:
        if isinstance(phase, str | bytes | os.PathLike):
            weights, phase, level = phase, TEST if level is None else level, None
        definition = read_definition(network_file)
        set_state(definition, phase, level, stages)
        context = context or Context()
        context = replace(context, source=source_path(network_file) or context.source)
        super().__init__(definition, context, fused)
        self.blobs, self.params = ByName(self.blobs), ByName(self.params)
        if weights is not None:
            self.copy_from(weights)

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
        **inputs: Any,
    ) -> Arrays:
        """Run the layers from `start` to `end`, and return live views of the outputs.

        Keyword arguments fill all the inputs. `blobs` names further blobs to return.
        """
        first = 0 if start is None else self._index(start)
        stop = len(self.steps) if end is None else self._index(end) + 1
        self.set_inputs(inputs)
        self.run_forward(first, stop)
        names = self.outputs if end is None else [blob.name for blob in self.steps[stop - 1].top]
        return ByName({name: self.blob(name).data for name in (*names, *(blobs or ()))})

    def backward(
        self,
        diffs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **outputs: Any,
    ) -> Arrays:
        """Run the layers from `start` back to `end`, and return live views of the inputs' diffs.

        Keyword arguments fill the diffs of all the outputs. `diffs` names further ones to return.
        """
        stop = len(self.steps) if start is None else self._index(start) + 1
        last = 0 if end is None else self._index(end)
        self._check_names(outputs, self.outputs, "outputs")
        for name, values in outputs.items():
            _assign(self.blobs[name].diff, values, name)
        self.run_backward(last, stop, given=outputs)
        names = self.inputs if end is None else [blob.name for blob in self.steps[last].bottom]
        return ByName({name: self.blob(name).diff for name in (*names, *(diffs or ()))})

    def set_inputs(self, inputs: dict[str, Any]) -> None:
        """Fill every input, or none. An array with all its axes also sets the input's shape."""
        self._check_names(inputs, self.inputs, "inputs")
        for name, values in inputs.items():
            blob, array = self.blobs[name], np.asarray(values)
            if array.shape != blob.shape and array.ndim == len(blob.shape):
                pairs = zip(array.shape[1:], blob.shape[1:], strict=True)
                # pycaffe broadcasts within a batch of the right size, and refuses all else.
                if len(array) != blob.shape[0] or any(n not in (1, size) for n, size in pairs):
                    blob.reshape(*array.shape)
            _assign(blob.data, array, name)

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: Any) -> Arrays:
        """Run any number of samples through the net, a batch at a time."""
        return batches.run_all(self, blobs, None, inputs, backward=False)[0]

    def forward_backward_all(
        self, blobs: Iterable[str] | None = None, diffs: Iterable[str] | None = None, **arrays: Any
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
                    step.fail(error)
                return
        raise NetError("set_input_arrays needs a MemoryData layer, and this net has none")

    def copy_from(self, path: FilePath) -> None:
        """Load the weights of the layers whose names match, from a caffemodel or HDF5 file."""
        stored.load(self, os.fsdecode(path))

    load_hdf5 = copy_from

    def share_with(self, other: "Net") -> None:
        """Use another net's weights, without copying, in the layers whose names match."""
        stored.share(self, other)

    def save(self, path: FilePath) -> None:
        """Write a caffemodel."""
        stored.save(self, os.fsdecode(path))

    def save_hdf5(self, path: FilePath) -> None:
        """Write the weights in Caffe's HDF5 layout."""
        stored.save_hdf5(self, os.fsdecode(path))

    def freeze(self, engine: "Engine" = "onnxruntime") -> "FrozenNet":
        """A copy for serving: the same `forward`, run by ONNX Runtime. Needs the [onnx] extra.

        With `engine="minicaffe"` it keeps this net's kernels, and "auto" takes the faster.
        """
        from minicaffe.inference.frozen import FrozenNet

        return FrozenNet(self, engine)

    def blob(self, name: str) -> Blob:
        """`blobs[name]`, with a helpful error."""
        if name not in self.blobs:
            raise NetError(f'the net has no blob "{name}"{suggest(name, self.blobs)}')
        return self.blobs[name]

    def _index(self, name: str) -> int:
        if name not in self._layer_names:
            raise NetError(f'the net has no layer "{name}"{suggest(name, self._layer_names)}')
        return self._layer_names.index(name)

    @staticmethod
    def _check_names(given: dict[str, Any], expected: list[str], kind: str) -> None:
        if given and given.keys() != set(expected):
            raise NetError(f"the net's {kind} are {expected}, but {list(given)} were given")

    def before_forward(self, hook: Hook) -> None:
        """Call `hook(index)` before each layer's forward. Hooks switch fusion off."""
        self.add_hook("before_forward", hook)

    def after_forward(self, hook: Hook) -> None:
        self.add_hook("after_forward", hook)

    def before_backward(self, hook: Hook) -> None:
        self.add_hook("before_backward", hook)

    def after_backward(self, hook: Hook) -> None:
        self.add_hook("after_backward", hook)

    @cached_property
    def layer_dict(self) -> OrderedDict[str, Layer]:
        return ByName(zip(self._layer_names, self.layers, strict=True))

    @cached_property
    def top_names(self) -> OrderedDict[str, list[str]]:
        return ByName((s.name, [blob.name for blob in s.top]) for s in self.steps)

    @cached_property
    def bottom_names(self) -> OrderedDict[str, list[str]]:
        return ByName((s.name, [blob.name for blob in s.bottom]) for s in self.steps)

    @cached_property
    def blob_loss_weights(self) -> OrderedDict[str, float]:
        weights = OrderedDict.fromkeys(self.blobs, 0.0)
        weights.update((blob.name, weight) for _, blob, weight in self.losses)
        return weights

    # Scripts use these private names of pycaffe's so often that they are part of its interface.

    @cached_property
    def _layer_names(self) -> list[str]:
        return [step.name for step in self.steps]

    _blob_names = property(lambda self: list(self.blobs))
    _blobs = property(lambda self: list(self.blobs.values()))
    _blob_loss_weights = property(lambda self: list(self.blob_loss_weights.values()))
    _inputs = property(lambda self: [self._blob_names.index(name) for name in self.inputs])
    _outputs = property(lambda self: [self._blob_names.index(name) for name in self.outputs])
    _set_input_arrays = set_input_arrays

    def _bottom_ids(self, index: int) -> list[int]:
        return [self._blob_names.index(blob.name) for blob in self.steps[index].bottom]

    def _top_ids(self, index: int) -> list[int]:
        return [self._blob_names.index(blob.name) for blob in self.steps[index].top]

    def _forward(self, start: int, end: int) -> float:
        self.run_forward(start, end + 1)
        return self.loss(start, end + 1)

    def _backward(self, start: int, end: int) -> None:
        self.run_backward(end, start + 1)


def _assign(target: np.ndarray, values: Any, name: str) -> None:
    try:
        target[...] = values
    except (TypeError, ValueError) as error:
        raise NetError(
            f'blob "{name}" has shape {format_shape(target.shape)}, and cannot take the array '
            f"given ({error}); reshape one of them"
        ) from None
