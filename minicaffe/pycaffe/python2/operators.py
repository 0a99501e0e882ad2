"""Division, indexing and the special methods of classes, as Python 2 and its NumPy had them."""

import operator
from collections.abc import Callable
from typing import Any  # noqa: TID251

import numpy as np

Value = Any
"""Whatever the user's program passes."""

Function = Callable[..., Value]

_FLOATS = (float, np.floating)
_RENAMED = {
    "next": "__next__",
    "__nonzero__": "__bool__",
    "__div__": "__truediv__",
    "__rdiv__": "__rtruediv__",
    "__idiv__": "__itruediv__",
}


def is_whole(value: Value) -> bool:
    if isinstance(value, int):
        return True
    is_array = isinstance(value, np.ndarray | np.generic | list | tuple)
    return is_array and np.asarray(value).dtype.kind in "biu"


def divide(a: Value, b: Value) -> Value:
    return a // b if is_whole(a) and is_whole(b) else a / b


def divide_in_place(a: Value, b: Value) -> Value:
    return (operator.ifloordiv if is_whole(a) and is_whole(b) else operator.itruediv)(a, b)


class _Dividend:
    def __init__(self, value: Value) -> None:
        self._value = value

    def __itruediv__(self, divisor: Value) -> Value:
        return divide_in_place(self._value, divisor)


def dividing(owner: Value) -> "_Dividing":
    """`dividing(a)[i] /= b` is Python 2's `a[i] /= b`, and evaluates each part once."""
    proxy = _Dividing()
    object.__setattr__(proxy, "owner", owner)
    return proxy


class _Dividing:
    def __getattribute__(self, name: str) -> _Dividend:
        return _Dividend(getattr(_owner(self), name))

    def __setattr__(self, name: str, value: Value) -> None:
        setattr(_owner(self), name, value)

    def __getitem__(self, index: Value) -> _Dividend:
        return _Dividend(_owner(self)[index])

    def __setitem__(self, index: Value, value: Value) -> None:
        _owner(self)[index] = value


def _owner(proxy: _Dividing) -> Value:
    return object.__getattribute__(proxy, "owner")


def truncated(index: Value) -> Value:
    """An index or a shape with its floats cut to whole numbers, as NumPy did before 1.12."""
    if isinstance(index, _FLOATS):
        return int(index)
    if isinstance(index, slice):
        return slice(*map(truncated, (index.start, index.stop, index.step)))
    if isinstance(index, tuple):
        return tuple(map(truncated, index))
    if isinstance(index, list):
        return list(map(truncated, index))
    return index


def _old_index(index: Value) -> Value:
    """A list that holds slices also stood for a tuple."""
    index = truncated(index)
    has_slices = isinstance(index, list) and any(isinstance(part, slice) for part in index)
    return tuple(index) if has_slices else index


class _Indexed:
    """An array that takes the old forms of an index once NumPy has refused it."""

    __slots__ = ("_array",)

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __getitem__(self, index: Value) -> Value:
        try:
            return self._array[index]
        except (IndexError, TypeError):
            pass
        return self._array[_old_index(index)]

    def __setitem__(self, index: Value, value: Value) -> None:
        try:
            self._array[index] = value
            return
        except (IndexError, TypeError):
            pass
        self._array[_old_index(index)] = value


def indexed(owner: Value) -> Value:
    return _Indexed(owner) if isinstance(owner, np.ndarray) else owner


def old_class(cls: Value) -> Value:
    """Give a class's special methods their new names too."""
    own = vars(cls)
    added = {new: own[old] for old, new in _RENAMED.items() if callable(own.get(old))}
    if "__cmp__" in own:
        for name in ("__lt__", "__le__", "__eq__", "__ne__", "__gt__", "__ge__"):
            added[name] = _comparison(getattr(operator, name))
    for name in added.keys() - own.keys():
        setattr(cls, name, added[name])
    if "__eq__" in own and own.get("__hash__", ...) is None:  # __eq__ did not stop hashing.
        cls.__hash__ = cls.__mro__[1].__hash__
    return cls


def _comparison(test: Function) -> Function:
    return lambda a, b: test(a.__cmp__(b), 0)
