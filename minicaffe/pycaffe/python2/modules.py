"""Python 2's `import`: neighbours in a package first, and the library under its old names.

Translated code gets a view of a module that has changed, so other code sees the module as it is.
"""

import __future__

import builtins
import collections.abc
import functools
import io
import itertools
import math
import os
import pickle
import string
import sys
import time
from contextvars import ContextVar
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from minicaffe.pycaffe.python2 import text
from minicaffe.pycaffe.python2.operators import Function, Value, divide, is_whole, truncated

IMPORTING = ContextVar("IMPORTING", default=False)
"""Whether translated code is importing something."""

_NOT_STARRED = ("abs", "bool", "long", "max", "min", "pow", "round")

RENAMED = {
    "__builtin__": "builtins",
    "BaseHTTPServer": "http.server",
    "commands": "subprocess",
    "ConfigParser": "configparser",
    "copy_reg": "copyreg",
    "cPickle": "pickle",
    "cStringIO": "io",
    "httplib": "http.client",
    "Queue": "queue",
    "SimpleHTTPServer": "http.server",
    "SocketServer": "socketserver",
    "StringIO": "io",
    "thread": "_thread",
    "Tkinter": "tkinter",
    "urllib2": "urllib",
    "urlparse": "urllib.parse",
    "UserDict": "collections",
}


def _binary(file: Value) -> Value:
    return getattr(file, "buffer", file)


def _load_pickle(file: Value) -> Value:
    """Latin-1 keeps each byte of Python 2's strings, which NumPy's arrays need."""
    if isinstance(file, text.StringIO):
        return _loads(file.read())
    return pickle.load(_binary(file), encoding="latin1")


def _loads(data: str | bytes) -> Value:
    return pickle.loads(text.as_bytes(data), encoding="latin1")


def _dump_pickle(value: Value, file: Value, protocol: int | None = None) -> None:
    pickle.dump(value, _binary(file), protocol)


def _csv_reader(name: str) -> Function:
    def read(lines: Value, *arguments: Value, **options: Value) -> Value:
        decoded = (line.decode() if isinstance(line, bytes) else line for line in lines)
        return getattr(import_module("csv"), name)(decoded, *arguments, **options)

    return read


def _temporary(name: str) -> Function:
    def create(*arguments: Value, **options: Value) -> Value:
        file = getattr(import_module("tempfile"), name)(*arguments, **options)
        if not isinstance(getattr(file, "file", file), io.TextIOBase):
            write = file.write
            file.write = lambda data: write(text.as_bytes(data))
        return file

    return create


def _fdopen(descriptor: int, mode: str = "r", buffering: int = -1) -> Value:
    return (os.fdopen if "r" in mode else text.old_open)(descriptor, mode, buffering)


def _as_float(function: Function) -> Function:
    return lambda x: float(function(x) if math.isfinite(x) else x)


def _sized(function: Function, *positions: int) -> Function:
    """Let a function take floats for sizes, at these positions or by name."""

    @functools.wraps(function)
    def call(*arguments: Value, **options: Value) -> Value:
        given = [truncated(x) if i in positions else x for i, x in enumerate(arguments)]
        sizes = {key: truncated(options[key]) for key in options.keys() & {"shape", "size", "num"}}
        return function(*given, **options | sizes)

    return call


def _divide_arrays(a: Value, b: Value, *arguments: Value, **options: Value) -> Value:
    function = np.floor_divide if is_whole(a) and is_whole(b) else np.divide
    return function(a, b, *arguments, **options)


def _load_arrays(file: Value, *arguments: Value, **options: Value) -> Value:
    return np.load(file, *arguments, **{"encoding": "latin1", **options})


def _whole_bounds(name: str) -> Function:
    def call(*bounds: Value) -> Value:
        whole = [int(x) if x == int(x) else x for x in bounds]
        return getattr(import_module("random"), name)(*whole)

    return call


def _sample(population: Value, k: int) -> Value:
    return import_module("random").sample(list(population), k)


@functools.cache
def _changes(name: str) -> dict[str, Value]:
    """The names of a module that Python 2 had, or had with another meaning."""
    match name:
        case "StringIO" | "cStringIO":
            return {"StringIO": text.StringIO}
        case "pickle" | "cPickle":
            return {"load": _load_pickle, "loads": _loads, "dump": _dump_pickle}
        case "collections":
            return {key: getattr(collections.abc, key) for key in collections.abc.__all__}
        case "ConfigParser":
            return {"SafeConfigParser": import_module("configparser").ConfigParser}
        case "csv":
            return {key: _csv_reader(key) for key in ("reader", "DictReader")}
        case "cv2":  # Points and sizes could be floats.
            points = {"circle": (1, 2), "line": (1, 2), "rectangle": (1, 2), "putText": (2,)}
            points |= {"resize": (1,), "warpAffine": (2,)}
            cv2 = import_module("cv2")
            return {key: _sized(getattr(cv2, key), *places) for key, places in points.items()}
        case "itertools":
            lazy = {"izip": zip, "imap": map, "ifilter": filter}
            return lazy | {
                "izip_longest": itertools.zip_longest,
                "ifilterfalse": itertools.filterfalse,
            }
        case "math":  # A whole number would turn a later `/` into floor division.
            return {"floor": _as_float(math.floor), "ceil": _as_float(math.ceil)}
        case "operator":
            return {"div": divide}
        case "os":
            return {"getcwdu": os.getcwd, "fdopen": _fdopen}
        case "random":
            ranges = {key: _whole_bounds(key) for key in ("randint", "randrange")}
            return ranges | {"sample": _sample}
        case "string":
            methods = "count find lower lstrip maketrans replace rstrip split strip upper zfill"
            return {key: getattr(str, key) for key in methods.split()} | {
                "atof": float,
                "atoi": int,
                "join": lambda words, sep=" ": sep.join(words),
                "letters": string.ascii_letters,
                "lowercase": string.ascii_lowercase,
                "uppercase": string.ascii_uppercase,
            }
        case "sys":
            return {"maxint": sys.maxsize, "setdefaultencoding": lambda encoding: None}
        case "tempfile":
            return {key: _temporary(key) for key in ("NamedTemporaryFile", "TemporaryFile")}
        case "time":
            return {"clock": time.process_time}
        case "urllib" | "urllib2":
            parts = [import_module(f"urllib.{part}") for part in ("error", "parse", "request")]
            return {key: getattr(part, key) for part in parts for key in part.__all__}
        case "numpy":
            where = {"zeros": 0, "ones": 0, "empty": 0, "full": 0, "eye": 0}
            where |= {"reshape": 1, "tile": 1, "repeat": 1, "linspace": 2}
            sized = {key: _sized(getattr(np, key), place) for key, place in where.items()}
            # `from numpy import *` did not hide the built-in `max` and its kin.
            starred = [key for key in np.__all__ if key not in _NOT_STARRED]
            return sized | {"divide": _divide_arrays, "load": _load_arrays, "__all__": starred}
        case "numpy.random":
            return {
                "choice": _sized(np.random.choice, 1),
                "randint": _sized(np.random.randint, 2),
                "rand": _sized(np.random.rand, *range(8)),
                "randn": _sized(np.random.randn, *range(8)),
            }
    return {}


@functools.cache
def _view(module: ModuleType, name: str) -> ModuleType:
    changes = _changes(name)
    if not changes:
        return module

    class View(ModuleType):
        def __getattribute__(self, key: str) -> Value:
            if key in changes:
                return changes[key]
            found = getattr(module, key)
            return _view(found, found.__name__) if isinstance(found, ModuleType) else found

        def __setattr__(self, key: str, value: Value) -> None:
            changes.pop(key, None)
            setattr(module, key, value)

    return View(name)


def _has_neighbour(name: str, scope: dict[str, Value]) -> bool:
    if scope.get("absolute_import") is __future__.absolute_import:
        return False
    folders = getattr(sys.modules.get(scope.get("__package__") or ""), "__path__", None)
    spec = folders and PathFinder.find_spec(name.partition(".")[0], list(folders))
    return bool(spec and spec.origin)  # A folder without __init__.py was no package.


def old_import(
    name: str,
    globals: dict[str, Value] | None = None,
    locals: Value = None,
    fromlist: Value = (),
    level: int = 0,
) -> ModuleType:
    """Python 2's `__import__`."""
    if fromlist == [] and level == 0:  # C code, which borrows the built-ins of its caller
        return builtins.__import__(name)
    if level <= 0:
        level = int(_has_neighbour(name, globals or {}))
    if not level and name in RENAMED and not find_spec(name):
        return _view(import_module(RENAMED[name]), name)
    token = IMPORTING.set(True)
    try:
        module = builtins.__import__(name, globals, locals, fromlist, level)
    finally:
        IMPORTING.reset(token)
    is_library = isinstance(module, ModuleType) and not is_translated(vars(module))
    return _view(module, module.__name__) if is_library else module


def is_translated(scope: dict[str, Value]) -> bool:
    names = scope.get("__builtins__")
    return isinstance(names, dict) and names.get("__import__") is old_import
