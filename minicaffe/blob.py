"""Blobs: an N-dimensional array of values and one of gradients."""

import threading
from collections.abc import Iterable
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.errors import LimitError, NetError, format_shape
from minicaffe.ops import Array, Shape
from minicaffe.ops.base import Keyed
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import NO_NUMBERS_WHILE_TRACING, View
from minicaffe.runtime import Device, default_device
from minicaffe.schema.limits import MAX_AXES, MAX_COUNT


class _Tracing(threading.local):
    keys: dict[Keyed, object] | None = None
    """While this thread traces a pass: whatever that has depended on, and its key at the time."""


tracing = _Tracing()


def watch(*things: Keyed) -> None:
    """If a pass is being traced, make its program last only while these things' keys do."""
    if (keys := tracing.keys) is not None:
        for thing in things:
            keys.setdefault(thing, thing.program_key)


class Blob:
    """Values (`data`) and their gradients (`diff`), usually N×C×H×W, in float32.

    `data` and `diff` are live NumPy views. They stay live until the blob grows; on a GPU they are
    brought up to date whenever the attribute is read. Layers compute on `value` and `grad`, the
    same contents as arrays of the current provider, or as views while a pass is traced.
    """

    def __init__(
        self, shape: Iterable[int] = (0,), name: str = "", device: Device = default_device
    ) -> None:
        self.name, self.device = name, device
        self.shape: Shape = (0,)
        self.count = 0
        self.data_storage, self.diff_storage = Storage(device.ops.dtype), Storage(device.ops.dtype)
        self._changed()
        self.reshape(*shape)

    def __repr__(self) -> str:
        return f"<Blob {self.name!r} {format_shape(self.shape)}>"

    def __reduce__(self) -> tuple[object, ...]:
        """A copy stands alone, with the same numbers."""
        return _blob_of, (self.name, self.data.copy(), self.diff.copy())

    def _changed(self) -> None:
        self.program_key = self.shape, self.data_storage, self.diff_storage

    def reshape(self, *shape: int) -> None:
        """Change the shape. The storage, and so the contents, are kept unless it must grow."""
        if shape == self.shape:
            return
        shape = tuple(map(int, shape))
        count = prod(shape)
        if min(shape, default=0) < 0:
            raise NetError(f"{self._with_shape(shape)}, but sizes cannot be negative")
        if len(shape) > MAX_AXES or (count or prod(size or 1 for size in shape)) > MAX_COUNT:
            raise LimitError(
                f"{self._with_shape(shape)}; the limits are {MAX_COUNT:,} elements and "
                f"{MAX_AXES} axes"
            )
        self.shape, self.count = shape, count
        self.data_storage.resize(count)
        self.diff_storage.resize(count)
        self._changed()

    def _with_shape(self, shape: Shape) -> str:
        return f'blob "{self.name}" would have shape {format_shape(shape)}'

    @property
    def data(self) -> np.ndarray:
        return self._on_host(self.data_storage)

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.data[...] = values

    @property
    def diff(self) -> np.ndarray:
        return self._on_host(self.diff_storage)

    @diff.setter
    def diff(self, values: ArrayLike) -> None:
        self.diff[...] = values

    @property
    def value(self) -> Array:
        return self._for_ops(self.data_storage)

    @property
    def grad(self) -> Array:
        return self._for_ops(self.diff_storage)

    def read(self) -> np.ndarray:
        """The data on the host, only to be looked at now. It is never dearer than `data`."""
        return self._on_host(self.data_storage, writable=False)

    def _on_host(self, storage: Storage, writable: bool = True) -> np.ndarray:
        if tracing.keys is not None:
            raise NetError(NO_NUMBERS_WHILE_TRACING)
        if storage.count < self.count:  # another blob that shares it has shrunk
            storage.resize(self.count)
        try:
            flat = storage.writable() if writable else storage.readable().reshape(-1)
        except MemoryError as error:
            raise LimitError(
                f'blob "{self.name}" ({format_shape(self.shape)}) is out of memory ({error}); '
                "use a smaller batch or input"
            ) from None
        return flat[: self.count].reshape(self.shape)

    def _for_ops(self, storage: Storage) -> Array:
        if storage.count < self.count:
            storage.resize(self.count)
        view, keys = View(storage, self.shape), tracing.keys
        if keys is None:
            return self.device.ops.array(view)
        keys.setdefault(self, self.program_key)
        return view

    def bind(self, array: np.ndarray) -> None:
        """Take an array's shape and contents, without a copy unless a user holds a view of `data`.

        The array is never written to, and must not change until the next `bind`.
        """
        if array.shape != self.shape:
            self.reshape(*array.shape)
        storage = self.data_storage
        storage.bind(np.ascontiguousarray(array, storage.dtype))

    def clear_diff(self) -> None:
        self.diff = 0

    def share_data(self, other: "Blob") -> None:
        self.data_storage = other.data_storage
        self._changed()

    def share_diff(self, other: "Blob") -> None:
        self.diff_storage = other.diff_storage
        self._changed()

    def axis(self, axis: int) -> int:
        """Check an axis, which may count from the end, and return it counted from the start."""
        if not -len(self.shape) <= axis < len(self.shape):
            raise NetError(
                f'axis {axis} does not exist in blob "{self.name}", '
                f"whose shape is {format_shape(self.shape)}"
            )
        return axis % len(self.shape)

    def around(self, axis: int) -> tuple[int, int, int]:
        """The number of elements before an axis, along it and after it."""
        axis = self.axis(axis)
        return prod(self.shape[:axis]), self.shape[axis], prod(self.shape[axis + 1 :])

    def _legacy(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise NetError(f'blob "{self.name}" has more than 4 axes; use its shape instead')
        return self.shape[axis] if axis < len(self.shape) else 1

    @property
    def num(self) -> int:
        return self._legacy(0)

    @property
    def channels(self) -> int:
        return self._legacy(1)

    @property
    def height(self) -> int:
        return self._legacy(2)

    @property
    def width(self) -> int:
        return self._legacy(3)


def _blob_of(name: str, data: np.ndarray, diff: np.ndarray) -> Blob:
    blob = Blob(data.shape, name)
    blob.data, blob.diff = data, diff
    return blob
