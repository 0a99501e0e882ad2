"""The Net behind OpenCV's interface, which is built when it is first needed.

Until then a program may still register layers, set blobs and choose the inputs' shapes.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.errors import LimitError, NetError, WeightsError, format_shape
from minicaffe.frozen.stand_in import FrozenPasses, Top
from minicaffe.layers.base import Context
from minicaffe.net import TEST, Net, weights
from minicaffe.ops import Shape
from minicaffe.pycaffe.opencv import custom
from minicaffe.pycaffe.opencv.definition import (
    declared_shapes,
    keep,
    separate_tops,
    set_shapes,
    use_opencv_defaults,
)
from minicaffe.pycaffe.opencv.names import Value
from minicaffe.schema import StoredBlob, StoredLayer, pb

_CONVOLUTIONS = ("Convolution", "ConvolutionDepthwise", "Deconvolution")
_ADVICE = "Give the caffemodel that belongs to this net, or set getLayer(name).blobs."


def as_mat(array: np.ndarray) -> np.ndarray:
    """An OpenCV matrix has at least two axes."""
    return array.reshape(array.shape + (1,) * (2 - array.ndim))


def _by_layer(stored: list[StoredLayer], names: set[str]) -> dict[str, StoredLayer]:
    """Stored layers with one name go in turn to the net's, which `read_prototxt` has numbered."""
    found: dict[str, StoredLayer] = {}
    for layer in stored:
        name, repeats = layer.name, 0
        while name in found:
            name = f"{layer.name}_{(repeats := repeats + 1)}"
        if layer.blobs and (name in names or not repeats):
            found[name] = layer._replace(name=name)
    return found


class Backing:
    """A definition and its weights, by the prototxt's names.

    Attributes:
        declared: each input's shape in the file, or an empty one.
        passes: what runs the net, once that is built.
    """

    def __init__(
        self,
        definition: pb.NetParameter,
        source: Path | None,
        stored: list[StoredLayer],
        where: str,
    ) -> None:
        self.definition, self._source, self._where = definition, source, where
        self.declared = dict(declared_shapes(definition))
        self.passes: FrozenPasses | None = None
        self._stored = _by_layer(stored, {spec.name for spec in definition.layer})
        self._inner_products = {s.name for s in definition.layer if s.type == "InnerProduct"}
        self._edited: set[str] = set()
        self._custom: dict[str, custom.Instance] = {}
        self._places: dict[Value, Top] = {}

    def blobs(self, name: str) -> tuple[np.ndarray, ...]:
        """Copies of a layer's blobs."""
        arrays = [blob.data for blob in self._stored[name].blobs] if name in self._stored else []
        if self.passes and self.passes.is_shared and name in self.passes.net.params:
            arrays = [blob.read() for blob in self.passes.net.params[name]]
        if name in self._inner_products and name not in self._edited:  # These are all rows.
            arrays = [array.reshape(-1, array.shape[-1]) for array in arrays]
        return tuple(as_mat(np.array(array)) for array in arrays)

    def set_blobs(self, name: str, arrays: Sequence[ArrayLike]) -> None:
        """A net that is built takes them if they fit, and is otherwise built anew."""
        layer = StoredLayer(name, [StoredBlob(np.array(each, np.float32)) for each in arrays])
        if self.passes:
            net = self.passes.net
            if len(arrays) == len(net.params.get(name, ())) > 0 or self.passes.is_shared:
                weights.assign(net, [_fitted(layer, net)], "the blobs that were set")
                self.passes.drop_copy()
            else:
                self.passes = None
        self._stored[name] = layer
        self._edited.add(name)
        self._custom.pop(name, None)

    def run(self, inputs: dict[str, np.ndarray], values: list[Value]) -> list[np.ndarray]:
        passes = self.passes or self.build({name: array.shape for name, array in inputs.items()})
        weights.require_trained(passes.net, _ADVICE)
        tops = [self._places[value] for value in values]
        found = passes.run(inputs, tops)
        return [found[top] for top in tops]

    def build(self, given: Mapping[str, Shape]) -> FrozenPasses:
        """At the declared shapes, unless those turn out to be placeholders."""
        net, shapes = None, {**self.declared, **given}
        has_custom = any(custom.is_registered(spec.type) for spec in self.definition.layer)
        if shapes != self.declared and all(self.declared.values()) and not has_custom:
            with suppress(NetError, WeightsError, LimitError):
                net = self._loaded(self.declared)
        is_declared = net is not None or shapes == self.declared
        if net is None:
            net = self._loaded(shapes)
        self.passes, self._places = FrozenPasses(net, is_declared), self.places(net)
        return self.passes

    def shaped(self, shapes: Mapping[str, Shape]) -> Net:
        """A new net without its weights."""
        if unknown := [name for name, shape in shapes.items() if not shape and self.is_read(name)]:
            raise NetError(f'input "{unknown[0]}" has no shape yet; call setInput first')
        definition = pb.NetParameter()
        definition.CopyFrom(self.definition)
        specs = [self._to_build(spec) for spec in definition.layer if spec.type != "Silence"]
        keep(definition, specs)  # Without a Silence, the net can be frozen.
        separate_tops(definition)
        set_shapes(definition, shapes)
        use_opencv_defaults(definition)
        return Net(definition, TEST, context=Context(source=self._source, serving=True))

    def places(self, net: Net) -> dict[Value, Top]:
        """Where each value is made. The net may have other names for the blobs."""
        steps = {(step.name, step.type == "Input"): i for i, step in enumerate(net.steps)}
        return {
            Value(spec.name, name): (steps[key], j)
            for spec in self.definition.layer
            if (key := (spec.name, spec.type == "Input")) in steps
            for j, name in enumerate(spec.top)
        }

    def is_read(self, blob: str) -> bool:
        return any(blob in spec.bottom for spec in self.definition.layer)

    def is_custom(self, name: str) -> bool:
        return name in self._custom

    def _to_build(self, spec: pb.LayerParameter) -> pb.LayerParameter:
        if spec.name not in self._custom and custom.is_registered(spec.type):
            self._custom[spec.name] = custom.Instance(spec, self.blobs(spec.name))
        if spec.name in self._custom and spec.type != "Input":
            return self._custom[spec.name].spec
        stored = self._stored.get(spec.name)
        if spec.type in _CONVOLUTIONS and stored and stored.blobs and stored.slots is None:
            spec.convolution_param.bias_term = len(stored.blobs) > 1  # OpenCV goes by the blobs.
            del spec.param[len(stored.blobs) :]
        return spec

    def _loaded(self, shapes: Mapping[str, Shape]) -> Net:
        net = self.shaped(shapes)
        layers = [
            _fitted(layer, net) if name in self._edited else layer
            for name, layer in self._stored.items()
            if name not in self._custom
        ]
        if layers:
            where = " and ".join(filter(None, [self._where, "the blobs set" * bool(self._edited)]))
            weights.assign(net, layers, where)
        return net


def _fitted(layer: StoredLayer, net: Net) -> StoredLayer:
    """Give arrays their blobs' shapes, from which they may differ by axes of size 1."""
    blobs = list(layer.blobs)
    for slot, (own, new) in enumerate(zip(net.params.get(layer.name, ()), blobs, strict=False)):
        if new.data.squeeze().shape != tuple(size for size in own.shape if size != 1):
            raise WeightsError(
                f'Blob {slot} of layer "{layer.name}" has shape {format_shape(own.shape)}, and '
                f"was set to an array of {format_shape(new.data.shape)}. Give one that fits."
            )
        blobs[slot] = StoredBlob(new.data.reshape(own.shape))
    return layer._replace(blobs=blobs)
