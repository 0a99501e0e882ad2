"""Views: arrays that say where their numbers lie, and do not hold them."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import NoReturn

import numpy as np

from minicaffe.errors import NetError
from minicaffe.ops.array import HostArray, Index, Shape
from minicaffe.ops.storage import Storage

NO_NUMBERS_WHILE_TRACING = (
    "a traced layer's arrays hold no numbers while its Python runs. Compute through self.ops on "
    "`value` and `grad`, or remove `traced = True` from the class"
)


@lru_cache(maxsize=4096)
def row_major(shape: Shape) -> Shape:
    """The strides of a contiguous array."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return tuple(reversed(strides))


class View:
    """Element (i, j, ...) lies at `offset` + i·strides[0] + j·strides[1] + ... of a storage."""

    __slots__ = ("offset", "shape", "storage", "strides")

    def __init__(
        self, storage: Storage, shape: Shape, offset: int = 0, strides: Shape | None = None
    ) -> None:
        self.storage, self.shape, self.offset = storage, shape, offset
        self.strides = row_major(shape) if strides is None else strides

    @staticmethod
    def of(values: HostArray) -> "View":
        """A copy of an array, in a storage of its own."""
        view = View(Storage(values.dtype, values.size), values.shape)
        view.over(view.storage.writable())[...] = values
        return view

    def __repr__(self) -> str:
        return f"<View {self.shape} at {self.offset} of storage {id(self.storage):#x}>"

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        dense = row_major(self.shape)
        if self.strides == dense:
            return True
        axes = zip(self.shape, self.strides, dense, strict=True)
        return all(size == 1 or own == usual for size, own, usual in axes)

    def is_same(self, other: "View") -> bool:
        """Whether both have the very same elements in the same places."""
        return (
            self.storage is other.storage
            and self.offset == other.offset
            and self.shape == other.shape
            and self.strides == other.strides
        )

    def overlaps(self, other: "View") -> bool:
        """Whether they may have an element in common."""
        if self.storage is not other.storage:
            return False
        return self.offset <= other._last() and other.offset <= self._last()

    def _last(self) -> int:
        axes = zip(self.shape, self.strides, strict=True)
        return self.offset + sum((size - 1) * stride for size, stride in axes)

    def over(self, contents: HostArray) -> HostArray:
        """The NumPy array that it stands for, given its storage's contents."""
        if self.strides == row_major(self.shape):
            return contents.reshape(-1)[self.offset :][: prod(self.shape)].reshape(self.shape)
        size, offset = contents.itemsize, self.offset if self.size else 0
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, contents.dtype, contents.data, offset * size, strides)

    def read(self) -> HostArray:
        """Its numbers as they are now, to be read and not kept."""
        return self.over(self.storage.readable())

    def reshape(self, shape: Shape | int, /, *more: int) -> "View":
        shape = shape if isinstance(shape, tuple) else (shape, *more)
        if shape == self.shape:
            return self
        if -1 in shape:
            rest = self.size // max(-prod(shape), 1)
            shape = tuple([rest if size == -1 else size for size in shape])
        if prod(shape) != self.size:
            raise ValueError(f"cannot reshape a view of shape {self.shape} into {shape}")
        if self.is_contiguous or not self.size:
            return View(self.storage, shape, self.offset)
        long = {axis: size for axis, size in enumerate(self.shape) if size != 1}
        if list(long.values()) != [size for size in shape if size != 1]:
            raise ValueError("a strided view can only gain or lose axes of length 1")
        kept = iter(long)
        strides = tuple([1 if size == 1 else self.strides[next(kept)] for size in shape])
        return View(self.storage, shape, self.offset, strides)

    @property
    def T(self) -> "View":
        return View(self.storage, self.shape[::-1], self.offset, self.strides[::-1])

    def swapaxes(self, first: int, second: int, /) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        for each in (shape, strides):
            each[first], each[second] = each[second], each[first]
        return View(self.storage, tuple(shape), self.offset, tuple(strides))

    def __getitem__(self, index: Index | tuple[Index, ...], /) -> "View":
        parts = index if isinstance(index, tuple) else (index,)
        unnamed = len(self.shape) - sum(part not in (None, ...) for part in parts)
        if unnamed < 0:
            raise IndexError(f"too many indices for a view of shape {self.shape}")
        offset, axis, axes = self.offset, 0, list[tuple[int, int]]()
        for part in parts if ... in parts else (*parts, ...):
            if part is None:
                axes.append((1, 0))
            elif isinstance(part, slice):
                taken = range(self.shape[axis])[part]
                if taken.step < 0:
                    raise IndexError("a view's slices must step forward")
                axes.append((len(taken), taken.step * self.strides[axis]))
                offset, axis = offset + taken.start * self.strides[axis], axis + 1
            elif part is ...:
                axes += list(zip(self.shape, self.strides, strict=True))[axis : axis + unnamed]
                axis += unnamed
            else:
                offset, axis = offset + range(self.shape[axis])[part] * self.strides[axis], axis + 1
        shape, strides = zip(*axes, strict=True) if axes else ((), ())
        return View(self.storage, shape, offset, strides)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["View"]:
        shape, (step, *_), strides = self.shape[1:], self.strides, self.strides[1:]
        return (
            View(self.storage, shape, self.offset + i * step, strides) for i in range(len(self))
        )

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        """NumPy's arithmetic would happen once, in the trace, and then never again."""
        raise NetError(NO_NUMBERS_WHILE_TRACING)

    __array__ = __setitem__ = __float__ = __neg__ = __abs__ = __lt__ = __gt__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __pow__ = __matmul__ = _refuse
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
