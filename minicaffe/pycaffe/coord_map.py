"""How positions in one blob of a NetSpec line up with positions in another.

A map is (axis, scale, shift): position x becomes scale * x + shift on every axis after `axis`.
An axis of None means that the map holds for any.
"""

from collections.abc import Iterator

import numpy as np

from minicaffe.errors import NetError
from minicaffe.net.positions import SAME_POSITIONS, place_in_bottom, whole_offsets
from minicaffe.pycaffe.net_spec import Function, Top, layers
from minicaffe.schema import pb

Map = tuple[int | None, float | np.ndarray, float | np.ndarray]

_IDENTITY: Map = (None, 1, 0)
PASS_THROUGH_LAYERS = list(SAME_POSITIONS)


class UndefinedMapException(NetError):
    """A layer does not move positions by a scale and a shift."""


class AxisMismatchException(NetError):
    """Two maps are about different axes."""


class CropError(NetError, AssertionError):
    """No crop aligns two blobs. pycaffe asserts this."""


def coord_map(fn: Function) -> Map:
    """The map from a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    layer = pb.LayerParameter(type=fn.type_name)
    fn.apply_settings(layer)
    if (place := place_in_bottom(layer)) is None:
        raise UndefinedMapException(f"a {fn.type_name} layer has no map of positions")
    return inverse(place)


def compose(base_map: Map, next_map: Map) -> Map:
    """The map that applies `next_map` and then `base_map`."""
    axes = {base_map[0], next_map[0]} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"one map has axis {base_map[0]} and the other {next_map[0]}")
    _, scale, shift = base_map
    return next(iter(axes), None), scale * next_map[1], scale * next_map[2] + shift


def inverse(coord_map: Map) -> Map:
    """The map that undoes another."""
    axis, scale, shift = coord_map
    return axis, 1 / scale, (0 - shift) / scale


def _ancestors(top: Top) -> Iterator[tuple[Top, Map]]:
    """The blobs that a top descends from, nearest first, each with its map to that top."""
    queue, seen = [(top, _IDENTITY)], {top}
    for blob, to_top in queue:
        yield blob, to_top
        try:
            onward = compose(to_top, coord_map(blob.fn))
        except UndefinedMapException:
            continue
        # Crop's second bottom lends only its size.
        for bottom in blob.fn.inputs[: 1 if blob.fn.type_name == "Crop" else None]:
            if bottom not in seen:
                seen.add(bottom)
                queue.append((bottom, onward))


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """The map from one blob to another, by way of a blob that both descend from."""
    to_source = dict(_ancestors(top_from))
    for blob, to_target in _ancestors(top_to):
        if blob in to_source:
            return compose(to_target, inverse(to_source[blob]))
    raise NetError("no chain of spatial layers joins these two blobs, so they cannot be aligned")


def crop(top_from: Top, top_to: Top) -> Top:
    """Add the Crop layer that cuts `top_from` down to line up with `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    try:
        offset = whole_offsets(np.array(scale), -np.array(shift, ndmin=1))
    except NetError as error:
        raise CropError(str(error)) from None
    settings = {"axis": 2 if axis is None else axis + 1, "offset": offset}
    return layers.Crop(top_from, top_to, crop_param=settings)
