"""Reducing a broadcast over strided arrays to as few loops as possible."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from minicaffe.ops.array import Shape

Axis = tuple[int, tuple[int, ...]]  # its length, and each array's stride along it
Layout = tuple[Shape, Shape]  # an array's shape and strides


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    """As `np.broadcast_shapes`, which takes several times as long."""
    result = []
    for sizes in zip_longest(*[shape[::-1] for shape in set(shapes)], fillvalue=1):
        length, *others = set(sizes) - {1} or {1}
        if others:
            raise ValueError(f"axes of lengths {sorted([length, *others])} do not broadcast")
        result.append(length)
    return tuple(result[::-1])


def merged_axes(arrays: Sequence[Layout]) -> list[Axis]:
    """The axes of some arrays, with neighbours merged where all allow it.

    An array's stride is 0 along an axis that it is broadcast over. Axes of length 1 are dropped.
    """
    shape = broadcast_shape([own for own, _ in arrays])
    axes: list[Axis] = []
    for back in range(len(shape), 0, -1):
        length = shape[-back]
        if length == 1:
            continue
        strides = tuple(
            [steps[-back] if len(own) >= back and own[-back] > 1 else 0 for own, steps in arrays]
        )
        if axes and axes[-1][1] == tuple([stride * length for stride in strides]):
            axes[-1] = (axes[-1][0] * length, strides)
        else:
            axes.append((length, strides))
    return axes
