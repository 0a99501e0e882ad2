"""The last evidence of a dialect: the blobs that a weights file holds for a layer."""

from collections.abc import Sequence

import numpy as np

from minicaffe.errors import WeightsError
from minicaffe.layers.base import TRAIN
from minicaffe.layers.normalisation.batch_norm import BatchNorm
from minicaffe.layers.normalisation.normalize import Normalize
from minicaffe.net.dialects import two_readings
from minicaffe.net.step import Step
from minicaffe.schema import StoredBlob, StoredLayer


def may_change(step: Step) -> bool:
    return isinstance(step.layer, Normalize | BatchNorm)


def fit_blob_count(step: Step, count: int | None) -> None:
    """Give a layer whose text leaves it open as many blobs as are stored for it.

    `count` is None if the weights do not name the layer.
    """
    layer = step.layer
    if isinstance(layer, Normalize) and layer.gain_is_open:
        if count is None and (layer.gain_is_known or layer.phase == TRAIN):
            return
        if not count and layer.around[2] > 1 and layer.layer_param.dialect != "opencv":
            raise two_readings(
                f'layer "{step.name}", a Normalize with neither settings nor weights,',
                ("face", "the face forks scale each pixel's channels to unit length"),
                ("person-search", "person search and OpenCV scale the whole sample"),
            )
        if not layer.gain_is_known or bool(count) != bool(layer.blobs):
            layer.use_gain(bool(count))
    elif isinstance(layer, BatchNorm) and count == 5 and len(layer.blobs) == 3:
        if layer.phase == TRAIN:
            raise WeightsError(
                f'Layer "{step.name}" (BatchNorm) has five stored blobs, as in DIGITS and NVCaffe '
                '0.15. To train them, give --dialect nvcaffe15 (in Python, dialect="nvcaffe15").'
            )
        layer.add_gain()
        layer.param_propagate_down += (False, False)


def in_own_order(step: Step, stored: StoredLayer) -> StoredLayer:
    """A five-blob BatchNorm's blobs as the layer holds them, from either of NVCaffe's orders."""
    layer = step.layer
    if not (isinstance(layer, BatchNorm) and len(stored.blobs) == len(layer.blobs) == 5):
        return stored
    sizes = [blob.data.size for blob in stored.blobs]
    gain_first = layer.gain_first if sizes[2] == sizes[4] else sizes[4] == 1
    blobs = [StoredBlob(blob.data.reshape(-1)) for blob in stored.blobs]
    statistics, affine = (blobs[2:], blobs[:2]) if gain_first else (blobs[:3], blobs[3:])
    # NVCaffe never divides by the count, and 0.15 leaves any number there.
    if gain_first or not statistics[2].data.any():
        statistics[2] = StoredBlob(np.array([statistics[1].data.any()], np.float32))
    return stored._replace(blobs=affine + statistics if layer.gain_first else statistics + affine)


def require_settled(steps: Sequence[Step]) -> None:
    """Before a solver starts: a gain that the net may not have must not be learned."""
    for step in steps:
        layer = step.layer
        if isinstance(layer, Normalize) and layer.gain_is_open and not layer.gain_is_known:
            raise two_readings(
                f'layer "{step.name}", a Normalize without settings,',
                ("ssd", "SSD's layer learns a gain"),
                ("face", "that of the face forks has none"),
            )


def take_blob_count(step: Step, count: int) -> None:
    """Give a step of a new copy as many blobs as its original has come to have."""
    if count != len(step.layer.blobs):
        fit_blob_count(step, count)
        step.accept_parameters()
