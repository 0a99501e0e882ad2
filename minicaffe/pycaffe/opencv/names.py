"""The layers that OpenCV lists for a definition, and the value that a name means."""

from typing import NamedTuple

from minicaffe.errors import NetError, suggest
from minicaffe.schema import pb

_TYPES = {"ConvolutionDepthwise": "Convolution", "Resample": "Resize", "Axpy": "Eltwise"}


class Value(NamedTuple):
    """A blob as one layer of the prototxt leaves it."""

    layer: str
    blob: str


class Listed(NamedTuple):
    """`source` is the layer's name in the prototxt, under which its weights are stored."""

    name: str
    type: str
    source: str
    reads: list[Value]
    gives: list[Value]


class Listing:
    """A layer's id is its place in `layers`, where 0 stands for all the inputs together.

    A Convolution is listed once for each top, under that top's name. A Silence gives what it reads.
    """

    def __init__(self, definition: pb.NetParameter) -> None:
        self.layers = [Listed("_input", "", "_input", [], [])]
        self._latest: dict[str, Value] = {}
        taken = {
            spec.name for spec in definition.layer if spec.type not in ("Input", "Convolution")
        }
        for spec in definition.layer:
            reads = [self._latest[name] for name in spec.bottom if name in self._latest]
            gives = [Value(spec.name, name) for name in spec.top]
            self._latest.update(zip(spec.top, gives, strict=True))
            if spec.type == "Input":
                self.layers[0].gives.extend(gives)
            elif spec.type == "Convolution":
                for index, value in enumerate(gives):
                    taken.add(name := spec.name if value.blob in taken else value.blob)
                    own = reads[index : index + 1]
                    self.layers.append(Listed(name, spec.type, spec.name, own, [value]))
            else:
                kind, gives = _TYPES.get(spec.type, spec.type), gives or reads
                self.layers.append(Listed(spec.name, kind, spec.name, reads, gives))
        self.names = tuple(layer.name for layer in self.layers[1:])
        self.read = {value for layer in self.layers for value in layer.reads}
        numbered = list(enumerate(self.layers))[::-1]
        self._ids = {layer.source: number for number, layer in numbered[:-1]}
        self._ids.update((layer.name, number) for number, layer in numbered)

    def id_of(self, name: str) -> int:
        """The prototxt's name for a Convolution works too. -1 is for no layer."""
        return self._ids.get(name, -1)

    def number(self, layer: int | str) -> int:
        """The id of a layer that must exist."""
        if isinstance(layer, str):
            if layer not in self._ids:
                raise NetError(f'the net has no layer "{layer}"{suggest(layer, self.names)}')
            return self._ids[layer]
        if not 0 <= layer < len(self.layers):
            raise NetError(
                f"the net has no layer with id {layer}; ids go from 0 to {len(self.names)}, and "
                "getLayerId gives -1 for a name that is not in getLayerNames()"
            )
        return int(layer)

    def values(self, name: str) -> list[Value]:
        """What a layer gives, by default the last one; failing that, a blob's last value."""
        if name in self._latest and name not in self._ids:
            return [self._latest[name]]
        return self.layers[self.number(name) if name else -1].gives

    def unconnected(self) -> list[int]:
        """The ids of the layers whose results no other layer reads."""
        return [
            number
            for number, layer in enumerate(self.layers)
            if number and (layer.gives == layer.reads or self.read.isdisjoint(layer.gives))
        ]
