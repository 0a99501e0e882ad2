"""Layer types by name."""

import logging
from collections.abc import Callable, Iterable
from functools import cache
from itertools import product
from typing import TypeVar, cast

from minicaffe.errors import suggest
from minicaffe.layers.base import Context, Layer, Role
from minicaffe.schema import LayerTypes, pb

logger = logging.getLogger(__name__)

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


@cache
def _load_installed() -> None:
    """Import the modules that installed packages list under the entry point "minicaffe.plugins".

    The search is slow, so it waits for a name that is not known. That must not change what a known
    name means, so these modules can only add names.
    """
    from importlib.metadata import entry_points

    known = dict(_factories)
    for entry in entry_points(group="minicaffe.plugins"):
        try:
            entry.load()
        except Exception as error:  # One broken package must not stop the others' layers.
            logger.warning('The installed plugin "%s" failed to load: %r', entry.value, error)
    for name, factory in known.items():
        if _factories[name] is not factory:
            logger.warning('An installed plugin may not replace "%s"; use --plugin for that.', name)
    _factories.update(known)


def _factory(name: str) -> Factory | None:
    if name not in _factories:
        _load_installed()
    return _factories.get(name)


def layer_type_list() -> list[str]:
    """Every type name that a prototxt may use."""
    _load_installed()
    return sorted(_factories)


def type_problem(name: str) -> str | None:
    """Why a type cannot be used, or None if it can."""
    return None if _factory(name) else f'unknown layer type "{name}"{suggest(name, _factories)}'


def _is_foreign(name: str) -> bool:
    return bool(name) and not getattr(_factory(name), "__module__", "").startswith("minicaffe.")


LAYER_TYPES = LayerTypes(type_problem, _is_foreign)


def create_layer(layer_param: pb.LayerParameter, context: Context) -> Layer:
    name = layer_param.type
    variant = None if _is_foreign(name) else _variants.get((name, layer_param.dialect))
    return (variant or _factories[name])(layer_param, context)


def role_of(name: str) -> Role:
    """A type's role. That of a Python layer, or of a type that we lack, is COMPUTE."""
    factory = _factory(name)
    is_class = isinstance(factory, type) and issubclass(factory, Layer)
    return cast(type[Layer], factory).role if is_class else Role.COMPUTE
