"""Blobs: an N-dimensional array of values and one of gradients."""

from math import prod
from typing import Any

import numpy as np

from minicaffe.errors import LimitError, NetError, format_shape
from minicaffe.ops import Array, Shape
from minicaffe.runtime import CPU, Device, default_device
from minicaffe.schema.limits import MAX_AXES, MAX_COUNT
from minicaffe.system import aligned_zeros


class Memory:
    """The storage behind a blob's data or diff, allocated on first use.

    `latest` says where the current contents are: on the "host", on the "device", on "loan" in
    somebody else's array, or nowhere because they are all "zero".
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.capacity = 0
        self.latest = "host"
        self.views: dict[Shape, Array] = {}  # the provider's views that are current
        self._release()
        device.residents.add(self)

    def _release(self) -> None:
        self.host: Any = None
        self.on_device: Array = None
        self.loan: Any = None
        self.exposed = False  # someone may hold a view of `host`, so it must stay current
        self._mark("host")

    def _mark(self, latest: str) -> None:
        if latest != self.latest and "loan" in (latest, self.latest) and self.on_device is None:
            self.device.epoch += 1  # on the host, a loan is used where it lies
        self.latest = latest
        self.views.clear()
        if self.on_device is not None:
            self.device.outdated.add(self)

    def reserve(self, count: int) -> None:
        if count > self.capacity:
            self.capacity = count
            self._release()

    def read(self) -> np.ndarray:
        """Bring the host's copy up to date and return it, flat."""
        if self.host is None:
            self.host = aligned_zeros(self.capacity, self.device.ops.dtype)
        if self.latest == "device":
            self.device.ops.download(self.on_device, self.host)
        elif self.latest != "host":
            if self.latest == "loan":
                self.host[: self.loan.size] = self.loan
            else:
                CPU.fill(self.host)
            self._mark("host")
        return self.host

    def expose(self) -> np.ndarray:
        """The host's copy, for someone who may write to it and keep it."""
        host = self.read()
        self.device.looks += 1
        if not self.exposed:
            self.exposed = True
            self.device.epoch += 1
        if self.latest != "host":
            self._mark("host")
        return host

    def view(self, shape: Shape) -> Array:
        """The provider's copy, which becomes the current one."""
        ops = self.device.ops
        if ops.on_host:
            flat = self.loan if self.latest == "loan" else self.read()
        else:
            if self.on_device is None:
                self.on_device = ops.zeros((self.capacity,))
            self.synchronize()
            flat = self.on_device
        if len(self.views) > 8:
            self.views.clear()
        view = self.views[shape] = flat[: prod(shape)].reshape(shape)
        return view

    def synchronize(self) -> None:
        """Make the device's copy, if there is one, the current one."""
        if self.on_device is None:
            return
        ops = self.device.ops
        if self.latest == "loan":
            ops.upload(self.loan, self.on_device[: self.loan.size])
        elif self.latest == "zero":
            ops.fill(self.on_device)
        elif self.latest == "host" and self.host is not None:
            ops.upload(self.host, self.on_device)
        self.latest = "device"

    def borrow(self, array: np.ndarray) -> None:
        self.loan = np.ascontiguousarray(array, self.device.ops.dtype).ravel()
        if self.latest == "loan" and self.on_device is None:
            self.views.clear()  # the usual case, once for every batch
        else:
            self._defer("loan")

    def own(self) -> None:
        """End a loan, before the contents are changed in place."""
        if self.latest == "loan" and self.device.ops.on_host:
            self.read()

    def clear(self) -> None:
        self._defer("zero")

    def _defer(self, latest: str) -> None:
        self._mark(latest)
        if self.exposed and self.device.ops.on_host:
            self.read()

    def claim(self) -> bool:
        """Drop a pending `clear`, for a caller who will write every element."""
        pending = self.latest == "zero"
        if pending:
            self.latest = "host" if self.device.ops.on_host else "device"
        return pending

    def evict(self) -> None:
        """Leave the provider, keeping the contents."""
        if self.latest == "device":
            self.expose()
        self.on_device = None
        self.views.clear()


class Blob:
    """Values (`data`) and their gradients (`diff`), usually N×C×H×W, in float32.

    `data` and `diff` are live NumPy views. They stay live until the blob grows; on a GPU they are
    brought up to date whenever the attribute is read. Layers compute on `value` and `grad`, the
    same contents as arrays of the current provider.
    """

    def __init__(self, shape: Any = (0,), name: str = "", device: Device = default_device) -> None:
        self.name = name
        self.device = device
        self.shape: Shape = (0,)
        self.count = 0
        self.data_storage = Memory(device)
        self.diff_storage = Memory(device)
        self.reshape(*shape)

    def __repr__(self) -> str:
        return f"<Blob {self.name!r} {format_shape(self.shape)}>"

    def reshape(self, *shape: int) -> None:
        """Change the shape. The storage, and so the contents, are kept unless it must grow."""
        if shape == self.shape:
            return
        shape = tuple(map(int, shape))
        count = prod(shape)
        described = f'blob "{self.name}" would have shape {format_shape(shape)}'
        if any(size < 0 for size in shape):
            raise NetError(f"{described}, but sizes cannot be negative")
        if len(shape) > MAX_AXES or prod(size or 1 for size in shape) > MAX_COUNT:
            raise LimitError(
                f"{described}; the limits are {MAX_COUNT:,} elements and {MAX_AXES} axes"
            )
        self.shape, self.count = shape, count
        self.device.epoch += 1
        self.data_storage.reserve(count)
        self.diff_storage.reserve(count)

    @property
    def data(self) -> np.ndarray:
        return self.data_storage.expose()[: self.count].reshape(self.shape)

    @data.setter
    def data(self, values: Any) -> None:
        self.data[...] = values

    @property
    def diff(self) -> np.ndarray:
        return self.diff_storage.expose()[: self.count].reshape(self.shape)

    @diff.setter
    def diff(self, values: Any) -> None:
        self.diff[...] = values

    @property
    def value(self) -> Array:
        view = self.data_storage.views.get(self.shape)
        return self.data_storage.view(self.shape) if view is None else view

    @property
    def grad(self) -> Array:
        view = self.diff_storage.views.get(self.shape)
        return self.diff_storage.view(self.shape) if view is None else view

    def read(self) -> np.ndarray:
        """The data on the host, only to be looked at now. Cheaper than `data` on a GPU."""
        self.device.looks += 1
        return self.data_storage.read()[: self.count].reshape(self.shape)

    def bind(self, array: np.ndarray) -> None:
        """Take an array's shape and contents, without a copy unless someone could write to it.

        The array must not change until the next `borrow`.
        """
        if array.shape != self.shape:
            self.reshape(*array.shape)
        self.data_storage.borrow(array)

    def clear_diff(self) -> None:
        """Zero the diff."""
        self.device.ops.fill(self.grad)

    def grad_to_add_to(self) -> tuple[Array, bool]:
        """`grad`, and whether to add to it. If not, it counts as zero and must be overwritten."""
        fresh = self.diff_storage.claim()
        return self.grad, not fresh

    def share_data(self, other: "Blob") -> None:
        self.device.epoch += self.data_storage is not other.data_storage
        self.data_storage = other.data_storage

    def share_diff(self, other: "Blob") -> None:
        self.device.epoch += self.diff_storage is not other.diff_storage
        self.diff_storage = other.diff_storage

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

    num = property(lambda self: self._legacy(0))
    channels = property(lambda self: self._legacy(1))
    height = property(lambda self: self._legacy(2))
    width = property(lambda self: self._legacy(3))
