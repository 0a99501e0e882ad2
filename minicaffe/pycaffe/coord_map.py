"""How positions in one blob of a NetSpec line up with positions in another.

A map is (axis, scale, shift): position x becomes scale * x + shift on every axis after `axis`.
An axis of None means that the map holds for any.
"""

from collections.abc import Iterator

import numpy as np

from minicaffe.errors import NetError
from minicaffe.layers.vision.window import WindowSettings
from minicaffe.pycaffe.net_spec import Function, Top, layers
from minicaffe.schema import pb

Map = tuple[int | None, float | np.ndarray, float | np.ndarray]

_IDENTITY: Map = (None, 1, 0)
PASS_THROUGH_LAYERS = [
    *("AbsVal", "BNLL", "Clip", "ELU", "Exp", "Log", "Power", "PReLU", "ReLU", "ReLU6"),
    *("Sigmoid", "Swish", "TanH", "Threshold"),
    *("BatchNorm", "Bias", "Dropout", "Eltwise", "LRN", "MVN", "Scale", "Split"),
]


class UndefinedMapException(NetError):
    """A layer does not move positions by a scale and a shift."""


class AxisMismatchException(NetError):
    """Two maps are about different axes."""


class CropError(NetError, AssertionError):
    """No crop aligns two blobs. pycaffe asserts this."""


def _setting(block: WindowSettings, stem: str, default: int) -> np.ndarray:
    """A window's size, stride or padding: one value, or one for each axis."""
    pair = [f"{stem.removesuffix('_size')}_{side}" for side in "hw"]
    if any(map(block.HasField, pair)):
        return np.array([getattr(block, name) for name in pair])
    return np.array(getattr(block, stem) or default, int, ndmin=1)


def coord_map(fn: Function) -> Map:
    """The map from a layer's bottom to its top."""
    kind, layer = fn.type_name, pb.LayerParameter()
    if kind in PASS_THROUGH_LAYERS:
        return _IDENTITY
    fn.apply_settings(layer)
    if kind == "Crop":
        return layer.crop_param.axis - 1, 1, -np.array(layer.crop_param.offset or 0, int, ndmin=1)
    block: WindowSettings
    if kind == "Pooling" and not layer.pooling_param.global_pooling:
        block, axis, dilation = layer.pooling_param, 1, np.array(1)
    elif kind in ("Convolution", "Deconvolution", "Im2col"):
        block = layer.convolution_param
        axis, dilation = block.axis, np.array(block.dilation or 1, int)
    else:
        raise UndefinedMapException(f"a {kind} layer has no map of positions")
    # The centre of window x lies at stride * x + centre.
    centre = (_setting(block, "kernel_size", 1) - 1) * dilation / 2 - _setting(block, "pad", 0)
    to_centres = (axis, _setting(block, "stride", 1), centre)
    return to_centres if kind == "Deconvolution" else inverse(to_centres)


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
    offset = -np.array(shift, ndmin=1)
    if not np.allclose(scale, 1):
        raise CropError(f"cannot crop: the scale between the blobs is {scale}, not 1")
    if (offset < -1e-9).any():
        raise CropError(f"cannot crop at the negative offset {offset}; pad an earlier layer")
    if not np.allclose(offset, offset.round()):
        raise CropError(f"cannot crop at the offset {offset}, which lies between pixels")
    settings = {"axis": 2 if axis is None else axis + 1, "offset": offset.round()}
    return layers.Crop(top_from, top_to, crop_param=settings)
