"""The dicts of a net, which also take what Python 2 scripts write."""

from collections import OrderedDict
from collections.abc import ItemsView, Iterable, KeysView, ValuesView
from typing import TypeVar

T = TypeVar("T")


class _Indexed(Iterable[object]):
    def __getitem__(self, index: int | slice) -> object:
        return list(self)[index]

    def index(self, item: object) -> int:
        return list(self).index(item)

    def __repr__(self) -> str:
        return repr(list(self))


class _Keys(KeysView[str], _Indexed):
    __repr__ = _Indexed.__repr__


class _Values(ValuesView[T], _Indexed):
    __repr__ = _Indexed.__repr__


class _Items(ItemsView[str, T], _Indexed):
    __repr__ = _Indexed.__repr__


class ByName(OrderedDict[str, T]):
    """It takes `keys()[0]`, `iteritems()` and `has_key()`."""

    def keys(self) -> _Keys:  # type: ignore[override]
        return _Keys(self)

    def values(self) -> _Values[T]:  # type: ignore[override]
        return _Values(self)

    def items(self) -> _Items[T]:  # type: ignore[override]
        return _Items(self)

    iterkeys, itervalues, iteritems = OrderedDict.keys, OrderedDict.values, OrderedDict.items
    has_key = OrderedDict.__contains__

    def __repr__(self) -> str:
        return repr(dict(self))
