"""Writing a net in Python.

n = NetSpec()
n.data = layers.Input(shape=dict(dim=[1, 3, 32, 32]))
n.pool = layers.Pooling(n.data, kernel_size=2, pool=params.Pooling.MAX)
text = str(n.to_proto())
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast  # noqa: TID251  (see Layers and Parameters)

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from minicaffe.errors import NetError, suggest
from minicaffe.schema import pb
from minicaffe.schema.compiled import descriptor_of, is_repeated


class UnknownNameError(NetError, AttributeError, KeyError):
    """There is no such top or field. pycaffe raises either of the last two."""

    __str__ = Exception.__str__


def param_name_dict() -> dict[str, str]:
    """The stem of each layer type's own block: {"InnerProduct": "inner_product", ...}."""
    return {
        field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param")
        for field in pb.LayerParameter.DESCRIPTOR.fields
        if field.message_type and field.name.endswith("_param")
    }


_STEMS = {**param_name_dict(), "Deconvolution": "convolution", "Im2col": "convolution"}


def assign_proto(proto: Message, name: str, val: object) -> None:
    """Set a field from a Python value. Dicts fill messages, and lists extend repeated fields."""
    fields = descriptor_of(proto).fields_by_name
    if name not in fields:
        raise UnknownNameError(
            f'{proto.DESCRIPTOR.name} has no field "{name}"{suggest(name, fields)}'
        )
    field = fields[name]
    val = val.tolist() if isinstance(val, np.ndarray | np.generic) else val
    repeated = is_repeated(field)
    for item in val if repeated and isinstance(val, list | tuple | range) else [val]:
        if field.message_type is not None:
            _fill(getattr(proto, name).add() if repeated else getattr(proto, name), item)
        elif repeated:
            getattr(proto, name).append(_scalar(field, item))
        else:
            setattr(proto, name, _scalar(field, item))


def _fill(message: Message, value: object) -> None:
    if not isinstance(value, Mapping):
        message.MergeFrom(cast(Message, value))  # It raises TypeError for anything else.
        return
    for name, item in value.items():
        assign_proto(message, name, item)


def _scalar(field: FieldDescriptor, value: object) -> object:
    value = value.item() if isinstance(value, np.generic) else value
    if field.enum_type is not None and isinstance(value, str):
        choices = field.enum_type.values_by_name
        if value not in choices:
            raise ValueError(f"expected one of {list(choices)}")
        return choices[value].number
    if field.type in (field.TYPE_BOOL, field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return value
    # `channels / 4` was an integer in Python 2.
    return int(value) if isinstance(value, float | bool) and value % 1 == 0 else value


class Top:
    """Output number `n` of the layer `fn`."""

    def __init__(self, fn: "Function", n: int) -> None:
        self.fn = fn
        self.n = n

    def to_proto(self) -> pb.NetParameter:
        """The net that computes this blob."""
        return to_proto(self)


class Function:
    """A layer: its type, the Tops that it reads, and its settings as keywords."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: Mapping[str, object]) -> None:
        self.type_name = type_name
        self.inputs = tuple(inputs)
        for index, given in enumerate(self.inputs):
            if not isinstance(given, Top):
                raise TypeError(f"{type_name} input {index} is not a Top (type is {type(given)})")
        self.params = dict(params)
        self.ntop = cast(int, self.params.pop("ntop", 1))
        self.in_place = bool(self.params.pop("in_place", False))
        self.tops = tuple(Top(self, n) for n in range(self.ntop))

    def apply_settings(self, layer: pb.LayerParameter) -> None:
        """Put each keyword in the type's own block if it has that field, else in the layer."""
        stem = _STEMS.get(self.type_name)
        block = getattr(layer, f"{stem}_param") if stem else layer
        own, general = block.DESCRIPTOR.fields_by_name, layer.DESCRIPTOR.fields_by_name
        for name, value in self.params.items():
            in_block = name not in general or (name in own and not name.endswith("param"))
            try:
                assign_proto(block if in_block else layer, name, value)
            except (UnknownNameError, TypeError, ValueError) as error:
                kind = type(error)
                raise kind(f"{self.type_name}({name}={value!r}): {error}") from None


def _in_order(roots: Iterable[Top | Function]) -> Iterator[Function]:
    """Each layer once, after those that it reads. A loop, since nets outgrow Python's stack."""
    done: set[Function] = set()
    pending = [root.fn if isinstance(root, Top) else root for root in roots][::-1]
    while pending:
        function = pending[-1]
        needed = [top.fn for top in function.inputs if top.fn not in done]
        if needed:
            pending.append(needed[0])
        elif pending.pop() not in done:
            done.add(function)
            yield function


def _build(roots: Iterable[Top | Function], given: Mapping[Top | Function, str]) -> pb.NetParameter:
    net = pb.NetParameter()
    names, counts = dict(given), Counter[str]()
    blobs: dict[Function, list[str]] = {}

    def name(thing: Top | Function, kind: str) -> str:
        if thing not in names:
            counts[kind] += 1
            names[thing] = f"{kind}{counts[kind]}"
        return names[thing]

    for function in _in_order(roots):
        kind = function.type_name
        bottoms = [blobs[top.fn][top.n] for top in function.inputs]
        tops = bottoms if function.in_place else [name(top, kind) for top in function.tops]
        namesake = function.tops[0] if function.tops and function not in names else function
        layer = net.layer.add(name=name(namesake, kind), type=kind, bottom=bottoms, top=tops)
        function.apply_settings(layer)
        blobs[function] = tops
    return net


def to_proto(*tops: Top) -> pb.NetParameter:
    """The NetParameter that computes these blobs, with layers named by type and number."""
    return _build(tops, {})


class NetSpec:
    """Named blobs. Assign what `layers` returns to attributes, or to items."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getattr__(self, name: str) -> Top:
        tops = vars(self).get("tops", {})
        if name not in tops:
            raise UnknownNameError(f'the NetSpec has no top "{name}"{suggest(str(name), tops)}')
        return tops[name]

    def __setattr__(self, name: str, value: Top | Function) -> None:
        self.tops[name] = value

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    __getitem__ = __getattr__
    __setitem__ = __setattr__

    def to_proto(self) -> pb.NetParameter:
        """The NetParameter that computes every assigned blob."""
        for name, top in self.tops.items():
            if not isinstance(top, Top | Function):
                raise TypeError(
                    f'"{name}" is a {type(top).__name__}, not a Top; '
                    "give each top of a layer its own name: n.a, n.b = L.Slice(..., ntop=2)"
                )
        return _build(self.tops.values(), {top: name for name, top in self.tops.items()})


class Layers:
    """`layers.Type(*bottoms, **settings)` makes a layer and returns its top.

    With `ntop=0` it returns the layer, and with more than 1 a tuple. `in_place=True` names the
    tops after the bottoms.
    """

    # The result's type follows from `ntop`, and a union would fail every script's unpacking.
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def make(*bottoms: Top, **settings: object) -> Top | tuple[Top, ...] | Function:
            function = Function(name, bottoms, settings)
            return function.tops[0] if function.ntop == 1 else function.tops or function

        return make


class Parameters:
    """Enum values by layer type: `params.Pooling.MAX`."""

    # Which message class this is, and so which values it has, follows from the name.
    def __getattr__(self, name: str) -> Any:
        return getattr(pb, f"{name}Parameter")


layers = Layers()
params = Parameters()
