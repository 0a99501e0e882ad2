"""Layers written for `cv2.dnn_registerLayer`, which run here as Python layers."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol
from weakref import WeakValueDictionary

import numpy as np
from google.protobuf.message import Message

from minicaffe.errors import NetError, format_shape
from minicaffe.layers.base import Blobs, Layer, require
from minicaffe.schema import pb
from minicaffe.schema.compiled import is_repeated


class UsersLayer(Protocol):
    def getMemoryShapes(self, inputs: list[tuple[int, ...]], /) -> Sequence[Sequence[int]]: ...
    def forward(self, inputs: tuple[np.ndarray, ...], /) -> Sequence[np.ndarray]: ...


Maker = Callable[[dict[str, object], tuple[np.ndarray, ...]], UsersLayer]

_makers: dict[str, list[Maker]] = {}
_PAIR = re.compile(r"""#.*|(\w+)\s*:\s*(?:"([^"]*)"|'([^']*)'|([^\s,;{}\[\]#]+))""")


def dnn_registerLayer(type: str, maker: Maker) -> None:
    """Run the layers of a type with a class in OpenCV's form, in nets that have not run yet.

    The class takes `(params, blobs)`, and has `getMemoryShapes(inputs)` and `forward(inputs)`.
    """
    if not callable(maker):
        raise NetError(f'dnn_registerLayer takes a class for "{type}", and was given {maker!r}')
    _makers.setdefault(type, []).append(maker)


def dnn_unregisterLayer(type: str) -> None:
    """Undo the type's last registration, if it has one."""
    del _makers.get(type, [])[-1:]


def is_registered(type: str) -> bool:
    return bool(_makers.get(type))


def _fields(message: Message) -> Iterator[tuple[str, object]]:
    for field, found in message.ListFields():
        values = list(found) if is_repeated(field) else [found]
        if field.message_type:
            yield from _fields(values[0])
            continue
        if field.enum_type:
            values = [field.enum_type.values_by_number[value].name for value in values]
        yield field.name, tuple(values) if values[1:] else values[0]


def _params(spec: pb.LayerParameter) -> dict[str, object]:
    """The fields of all the layer's blocks together. Those that the schema lacks are text."""
    blocks = [block for field, block in spec.ListFields() if field.name.endswith("_param")]
    params = dict(pair for block in blocks for pair in _fields(block))
    for block in spec.own_block:
        params.update((key, "".join(texts)) for key, *texts in _PAIR.findall(block.text) if key)
    return params


class Instance:
    """A user's object for one layer. While it is kept, `spec` defines a layer that calls it."""

    def __init__(self, spec: pb.LayerParameter, blobs: tuple[np.ndarray, ...]) -> None:
        self.layer = _makers[spec.type][-1](_params(spec), blobs)
        self.spec = pb.LayerParameter(
            name=spec.name, type="Python", bottom=spec.bottom, top=spec.top
        )
        settings = self.spec.python_param
        settings.module, settings.layer = __name__, Registered.__name__
        settings.param_str = str(id(self))
        _instances[settings.param_str] = self


_instances = WeakValueDictionary[str, Instance]()


class Registered(Layer):
    in_place = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._instance = _instances[self.param_str]

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shapes = self._instance.layer.getMemoryShapes([blob.shape for blob in bottom])
        require(
            len(shapes) >= len(top) and all(np.ndim(shape) == 1 for shape in shapes),
            f"getMemoryShapes must return a list of {len(top)} shape(s), and returned {shapes}",
        )
        for blob, shape in zip(top, shapes, strict=False):
            blob.reshape(*shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        arrays = self._instance.layer.forward(tuple(blob.read().copy() for blob in bottom))
        found = [np.shape(array) for array in arrays][: len(top)]
        if found != (expected := [blob.shape for blob in top]):
            listed = [", ".join(map(format_shape, shapes)) for shapes in (expected, found)]
            raise NetError(
                "forward must return a list of arrays with the shapes from getMemoryShapes, "
                "{}; it returned {}".format(*listed)
            )
        for blob, array in zip(top, arrays, strict=False):
            blob.data = array
