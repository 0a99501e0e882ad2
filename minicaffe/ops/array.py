"""What operations take: arrays of any provider, numbers, and slots."""

from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import NamedTuple, Protocol, SupportsIndex, TypeAlias, TypeVar, Union, overload

import numpy as np
from numpy.typing import NDArray

R = TypeVar("R")

Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = Union[int, "slice[SupportsIndex | None]", EllipsisType, None]
HostArray: TypeAlias = NDArray[np.float32 | np.float64]
Element: TypeAlias = np.float32 | np.float64 | np.int64
"""What kernels take arrays of. Only their tables and flags are of whole numbers."""
DType: TypeAlias = np.dtype[Element]
Variadic: TypeAlias = Callable[..., R]  # type: ignore[explicit-any]
"""A function that returns R, and whose parameters vary from one such function to the next.

Python's types can say that only with `...`, which leaves the calls unchecked.
"""


class Array(Protocol):
    """What NumPy arrays, tensors and the views of a traced pass all offer.

    Each method makes a view. Only a contiguous array can be reshaped, and slices step forward.
    """

    @property
    def shape(self) -> Shape: ...

    @property
    def T(self) -> "Array": ...

    @overload
    def reshape(self, shape: Shape, /) -> "Array": ...

    @overload
    def reshape(self, length: int, /, *more: int) -> "Array": ...

    def swapaxes(self, first: int, second: int, /) -> "Array": ...

    def __getitem__(self, index: Index | tuple[Index, ...], /) -> "Array": ...

    def __iter__(self) -> Iterator["Array"]: ...

    def __len__(self) -> int: ...


class Slot:
    """A number that may change from run to run, such as a learning rate.

    A program fixes the plain numbers that it was traced with, and reads a slot's `value` each time.
    """

    __slots__ = ("value",)

    def __init__(self, value: float = 0.0) -> None:
        self.value = value

    def __float__(self) -> float:
        return float(self.value)


Operand: TypeAlias = Array | Slot | float


class Window(NamedTuple):
    """A sliding window, with one entry for each spatial axis.

    Output o reads inputs o·stride − pad + t·dilation for t below kernel. The arrays' shapes say
    how many outputs there are, and a window may overhang the padded input.
    """

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape


def permuted(array: Array, order: list[int]) -> Array:
    """A view whose axis i is the array's axis `order[i]`."""
    axes = list(range(len(order)))
    for position, axis in enumerate(order):
        found = axes.index(axis)
        array = array.swapaxes(position, found)
        axes[position], axes[found] = axes[found], axes[position]
    return array
