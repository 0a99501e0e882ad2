"""Reducing a broadcast over strided arrays to as few loops as possible."""

from collections.abc import Sequence

import numpy as np

from minicaffe.ops.base import Shape

Axis = tuple[int, tuple[int, ...]]  # its length, and each array's stride along it


def merged_axes(arrays: Sequence[tuple[Shape, Shape]]) -> list[Axis]:
    """The axes of arrays given as (shape, strides), with neighbours merged where all allow it.

    An array's stride is 0 along an axis that it is broadcast over. Axes of length 1 are dropped.
    """
    shape = np.broadcast_shapes(*(own for own, _ in arrays))
    axes: list[Axis] = []
    for back in range(len(shape), 0, -1):
        length = shape[-back]
        strides = tuple(
            steps[-back] if len(own) >= back and own[-back] > 1 else 0 for own, steps in arrays
        )
        if axes and axes[-1][1] == tuple(stride * length for stride in strides):
            axes[-1] = (axes[-1][0] * length, strides)
        elif length != 1:
            axes.append((length, strides))
    return axes
