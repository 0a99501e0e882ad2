"""The seven fillers, which give blobs their starting values."""

import math

import numpy as np

from minicaffe.errors import NetError, format_shape, suggest
from minicaffe.random import Random
from minicaffe.schema import pb

_BLOCK = 2**18  # values handled at a time where scratch memory is needed


def fill(array: np.ndarray, filler: pb.FillerParameter, random: Random) -> None:
    """Fill a contiguous array as a FillerParameter says, drawing from `random` as Caffe does."""
    if filler.type not in _FILLERS:
        raise NetError(
            f'Unknown filler type "{filler.type}"{suggest(filler.type, _FILLERS)}. '
            f"The types are {', '.join(_FILLERS)}."
        )
    if filler.sparse < -1 or (filler.sparse != -1 and filler.type != "gaussian"):
        raise NetError(
            f'Only a "gaussian" filler takes sparse, as a count. Found sparse: {filler.sparse} '
            f'in a "{filler.type}" filler.'
        )
    if not math.isfinite(filler.alpha):
        raise NetError(f"A filler's alpha must be finite, found {filler.alpha:g}.")
    if array.size:
        _FILLERS[filler.type](array, filler, random)


def _constant(array: np.ndarray, filler: pb.FillerParameter, random: Random) -> None:
    array[...] = filler.value


def _uniform(array: np.ndarray, filler: pb.FillerParameter, random: Random) -> None:
    random.uniform(array, filler.min, filler.max)


def _gaussian(array: np.ndarray, filler: pb.FillerParameter, random: Random) -> None:
    """With `sparse`, each value is kept with probability sparse / shape[0]."""
    if not (0 < filler.std < math.inf and math.isfinite(filler.mean)):
        raise NetError(
            f"A gaussian filler needs a finite mean and a std above 0, found {filler.mean:g} and "
            f'{filler.std:g}. For one value everywhere, use type "constant".'
        )
    if filler.sparse > _axis(array, 0):
        raise NetError(
            f"A filler's sparse ({filler.sparse}) cannot exceed the first axis of its blob "
            f"({format_shape(array.shape)})."
        )
    random.normal(array, filler.mean, filler.std)
    if filler.sparse == 0:
        array[...] = 0
    elif filler.sparse > 0:
        # Unlike Dropout's, this comparison is in float32.
        threshold = np.float32(filler.sparse) / np.float32(_axis(array, 0)) * np.float32(2**32)
        values = array.reshape(-1)
        for start in range(0, values.size, _BLOCK):
            part = values[start : start + _BLOCK]
            part *= random.integers(part.size).astype(np.float32) <= threshold


def _positive_unitball(array: np.ndarray, filler: pb.FillerParameter, random: Random) -> None:
    """Uniform values, scaled so that each slice along axis 0 sums to 1."""
    random.uniform(array, 0, 1)
    rows = array.reshape(_axis(array, 0), -1)
    step = max(1, _BLOCK // rows.shape[1])
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        part /= np.cumsum(part, axis=1)[:, -1:]  # A running sum rounds as Caffe's does.


def _xavier(array: np.ndarray, filler: pb.FillerParameter, random: Random) -> None:
    bound = math.sqrt(np.float32(3) / _fan(array, filler))
    random.uniform(array, -bound, bound)


def _msra(array: np.ndarray, filler: pb.FillerParameter, random: Random) -> None:
    """The variance is 2 / (fan·(1 + alpha²)), for a rectifier whose negative slope is `alpha`."""
    deviation = math.sqrt(np.float32(2) / _fan(array, filler))
    random.normal(array, 0, deviation / math.hypot(1, filler.alpha))


def _bilinear(array: np.ndarray, filler: pb.FillerParameter, random: Random) -> None:
    """The kernel with which a Deconvolution interpolates, for every pair of channels."""
    if array.ndim != 4 or array.shape[2] != array.shape[3]:
        raise NetError(
            "A bilinear filler needs a blob of 4 axes with a square kernel, "
            f"found {format_shape(array.shape)}."
        )
    size = array.shape[3]
    factor = math.ceil(size / 2)
    centre = np.float32((size - 1) / (2 * factor))
    taps = 1 - np.abs(np.arange(size, dtype=np.float32) / np.float32(factor) - centre)
    array[...] = np.outer(taps, taps)


def _axis(array: np.ndarray, axis: int) -> int:
    return array.shape[axis] if axis < array.ndim else 1


def _fan(array: np.ndarray, filler: pb.FillerParameter) -> np.float32:
    """Fans follow the stored shape, so they swap for Deconvolution and transposed weights."""
    fan_in, fan_out = array.size // _axis(array, 0), array.size // _axis(array, 1)
    fans = {filler.FAN_IN: fan_in, filler.FAN_OUT: fan_out, filler.AVERAGE: (fan_in + fan_out) / 2}
    return np.float32(fans[filler.variance_norm])


_FILLERS = {
    "constant": _constant,
    "uniform": _uniform,
    "gaussian": _gaussian,
    "positive_unitball": _positive_unitball,
    "xavier": _xavier,
    "msra": _msra,
    "bilinear": _bilinear,
}


def is_fixed(filler: pb.FillerParameter) -> bool:
    """Whether it draws no random numbers."""
    return filler.type in ("constant", "bilinear")
