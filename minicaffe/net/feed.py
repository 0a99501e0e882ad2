"""Making a net read its data from another file."""

import logging
import os

from minicaffe.data.arrays import ArrayFile, array_file_kind
from minicaffe.data.lists import read_file_list
from minicaffe.errors import NetError
from minicaffe.files import PathLike
from minicaffe.layers.base import TEST, TRAIN
from minicaffe.schema import Message, pb, to_text

logger = logging.getLogger(__name__)

_SETTINGS = {
    "HDF5Data": "hdf5_data_param",
    "Data": "data_param",
    "ImageData": "image_data_param",
    "WindowData": "window_data_param",
    "MemoryData": "memory_data_param",
    "DummyData": "dummy_data_param",
    "Input": "input_param",
}


def feed_from(definition: Message, path: PathLike, phase: int) -> None:
    """Rewrite a NetParameter so that in one phase its data and Input layers read the arrays
    named after their tops from an .h5 or .npz file, or from a list of those.

    The file replaces only the source. Batch size, `shuffle` and `transform_param` stay, so the
    arrays hold what the old source held: pixels before crop, mean and scale. A DummyData layer
    is often a constant, and is replaced only if the file has all its tops.
    """
    first = path if array_file_kind(path) else read_file_list(path)[0]
    names = set(ArrayFile(first).names())
    replaced = 0
    for index, layer in reversed(list(enumerate(definition.layer))):
        if layer.type not in _SETTINGS or (layer.type == "DummyData" and set(layer.top) - names):
            continue
        fed = pb.LayerParameter(
            name=layer.name, type="HDF5Data", top=layer.top, loss_weight=layer.loss_weight
        )
        fed.include.extend(layer.include)
        fed.exclude.extend(layer.exclude)
        if not _confine(fed, phase):
            continue
        _copy_settings(layer, fed, path)
        if not _confine(layer, TEST if phase == TRAIN else TRAIN):
            del definition.layer[index]
        definition.layer.insert(index, fed)
        replaced += 1
    if not replaced:
        raise NetError(
            f'Nothing can read "{path}": the net has no data or Input layer in the '
            f"{pb.Phase.Name(phase)} phase."
        )


def _confine(layer: Message, phase: int) -> bool:
    """Narrow a layer's rules to one phase. False if the layer is never in that phase."""
    if layer.exclude:
        whole_phase = pb.NetStateRule(phase=phase)
        excluded = whole_phase in layer.exclude
        layer.exclude.add(phase=TEST if phase == TRAIN else TRAIN)
        return not excluded
    if not layer.include:
        layer.include.add()
    for index, rule in reversed(list(enumerate(layer.include))):
        if rule.HasField("phase") and rule.phase != phase:
            del layer.include[index]
        else:
            rule.phase = phase
    return bool(layer.include)


def _copy_settings(layer: Message, fed: Message, path: PathLike) -> None:
    settings = getattr(layer, _SETTINGS[layer.type])
    if layer.type in ("Input", "DummyData"):
        sizes = [shape.dim[0] for shape in settings.shape if shape.dim]
        batch_size = next(iter([*sizes, *getattr(settings, "num", ())]), 1)
    else:
        batch_size = settings.batch_size
    if not 0 < batch_size < 2**31:
        raise NetError(f'layer "{layer.name}" has batch size {batch_size}; give it at least 1')
    fed.hdf5_data_param.source = os.fspath(path)
    fed.hdf5_data_param.batch_size = batch_size
    fed.hdf5_data_param.shuffle = getattr(settings, "shuffle", False)
    if layer.HasField("phase"):
        fed.phase = layer.phase
    transforms = layer.type in ("HDF5Data", "Data", "ImageData", "WindowData")
    if transforms and layer.transform_param.ListFields():
        fed.transform_param.CopyFrom(layer.transform_param)
        text = " ".join(to_text(layer.transform_param).split())
        logger.info('Layer "%s" applies its transform_param to "%s": %s', layer.name, path, text)
