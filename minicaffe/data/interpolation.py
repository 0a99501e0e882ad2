"""The weights of OpenCV's interpolations, other than the bilinear."""

from math import ceil
from typing import NamedTuple

import numpy as np

_ONE = 2048  # in OpenCV's fixed point


class Taps(NamedTuple):
    """Along one axis, output i is the sum over j of weights[i, j] · input[first[i] + j]."""

    first: np.ndarray
    weights: np.ndarray

    def places(self, indices: np.ndarray) -> np.ndarray:
        """The entry of `indices` that each weight meets. The end ones repeat."""
        return indices.take(self.first[:, None] + np.arange(self.weights.shape[1]), mode="clip")


class Filter(NamedTuple):
    """Its result is round(gain · sum + bias). The bias only makes halves round upwards."""

    down: Taps
    across: Taps
    gain: np.floating
    bias: np.floating


def filter_for(mode: str, old: tuple[int, int], new: tuple[int, int]) -> Filter:
    """NEAREST, CUBIC, LANCZOS4, or an AREA that enlarges neither axis. Sizes are (H, W)."""
    axes = list(zip(old, new, strict=True))
    if mode != "AREA":
        down, across = (_FIXED[mode](count, 1 / (count / size)) for size, count in axes)
        return Filter(down, across, np.float64(_ONE**-2), np.float64(_ONE**-2 / 2))
    if any(size % count for size, count in axes):
        down, across = (_area(size, count) for size, count in axes)
        return Filter(down, across, np.float32(1), np.float32(0))
    blocks = [size // count for size, count in axes]
    down, across = (
        Taps(np.arange(count) * block, np.ones((count, block), np.float32))
        for count, block in zip(new, blocks, strict=True)
    )
    bias = np.float32(0.125 if blocks == [2, 2] else 0)
    return Filter(down, across, np.float32(1 / (blocks[0] * blocks[1])), bias)


def _area(size: int, count: int) -> Taps:
    """Each pixel counts by its overlap with the output pixel. Slivers are left out."""
    step = 1 / (count / size)
    start = np.arange(count)[:, None] * step
    pixels = np.floor(start) + np.arange(ceil(step) + 1)
    overlap = np.minimum(pixels + 1, np.minimum(start + step, size)) - np.maximum(pixels, start)
    weights = np.where(overlap > 1e-3, overlap, 0) / np.minimum(step, size - start)
    return Taps(pixels[:, 0].astype(np.int64), weights.astype(np.float32))


def _nearest(count: int, step: float) -> Taps:
    return Taps((np.arange(count) * step).astype(np.int64), np.full((count, 1), _ONE, np.int32))


def _centres(count: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The pixel before each output's centre, and how far beyond it that centre lies."""
    places = ((np.arange(count) + 0.5) * step - 0.5).astype(np.float32)
    before = np.floor(places)
    return before.astype(np.int64), places - before


def _cubic(count: int, step: float) -> Taps:
    """Keys' kernel with a = -0.75."""
    before, x = _centres(count, step)
    outer = ((-0.75 * (x + 1) + 3.75) * (x + 1) - 6) * (x + 1) + 3
    left, right = ((1.25 * d - 2.25) * d * d + 1 for d in (x, 1 - x))
    return _fixed(before - 1, np.stack([outer, left, right, 1 - outer - left - right], axis=1))


def _lanczos(count: int, step: float) -> Taps:
    """sinc(d) · sinc(d/4), scaled to add up to 1. All eight share sin(πd) but for its sign."""
    before, x = _centres(count, step)
    angles = ((x[:, None] + 3).astype(np.float64) - np.arange(8)) * (np.pi / 4)
    on_a_pixel = abs(angles) < 1e-6 * np.pi / 4
    weights = np.sin(-angles) * ([1, -1] * 4) / np.where(on_a_pixel, 1, angles**2)
    weights = np.where(on_a_pixel, 1e30, weights).astype(np.float32)
    return _fixed(before - 3, weights * (1 / weights.cumsum(axis=1)[:, -1:]))


def _fixed(first: np.ndarray, weights: np.ndarray) -> Taps:
    return Taps(first, np.rint(weights * _ONE).astype(np.int32))


_FIXED = {"NEAREST": _nearest, "CUBIC": _cubic, "LANCZOS4": _lanczos}


def bilinear_taps(places: np.ndarray, new_size: int, area: bool) -> np.ndarray:
    """Three rows: for each output pixel, the two of `places` behind it, and the second one's
    weight of 2048."""
    index, ratio = np.arange(new_size), new_size / len(places)
    if area:  # the share of the output pixel that lies beyond the first
        first = np.floor(index * (1 / ratio))
        share = np.maximum(index + 1 - (first + 1) * ratio, 0).astype(np.float32) % 1
    else:
        place = ((index + 0.5) * (1 / ratio) - 0.5).astype(np.float32)
        first = np.floor(place)
        share = place - first
    pairs = places.take(np.add.outer([0, 1], first.astype(np.intp)), mode="clip")
    return np.vstack([pairs, np.rint(share * 2048)]).astype(np.int32)
