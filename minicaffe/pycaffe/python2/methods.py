"""Methods that Python 2's objects had, or that did something else.

Each is chosen by the object that it is asked of, so a user's own `keys` or `next` is left alone.
"""

import codecs
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from functools import cmp_to_key, partial

import numpy as np

from minicaffe.pycaffe.python2.operators import Function, Value, truncated
from minicaffe.pycaffe.python2.text import as_bytes

_BYTE_CODECS = ("hex", "base64", "zlib")


def sort_key(cmp: Function | None, key: Function | None) -> Function | None:
    """One key for a comparison function and a key."""
    if cmp is None:
        return key
    return cmp_to_key(cmp if key is None else lambda a, b: cmp(key(a), key(b)))


def _sort(
    items: Value, cmp: Function | None = None, key: Function | None = None, reverse: bool = False
) -> None:
    items.sort(key=sort_key(cmp, key), reverse=reverse)


def _decode(text: str, encoding: str = "ascii", errors: str = "strict") -> str | bytes:
    return codecs.decode(text.encode(), encoding) if encoding in _BYTE_CODECS else text


def _listing(method: Function) -> Function:
    def call(*arguments: Value, **options: Value) -> Value:
        found = method(*arguments, **options)
        return list(found) if isinstance(found, KeysView | ValuesView | ItemsView) else found

    return call


def _taking_text(method: Function) -> Function:
    return lambda *arguments, **options: method(*map(as_bytes, arguments), **options)


# What stands for each attribute, given the object that lacks it.
_REMOVED: dict[str, Function] = {
    "has_key": lambda owner: owner.__contains__,
    "iterkeys": lambda owner: partial(iter, owner.keys()),
    "itervalues": lambda owner: partial(iter, owner.values()),
    "iteritems": lambda owner: partial(iter, owner.items()),
    "viewkeys": lambda owner: owner.keys,
    "viewvalues": lambda owner: owner.values,
    "viewitems": lambda owner: owner.items,
    "next": lambda owner: owner.__next__,
    "xreadlines": lambda owner: owner.__iter__,
    "tostring": lambda owner: owner.tobytes,
    "func_name": lambda owner: owner.__name__,
    "message": lambda owner: owner.args[0] if len(owner.args) == 1 else "",
    "getchildren": lambda owner: partial(list, owner),
    "getiterator": lambda owner: owner.iter,
}
_LISTS = ("keys", "values", "items")
_LMDB = ("put", "get", "delete", "set_key", "set_range")

NAMES = frozenset({*_REMOVED, *_LISTS, *_LMDB, "sort", "decode", "reshape"})


def attribute(owner: Value, name: str) -> Value:
    """`owner.name`, for one of NAMES."""
    if name in _REMOVED and not hasattr(owner, name):
        try:
            return _REMOVED[name](owner)
        except AttributeError:
            pass
    if name == "sort" and type(owner) is list:
        return partial(_sort, owner)
    if name == "decode" and isinstance(owner, str):
        return partial(_decode, owner)
    if name == "reshape" and isinstance(owner, np.ndarray):
        return lambda *shape, **options: owner.reshape(*truncated(shape), **options)
    found = getattr(owner, name)
    if name in _LISTS and isinstance(owner, Mapping) and callable(found):
        return _listing(found)
    if name in _LMDB and type(owner).__name__ in ("Transaction", "Cursor"):
        return _taking_text(found)
    return found
