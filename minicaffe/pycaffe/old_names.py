"""Giving libraries back what they have dropped since Caffe's day, as each is imported."""

import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

Reader = Callable[..., np.ndarray]

_NUMPY_RENAMED = {
    "inf": "Inf Infinity infty PINF",
    "nan": "NaN NAN",
    "float64": "float_",
    "complex128": "complex_",
    "bool_": "bool8",
    "bytes_": "string_",
    "str_": "unicode_ unicode",
    "intp": "int0",
    "all": "alltrue",
    "any": "sometrue",
    "prod": "product",
    "cumprod": "cumproduct",
    "round": "round_",
    "vstack": "row_stack",
    "asmatrix": "mat",
    "trapezoid": "trapz",
}


def _restore_numpy(numpy: ModuleType) -> None:
    names: dict[str, object] = {x.__name__: x for x in (bool, complex, float, int, object, str)}
    for new, old in _NUMPY_RENAMED.items():
        names |= dict.fromkeys(old.split(), getattr(numpy, new, None))
    names |= {
        "NINF": -np.inf,
        "asscalar": lambda array: array.item(),
        "asfarray": lambda values, dtype=float: np.asarray(values, dtype),
        "in1d": lambda values, *rest, **options: np.isin(values, *rest, **options).ravel(),
    }
    _add(numpy, names)
    vars(numpy).update(fromstring=_with_binary_mode(numpy.fromstring))
    vars(numpy).update(loadtxt=_with_whole_lines(numpy.loadtxt))


def _with_binary_mode(parse: Reader) -> Reader:
    @wraps(parse)
    def fromstring(
        string: bytes, dtype: DTypeLike = float, count: int = -1, sep: str = ""
    ) -> np.ndarray:
        if sep:
            return parse(string, dtype, count, sep=sep)
        return np.frombuffer(string, dtype, count).copy()

    return fromstring


def _with_whole_lines(load: Reader) -> Reader:
    @wraps(load)
    def loadtxt(*arguments: object, **options: object) -> np.ndarray:
        if options.get("delimiter") == "\n":  # how lists of labels were read
            options["delimiter"] = "\x1e"
        return load(*arguments, **options)

    return loadtxt


def _restore_opencv(cv2: ModuleType) -> None:
    from minicaffe.pycaffe.opencv import restore_caffe

    restore_caffe(cv2)


def _restore_pandas(pandas: ModuleType) -> None:
    """`as_matrix`, and a key given to `to_hdf` by position."""
    for kind in (pandas.DataFrame, pandas.Series):
        if not hasattr(kind, "as_matrix"):
            kind.as_matrix = kind.to_numpy
        kind.to_hdf = _with_positional_key(kind.to_hdf)


def _with_positional_key(save: Callable[..., None]) -> Callable[..., None]:
    @wraps(save)
    def to_hdf(self: object, path_or_buf: object, key: str, **options: object) -> None:
        save(self, path_or_buf, key=key, **options)

    return to_hdf


def _restore_scipy(misc: ModuleType) -> None:
    from minicaffe.pycaffe import scipy_images

    _add(misc, {name: getattr(scipy_images, name) for name in scipy_images.__all__})


def _restore_yaml(yaml: ModuleType) -> None:
    """`yaml.load(text)`, which is how Python layers read their settings, needed no Loader."""
    if hasattr(yaml, "FullLoader") and not yaml.load.__defaults__:
        yaml.load.__defaults__ = (yaml.FullLoader,)


def _add(module: ModuleType, names: dict[str, object]) -> None:
    for name, value in names.items():
        vars(module).setdefault(name, value)


_RESTORERS: dict[str, Callable[[ModuleType], object]] = {
    "cv2": _restore_opencv,
    # Importing pycaffe imported this, and scripts count on it.
    "google.protobuf": lambda _: import_module("google.protobuf.text_format"),
    "numpy": _restore_numpy,
    "pandas": _restore_pandas,
    "scipy.misc": _restore_scipy,
    "yaml": _restore_yaml,
}


class _Hook(MetaPathFinder, Loader):
    """Imports a library in the usual way, and then restores it."""

    def __init__(self) -> None:
        self._busy: set[str] = set()  # OpenCV imports itself again while it loads.

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in _RESTORERS or fullname in self._busy or target:
            return None
        self._busy.add(fullname)
        try:
            spec = find_spec(fullname)
        finally:
            self._busy.remove(fullname)
        if spec and spec.loader:
            spec.loader_state, spec.loader = (spec.loader, spec.loader_state), self
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return spec.loader_state[0].create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        spec = module.__spec__
        assert spec
        loader, spec.loader_state = spec.loader_state
        module.__loader__ = spec.loader = loader
        self._busy.add(spec.name)
        try:
            loader.exec_module(module)
        finally:
            self._busy.remove(spec.name)
        _RESTORERS[spec.name](sys.modules[spec.name])


_HOOK = _Hook()


def restore_old_names() -> None:
    """Restore the libraries that are loaded now, and the others when the program imports them."""
    if _HOOK in sys.meta_path:
        return
    sys.meta_path.insert(0, _HOOK)
    for name, restore in _RESTORERS.items():
        if module := sys.modules.get(name):
            restore(module)
