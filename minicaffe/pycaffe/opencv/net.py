"""`cv2.dnn.readNetFromCaffe`, which OpenCV 5 removed, with the conventions of OpenCV 4."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from minicaffe import files
from minicaffe.errors import NetError, format_shape, suggest
from minicaffe.frozen.stand_in import FrozenPasses
from minicaffe.layers.base import Context, Role
from minicaffe.layers.detection.prior_box import box_sizes
from minicaffe.net import TEST, Net
from minicaffe.net.definition import active_layers, read_definition
from minicaffe.net.net import check_channels_first
from minicaffe.net.step import Step
from minicaffe.net.weights import require_trained
from minicaffe.schema import pb, source_path
from minicaffe.schema.text import decode_text

Buffer = bytes | bytearray | memoryview | np.ndarray


def _use_opencv_priors(settings: pb.PriorBoxParameter) -> None:
    settings.clip = settings.clip or not settings.HasField("clip")
    if any(size % 1 for size in (*settings.min_size, *settings.max_size)):  # SSD truncates these
        settings.width[:], settings.height[:] = zip(*box_sizes(settings, float), strict=True)
        for field in ("min_size", "max_size", "aspect_ratio"):
            settings.ClearField(field)


def _use_opencv_defaults(definition: pb.NetParameter) -> None:
    """Fill in the fields whose default in OpenCV is not that of the SSD fork."""
    for layer in definition.layer:
        if layer.type == "PriorBox":
            _use_opencv_priors(layer.prior_box_param)
        settings = layer.detection_output_param
        if layer.type == "DetectionOutput" and not settings.HasField("confidence_threshold"):
            settings.confidence_threshold = 0


def _result(step: Step, array: np.ndarray, images: int) -> np.ndarray:
    """One of a step's tops, shaped as OpenCV shapes it."""
    if step.type == "DetectionOutput":  # keep_top_k rows for each image, of which the last are 0
        rows = array[0, 0][array[0, 0, :, 1] >= 0]
        room = images * step.layer_param.detection_output_param.keep_top_k
        return np.pad(rows, [(0, max(room, len(rows), 1) - len(rows)), (0, 0)])[None, None]
    return array.reshape(array.shape + (1,) * (2 - array.ndim))


class OpenCVNet:
    """The methods of `cv2.dnn.Net` that programs use."""

    def __init__(self, net: Net) -> None:
        self._net, self._passes = net, FrozenPasses(net)
        written = {layer.name for layer in active_layers(net.definition)}
        self._layers = [
            (index, step)
            for index, step in enumerate(net.steps)
            if step.name in written and step.role is not Role.INPUT
        ]
        self._inputs: dict[str, np.ndarray] = {}
        self._nanoseconds = 0

    @property
    def net(self) -> Net:
        """The minicaffe Net behind it."""
        self._passes.share()
        return self._net

    def setInput(
        self, blob: ArrayLike, name: str = "", scalefactor: float = 1.0, mean: ArrayLike | None = 0
    ) -> None:
        """Set an input, by default the first, to (blob − mean)·scalefactor, in the blob's shape.

        As in OpenCV, channels for which `mean` has no value get 0.
        """
        inputs = self._net.inputs
        if not inputs or (name and name not in inputs):
            raise NetError(f'the net has no input "{name}"; its inputs are {inputs}')
        name, array = name or inputs[0], np.array(blob, np.float32)
        declared = self._net.blobs[name].shape
        if len(declared) == 4 and array.ndim != 4:
            raise NetError(
                f'input "{name}" takes N×C×H×W, and the array is {format_shape(array.shape)}; '
                "make it with cv2.dnn.blobFromImage"
            )
        check_channels_first(name, array.shape, declared)
        if mean is not None and np.any(mean):
            for channel, value in zip(array.swapaxes(0, 1), np.ravel(mean), strict=False):
                channel -= np.float32(value)
        if scalefactor != 1:
            array *= np.float32(scalefactor)
        self._inputs[name] = array

    @overload
    def forward(self, outputName: str = "") -> np.ndarray: ...
    @overload
    def forward(self, outputName: list[str] | tuple[str, ...]) -> tuple[np.ndarray, ...]: ...
    @overload
    def forward(self, *, outBlobNames: Sequence[str]) -> tuple[np.ndarray, ...]: ...
    def forward(
        self, outputName: str | Sequence[str] = "", outBlobNames: Sequence[str] | None = None
    ) -> np.ndarray | tuple[np.ndarray, ...]:
        """The first top of a layer, by default the last; for a list of layers, a tuple of those.

        A blob's name works too. The arrays are the caller's to keep.
        """
        names = outBlobNames or outputName
        if not names or isinstance(names, str):
            return self.forwardAndRetrieve([str(names or "")])[0][0]
        return tuple(tops[0] for tops in self.forwardAndRetrieve(names))

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[np.ndarray, ...], ...]:
        """All the tops of each of these layers, as they are before later layers work in place."""
        net, began = self._net, time.perf_counter_ns()
        require_trained(net)
        if missing := [name for name in net.inputs if name not in self._inputs]:
            raise NetError(f'input "{missing[0]}" has no value; call setInput before forward')
        places = [self._find(name) for name in outBlobNames]
        tops = self._passes.run(self._inputs, [(i, top) for i, own in places for top in own])
        images = len(next(iter(self._inputs.values()), [0]))
        self._nanoseconds = time.perf_counter_ns() - began
        return tuple(
            tuple(_result(net.steps[i], tops[i, top], images) for top in own) for i, own in places
        )

    def _find(self, name: str) -> tuple[int, tuple[int, ...]]:
        """A step's index, and which of its tops the name means."""
        for index, step in reversed(self._layers):
            if step.top and name in ("", step.name):
                return index, tuple(range(len(step.top)))
        for index, step in reversed(list(enumerate(self._net.steps))):
            if name in (tops := [blob.name for blob in step.top]):
                return index, (tops.index(name),)
        raise NetError(f'the net has no layer "{name}"{suggest(name, self.getLayerNames())}')

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(step.name for _, step in self._layers)

    def getLayerId(self, layer: str) -> int:
        """A layer's place in `getLayerNames`, counted from 1, or -1."""
        names = self.getLayerNames()
        return names.index(layer) + 1 if layer in names else -1

    def getUnconnectedOutLayers(self) -> np.ndarray:
        """The ids of the layers whose results no other layer reads."""
        read, ids = set[str](), []
        own = {index: number for number, (index, _) in enumerate(self._layers, 1)}
        for index, step in reversed(list(enumerate(self._net.steps))):
            if index in own and step.top and read.isdisjoint(blob.name for blob in step.top):
                ids.append(own[index])
            read.update(blob.name for blob in step.bottom)
        return np.array(ids[::-1], np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        names = self.getLayerNames()
        return tuple(names[number - 1] for number in self.getUnconnectedOutLayers())

    def getPerfProfile(self) -> tuple[int, np.ndarray]:
        """The last pass's time in nanoseconds, OpenCV's tick on Linux and macOS. Layers are not
        timed, so their array is empty; `minicaffe time` does that."""
        return self._nanoseconds, np.zeros(0)

    def empty(self) -> bool:
        return not self._layers

    def setPreferableBackend(self, backendId: int) -> None:
        """Accepted and ignored. `minicaffe.set_mode_gpu()` chooses the GPU."""

    def setPreferableTarget(self, targetId: int) -> None:
        """Accepted and ignored, like `setPreferableBackend`."""


def readNetFromCaffe(
    prototxt: files.PathLike | Buffer | None = None,
    caffeModel: files.PathLike | Buffer | None = None,
    *,
    bufferProto: Buffer | None = None,
    bufferModel: Buffer | None = None,
) -> OpenCVNet:
    """Load a deploy prototxt and its weights, each from a path or from a buffer of bytes."""
    prototxt = bufferProto if prototxt is None else prototxt
    weights = bufferModel if caffeModel is None else caffeModel
    if prototxt is None:
        raise NetError("readNetFromCaffe needs a prototxt")
    if not isinstance(prototxt, str | os.PathLike):
        prototxt = decode_text(bytes(prototxt)) + "\n"
    definition = read_definition(prototxt, dialect="opencv")
    _use_opencv_defaults(definition)
    net = Net(definition, TEST, context=Context(source=source_path(prototxt), serving=True))
    if isinstance(weights, str | os.PathLike):
        if weights:
            net.copy_from(weights)
    elif weights is not None and len(weights):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "buffer")
            path.write_bytes(bytes(weights))
            net.copy_from(path)
    return OpenCVNet(net)
