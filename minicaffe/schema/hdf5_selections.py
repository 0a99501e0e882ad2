"""The regions that a virtual dataset maps, as indices."""

from math import prod
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from h5py.h5s import SpaceID

Axes = list[np.ndarray]  # ascending indices along each axis, which select their every combination


def is_empty(space: "SpaceID") -> bool:
    from h5py import h5s

    return bool(space.get_select_type() == h5s.SEL_NONE)


def growing_axes(space: "SpaceID") -> list[int]:
    """The axis, if there is one, along which a selection goes as far as its source does."""
    from h5py import h5s

    return [axis for axis, pattern in enumerate(_patterns(space)) if h5s.UNLIMITED in pattern]


def pair(taken: "SpaceID", shape: tuple[int, ...], given: "SpaceID") -> tuple[Axes, Axes] | None:
    """The two sides of a mapping, or None if a source of this shape does not fit it."""
    source = _selected(taken, shape, prod(shape), max(shape))
    if source is None or len(source) != len(shape):
        return None
    reach = 0
    for axis in growing_axes(taken):
        source[axis] = source[axis][source[axis] < shape[axis]]
        reach = len(source[axis])
    target = _selected(given, given.shape or (1,), prod(shape), reach)
    if target is None or prod(map(len, source)) != prod(map(len, target)):
        return None
    is_inside = all((axis < size).all() for axis, size in zip(source, shape, strict=True))
    return (source, target) if is_inside else None


def _patterns(space: "SpaceID") -> list[tuple[int, int, int, int]]:
    """Each axis's start, stride, count and block, if the selection is that regular."""
    from h5py import h5s

    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return []
    return list(zip(*space.get_regular_hyperslab(), strict=True))


def _selected(space: "SpaceID", shape: tuple[int, ...], most: int, reach: int) -> Axes | None:
    """A growing axis gets `reach` indices. A fixed selection of over `most` values gives None."""
    from h5py import h5s

    if space.get_select_type() == h5s.SEL_ALL:
        return [np.arange(size) for size in shape] if prod(shape) <= most else None
    if not growing_axes(space) and space.get_select_npoints() > most:
        return None
    axes = []
    for start, stride, count, block in _patterns(space):
        steps = np.arange(reach if h5s.UNLIMITED in (count, block) else count * block)
        blocks, within = np.divmod(steps, min(block, len(steps) + 1))
        axes.append(start + blocks * stride + within)
    if not axes:
        for corners in space.get_select_hyper_blocklist().astype(np.int64).transpose(2, 0, 1):
            runs = [np.arange(first, last + 1) for first, last in np.unique(corners, axis=0)]
            axes.append(np.unique(np.concatenate(runs)))
        if prod(map(len, axes)) != space.get_select_npoints():
            raise NotImplementedError
    return axes
