"""Layer types by name."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import TypeVar, cast

from minicaffe.errors import suggest
from minicaffe.layers.base import Context, Layer, Role
from minicaffe.schema import pb

Factory = Callable[[pb.LayerParameter, Context], Layer]
F = TypeVar("F", bound=Factory)

_factories: dict[str, Factory] = {}
_variants: dict[tuple[str, str], Factory] = {}


def register_layer(*names: str, dialects: Iterable[str] = ()) -> Callable[[F], F]:
    """Make a Layer subclass available to prototxts under one or more type names.

    A function `(layer_param, context) -> Layer` that chooses the class works too. With `dialects`,
    it serves only those readings of a name that forks share.
    """

    def register(factory: F) -> F:
        if dialects:
            _variants.update(dict.fromkeys(product(names, dialects), factory))
        else:
            _factories.update(dict.fromkeys(names, factory))
        return factory

    return register


def layer_type_list() -> list[str]:
    """Every type name that a prototxt may use."""
    return sorted(_factories)


def type_problem(name: str) -> str | None:
    """Why a type cannot be used, or None if it can."""
    if name in _factories:
        return None
    return f'unknown layer type "{name}"{suggest(name, _factories)}'


def create_layer(layer_param: pb.LayerParameter, context: Context) -> Layer:
    name = layer_param.type
    return _variants.get((name, layer_param.dialect), _factories[name])(layer_param, context)


def role_of(name: str) -> Role:
    """A type's role. That of a Python layer, or of a type that we lack, is COMPUTE."""
    factory = _factories.get(name)
    is_class = isinstance(factory, type) and issubclass(factory, Layer)
    return cast(type[Layer], factory).role if is_class else Role.COMPUTE
