"""Where a position of a layer's top lies in its bottom, and the crops that follow from that."""

from typing import NamedTuple

import numpy as np

from minicaffe.errors import NetError
from minicaffe.layers.vision.window import WindowSettings
from minicaffe.schema import pb

SAME_POSITIONS = (
    *("AbsVal", "BNLL", "Clip", "ELU", "Exp", "Log", "Power", "PReLU", "ReLU", "ReLU6"),
    *("Sigmoid", "Swish", "TanH", "Threshold", "Insanity"),
    *("BatchNorm", "BN", "Bias", "Dropout", "Eltwise", "LRN", "MVN", "Scale", "Split"),
)
_ACROSS_CHANNELS = ("Softmax", "Normalize", "ShuffleChannel", "MultiStageMeanfield")
_DEPTHWISE = ("ConvolutionDepthwise", "DepthwiseConvolution")


class Place(NamedTuple):
    """Position p lies at scale·p + shift, on every axis after `axis`. None is for any axis."""

    axis: int | None
    scale: np.ndarray
    shift: np.ndarray


_HERE = Place(None, np.array(1), np.array(0))


def _setting(block: WindowSettings, stem: str, default: int) -> np.ndarray:
    """A window's size, stride or padding: one value, or one for each axis."""
    pair = [f"{stem.removesuffix('_size')}_{side}" for side in "hw"]
    if any(map(block.HasField, pair)):
        return np.array([getattr(block, name) for name in pair])
    return np.array(getattr(block, stem) or default, int, ndmin=1)


def place_in_bottom(spec: pb.LayerParameter) -> Place | None:
    """None if the layer does not move positions by a scale and a shift."""
    block: WindowSettings
    if spec.type in SAME_POSITIONS:
        return _HERE
    if spec.type in ("Crop", "AutoCrop"):
        offset = np.array(spec.crop_param.offset or 0, int, ndmin=1)
        return Place(spec.crop_param.axis - 1, np.array(1), offset)
    if spec.type == "Pooling" and not spec.pooling_param.global_pooling:
        block, axis, dilation = spec.pooling_param, 1, np.array(1)
    elif spec.type in ("Convolution", "Deconvolution", "Im2col", *_DEPTHWISE):
        block = spec.convolution_param
        axis, dilation = block.axis, np.array(block.dilation or 1, int)
    else:
        return None
    stride = np.maximum(_setting(block, "stride", 1), 1)
    centre = (_setting(block, "kernel_size", 1) - 1) * dilation / 2 - _setting(block, "pad", 0)
    if spec.type == "Deconvolution":
        return Place(axis, 1 / stride, -centre / stride)
    return Place(axis, stride, centre)


def _keeps_pixels(spec: pb.LayerParameter) -> bool:
    if spec.type in ("Concat", "Slice"):
        return spec.concat_param.axis in (0, 1) and spec.slice_param.axis in (0, 1)
    return spec.type in _ACROSS_CHANNELS


def _trail(earlier: list[pb.LayerParameter], blob: str) -> dict[str, Place]:
    """The blobs that one descends from by first bottoms, nearest first, and its place in each."""
    trail = {blob: _HERE}
    for spec in reversed(earlier):
        if blob not in spec.top or not spec.bottom:
            continue
        step = _HERE if _keeps_pixels(spec) else place_in_bottom(spec)
        if blob in spec.bottom and step is None:  # In place, it cannot have moved anything.
            continue
        if step is None or max(step.scale.size, step.shift.size) > 2:
            break
        _, scale, shift = trail[blob]
        blob = spec.bottom[0]
        trail[blob] = Place(None, step.scale * scale, step.scale * shift + step.shift)
    return trail


def whole_offsets(scale: np.ndarray, offset: np.ndarray) -> list[int]:
    """The crop of a blob in which position p of another lies at scale·p + offset."""
    if not np.allclose(scale, 1):
        raise NetError(f"cannot crop: the scale between the blobs is {scale}, not 1")
    if (offset < -1e-9).any():
        raise NetError(f"cannot crop at the negative offset {offset}; pad an earlier layer")
    if not np.allclose(offset, offset.round()):
        raise NetError(f"cannot crop at the offset {offset}, which lies between pixels")
    return [round(each) for each in offset.tolist()]


def derived_offsets(earlier: list[pb.LayerParameter], crop: pb.LayerParameter) -> list[int]:
    """The offsets that line a Crop's first bottom up with its second."""
    large, small = (_trail(earlier, blob) for blob in crop.bottom)
    for blob, (_, scale, shift) in small.items():
        if blob in large:
            offset = np.array((shift - large[blob].shift) / large[blob].scale, ndmin=1)
            return whole_offsets(scale / large[blob].scale, offset)
    raise NetError("no chain of spatial layers joins its two bottoms, so they cannot be aligned")
