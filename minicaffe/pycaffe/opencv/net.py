"""`cv2.dnn.Net` and `cv2.dnn.Layer`, with the conventions of OpenCV 4."""

import time
from collections.abc import Sequence
from itertools import islice
from math import prod
from typing import NoReturn, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.errors import NetError, UnsupportedError, format_shape
from minicaffe.net import Net
from minicaffe.net.net import check_channels_first
from minicaffe.ops import Shape
from minicaffe.pycaffe.opencv.backing import Backing, as_mat
from minicaffe.pycaffe.opencv.errors import raises_cv2_error
from minicaffe.pycaffe.opencv.flops import flops
from minicaffe.pycaffe.opencv.names import Listed, Listing, Value

Arrays = tuple[np.ndarray, ...]
Shapes = Sequence[int] | Sequence[Sequence[int]]
"""The first input's shape, or one for each input."""


class OpenCVLayer:
    """What `getLayer` returns."""

    preferableTarget = 0

    def __init__(self, listed: Listed, backing: Backing, outputs: list[str] | None) -> None:
        self.name, self.type = listed.name, listed.type
        self._source, self._backing, self._outputs = listed.source, backing, outputs

    @property
    def blobs(self) -> Arrays:
        """Copies, as in OpenCV. Assign a list of arrays to change them."""
        return self._backing.blobs(self._source)

    @blobs.setter
    @raises_cv2_error
    def blobs(self, arrays: Sequence[ArrayLike]) -> None:
        self._backing.set_blobs(self._source, arrays)

    def outputNameToIndex(self, outputName: str) -> int:
        """In layer 0, an input's position or -1. As in OpenCV, other layers give 0."""
        if self._outputs is None:
            return 0
        return self._outputs.index(outputName) if outputName in self._outputs else -1


class OpenCVNet:
    """The methods of `cv2.dnn.Net` that programs use."""

    def __init__(self, backing: Backing) -> None:
        self._backing, self._listing = backing, Listing(backing.definition)
        self._input_names = list(backing.declared)
        self._needed = [name for name in backing.declared if backing.is_read(name)]
        self._rooms = {
            spec.name: spec.detection_output_param.keep_top_k
            for spec in backing.definition.layer
            if spec.type == "DetectionOutput"
        }
        self._inputs: dict[str, np.ndarray] = {}
        self._nanoseconds = 0

    @property
    def net(self) -> Net:
        """The minicaffe Net behind it."""
        shapes = {name: array.shape for name, array in self._inputs.items()}
        passes = self._backing.passes or self._backing.build(shapes)
        passes.share()
        return passes.net

    def declared_shape(self, name: str = "") -> Shape:
        """The shape that the file or `setInputShape` gives an input, or an empty one."""
        return self._backing.declared[self._input(name)]

    def _input(self, name: str) -> str:
        """The prototxt's name for an input, by default the first."""
        own = dict(zip(self._input_names, self._backing.declared, strict=False))
        if not own or (name and name not in own):
            raise NetError(f'the net has no input "{name}"; its inputs are {list(own)}')
        return own[name or self._input_names[0]]

    @raises_cv2_error
    def setInput(
        self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: ArrayLike | None = 0
    ) -> None:
        """Set an input, by default the first, to (blob − mean)·scalefactor, in the blob's shape.

        As in OpenCV, channels for which `mean` has no value get 0.
        """
        name, array = self._input(name), np.array(blob, np.float32)
        declared = self._backing.declared[name]
        if len(declared) == 4 and prod(declared[2:]) > 1:
            if array.ndim != 4 and not self._is_flattened(name):
                raise NetError(
                    f'input "{name}" takes N×C×H×W, and the array is {format_shape(array.shape)}; '
                    "make it with cv2.dnn.blobFromImage"
                )
            check_channels_first(name, array.shape, declared)
        if mean is not None and np.any(mean):
            for channel, value in zip(as_mat(array).swapaxes(0, 1), np.ravel(mean), strict=False):
                channel -= np.float32(value)
        if scalefactor != 1:
            array *= np.float32(scalefactor)
        self._inputs[name] = array

    def _is_flattened(self, name: str) -> bool:
        readers = {spec.type for spec in self._backing.definition.layer if name in spec.bottom}
        return readers <= {"InnerProduct", "Flatten", "Reshape", "Proposal"}

    def setInputsNames(self, inputBlobNames: Sequence[str]) -> None:
        """Give the inputs, in order, new names for `setInput`."""
        self._input_names = list(inputBlobNames)

    @raises_cv2_error
    def setInputShape(self, inputName: str, shape: Sequence[int]) -> None:
        """Declare an input's shape, from which the model classes take their size."""
        self._backing.declared[self._input(inputName)] = tuple(map(int, shape))

    @overload
    def forward(self, outputName: str | None = "") -> np.ndarray: ...
    @overload
    def forward(self, outputName: list[str] | tuple[str, ...]) -> Arrays: ...
    @overload
    def forward(self, *, outBlobNames: Sequence[str]) -> Arrays: ...
    @overload
    def forward(self, outputName: str = "", *, outputBlobs: Arrays | None) -> Arrays: ...
    @raises_cv2_error
    def forward(
        self,
        outputName: str | Sequence[str] | None = "",
        outBlobNames: Sequence[str] | None = None,
        **outputBlobs: Arrays | None,
    ) -> np.ndarray | Arrays:
        """The first top of a layer, by default the last; for a list of layers, a tuple of those.
        With `outputBlobs`, which is not written to, all the tops of one layer.

        A blob's name works too. The arrays are the caller's to keep.
        """
        if unknown := outputBlobs.keys() - {"outputBlobs"}:
            raise NetError(f"forward takes no {unknown.pop()}; give inputs with setInput")
        names = outputName if outBlobNames is None else outBlobNames
        if names and not isinstance(names, str):
            return tuple(tops[0] for tops in self.forwardAndRetrieve(names))
        [tops] = self.forwardAndRetrieve([str(names or "")])
        return tops if outputBlobs or outBlobNames is not None else tops[0]

    @raises_cv2_error
    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[Arrays, ...]:
        """All the tops of each of these layers, as they are before later layers work in place."""
        began = time.perf_counter_ns()
        groups = [self._listing.values(name) for name in outBlobNames]
        values = [value for group in groups for value in group]
        if missing := [name for name in self._needed if name not in self._inputs]:
            raise NetError(f'input "{missing[0]}" has no value; call setInput before forward')
        results = map(self._result, values, self._backing.run(self._inputs, values))
        self._nanoseconds = time.perf_counter_ns() - began
        return tuple(tuple(islice(results, len(group))) for group in groups)

    def _has_room(self, value: Value) -> bool:
        """A DetectionOutput has keep_top_k rows for each image, of which the last are 0."""
        return value.layer in self._rooms and not self._backing.is_custom(value.layer)

    def _result(self, value: Value, array: np.ndarray) -> np.ndarray:
        if not self._has_room(value):
            return as_mat(array)
        rows = array[0, 0][array[0, 0, :, 1] >= 0]
        room = len(self._inputs[self._needed[0]]) * self._rooms[value.layer]
        return np.pad(rows, [(0, max(room, len(rows), 1) - len(rows)), (0, 0)])[None, None]

    @raises_cv2_error
    def forwardAsync(self, outputName: str = "") -> NoReturn:
        raise UnsupportedError("as in OpenCV, forwardAsync is only for OpenVINO; call forward")

    @raises_cv2_error
    def getLayer(
        self, layerId: int | str | None = None, *, layerName: str = "_input"
    ) -> OpenCVLayer:
        """A layer by its id or name. Layer 0 holds the inputs."""
        number = self._listing.number(layerName if layerId is None else layerId)
        outputs = None if number else self._input_names
        return OpenCVLayer(self._listing.layers[number], self._backing, outputs)

    @raises_cv2_error
    def getParam(
        self, layer: int | str | None = None, numParam: int = 0, *, layerName: str = "_input"
    ) -> np.ndarray:
        """A copy of one of a layer's blobs."""
        return _with_slot(self.getLayer(layer, layerName=layerName), numParam)[numParam]

    @raises_cv2_error
    def setParam(self, layer: int | str, numParam: int, blob: ArrayLike) -> None:
        found = self.getLayer(layer)
        blobs = _with_slot(found, numParam)
        found.blobs = [*blobs[:numParam], blob, *blobs[numParam + 1 :]]

    def getLayerNames(self) -> tuple[str, ...]:
        return self._listing.names

    def getLayerId(self, layer: str) -> int:
        """A layer's place in `getLayerNames`, counted from 1, or -1."""
        return self._listing.id_of(layer)

    def _types(self) -> list[str]:
        return [layer.type or "__NetInputLayer__" for layer in self._listing.layers]

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted(set(self._types())))

    def getLayersCount(self, layerType: str) -> int:
        return self._types().count(layerType)

    def getUnconnectedOutLayers(self) -> np.ndarray:
        """The ids of the layers whose results no other layer reads."""
        return np.array(self._listing.unconnected(), np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._listing.layers[number].name for number in self._listing.unconnected())

    def _survey(self, shapes: Shapes) -> tuple[dict[Value, Shape], list[int]]:
        """For inputs of these shapes: every value's shape, and each layer's arithmetic."""
        several = cast(Sequence[Sequence[int]], shapes if np.ndim(shapes[0]) else [shapes])
        given = zip(self._backing.declared, map(tuple, several), strict=False)
        net = self._backing.shaped({**self._backing.declared, **dict(given)})
        found = {
            value: net.steps[i].top[j].shape for value, (i, j) in self._backing.places(net).items()
        }
        for value in filter(self._has_room, found):
            rows = net.blobs[self._needed[0]].shape[0] * self._rooms[value.layer]
            found[value] = 1, 1, max(rows, 1), found[value][-1]
        counts = {step.name: flops(step) for step in net.steps}
        return found, [counts.get(layer.source, 0) for layer in self._listing.layers]

    def _chosen(
        self, args: Sequence[int | Shapes], named: dict[str, int | Shapes]
    ) -> tuple[slice, Shapes]:
        """Read the arguments `([layerId,] netInputShapes)`."""
        given = sorted([*args, *named.values()], key=lambda each: not np.isscalar(each))
        if not given or np.isscalar(shapes := given.pop()):
            raise NetError("give the input's shape, such as (1, 3, 224, 224)")
        first = self._listing.number(cast(int, given[0])) if given else 0
        return slice(first, first + 1 if given else None), cast(Shapes, shapes)

    @raises_cv2_error
    def getFLOPS(self, *args: int | Shapes, **named: int | Shapes) -> int:
        """OpenCV's estimate for `([layerId,] netInputShapes)`: of one layer, or of all."""
        layers, shapes = self._chosen(args, named)
        return sum(self._survey(shapes)[1][layers])

    @raises_cv2_error
    def getMemoryConsumption(self, *args: int | Shapes, **named: int | Shapes) -> tuple[int, int]:
        """The bytes of the weights and of the results if none shared memory, like `getFLOPS`."""
        chosen, shapes = self._chosen(args, named)
        found, layers = self._survey(shapes)[0], self._listing.layers[chosen]
        weights = sum(blob.nbytes for each in layers for blob in self._backing.blobs(each.source))
        return weights, sum(4 * prod(found[value]) for each in layers for value in each.gives)

    @raises_cv2_error
    def getLayersShapes(
        self, *args: Shapes, **named: Shapes
    ) -> tuple[np.ndarray, tuple[Arrays, ...], tuple[Arrays, ...]]:
        """For the inputs' shapes: the ids, and the shapes that each layer reads and gives."""
        found, layers = self._survey(self._chosen(args, dict(named))[1])[0], self._listing.layers

        def shapes(values: list[Value]) -> Arrays:
            return tuple(np.array(found[value], np.int32) for value in values)

        reads = tuple(shapes(layer.reads or layer.gives) for layer in layers)
        gives = tuple(shapes(layer.gives) for layer in layers)
        return np.arange(len(layers), dtype=np.int32), reads, gives

    def getPerfProfile(self) -> tuple[int, np.ndarray]:
        """The last pass's time in nanoseconds, OpenCV's tick on Linux and macOS. Layers are not
        timed, so their array is empty; `minicaffe time` does that."""
        return self._nanoseconds, np.zeros(0)

    def empty(self) -> bool:
        return not self._listing.names

    def setPreferableBackend(self, backendId: int) -> None:
        """Accepted and ignored. `minicaffe.set_mode_gpu()` chooses the GPU."""

    def setPreferableTarget(self, targetId: int) -> None:
        """Accepted and ignored, like `setPreferableBackend`."""

    def enableFusion(self, fusion: bool) -> None:
        """Accepted and ignored: every layer's result can be had either way."""

    def enableWinograd(self, useWinograd: bool) -> None:
        """Accepted and ignored: the kernels choose for themselves."""


def _with_slot(layer: OpenCVLayer, slot: int) -> Arrays:
    if not 0 <= slot < len(blobs := layer.blobs):
        raise NetError(
            f'layer "{layer.name}" has {len(blobs)} blob(s), so none with number {slot}; to give '
            "it more, assign a list to getLayer(name).blobs"
        )
    return blobs
