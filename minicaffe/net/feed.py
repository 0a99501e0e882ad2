"""Changing where a definition's data comes from."""

import logging
import os
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
from google.protobuf.message import Message

from minicaffe.data import handover
from minicaffe.data.dataset import Data, Dataset, open_data
from minicaffe.data.forms import array_names, parts_of
from minicaffe.data.lists import ImageList
from minicaffe.data.needs import Target
from minicaffe.data.stores import backend_of
from minicaffe.data.transform import CROP_FIELDS, PIXEL_FIELDS
from minicaffe.errors import DataError, MinicaffeError, NetError, format_shape
from minicaffe.layers.base import TEST, TRAIN, OpsLayer, Role
from minicaffe.layers.data.data import Data as DatabaseSource
from minicaffe.layers.data.pair_source import PairSource
from minicaffe.layers.registry import role_of, type_problem
from minicaffe.net.class_count import check_class_count
from minicaffe.net.definition import in_state, state_hint
from minicaffe.net.needs import needs_of
from minicaffe.net.roles import blank_layer, has_onnx_form, reads_data, waits_for_arrays
from minicaffe.net.survey import survey
from minicaffe.ops import Shape
from minicaffe.schema import pb, to_text

logger = logging.getLogger(__name__)


def open_for(definition: pb.NetParameter, data: Data) -> Dataset:
    """The data for the tops of the data and Input layers in the definition's state.

    Class names are numbered by its `class_name`, or else in sorted order.
    """
    specs = _layers_to_feed(definition, data)
    tops = dict.fromkeys(top for spec in specs for top in spec.top)
    needs = replace(needs_of(definition), tops=tuple(tops))
    dataset = open_data(data, needs)
    if isinstance(images := dataset.records, ImageList) and not os.path.exists(images.path(0)):
        return open_data(data, needs, root=specs[0].image_data_param.root_folder)
    return dataset


def feed_from(
    definition: pb.NetParameter, data: Data, phase: int, source: Path | None = None
) -> None:
    """Rewrite a NetParameter so that in one phase its data and Input layers read `data`.

    The data replaces only the source. Batch size and `transform_param` stay, so arrays hold what
    the old source held: pixels before crop, mean and scale. Training data that is sorted by class
    is shuffled. A DummyData layer is often a constant, and is replaced only if the data has all
    its tops. `source` is the net's file, beside which its mean image and old data may lie.
    """
    state = pb.NetState()
    state.CopyFrom(definition.state)
    had_state, definition.state.phase = definition.HasField("state"), phase
    try:
        if not _change_source(definition, data):
            _feed(definition, data, source)
    finally:
        definition.state.CopyFrom(state)
        if not had_state:
            definition.ClearField("state")


def _change_source(definition: pb.NetParameter, data: Data) -> bool:
    """Keep a layer that can read the data as it is: a database, or a list of label maps."""
    if not isinstance(data, str | os.PathLike):
        return False
    spec, *others = _layers_to_feed(definition, data)
    layer, path, phase = blank_layer(spec), Path(data), definition.state.phase
    is_list = path.is_file() and array_names(os.fspath(path)) is None
    is_database = isinstance(layer, DatabaseSource) and path.is_dir() and backend_of(path)
    if others or not (is_database or (isinstance(layer, PairSource) and is_list)):
        return False
    assert isinstance(layer, OpsLayer)
    fed, index = deepcopy(spec), list(definition.layer).index(spec)
    getattr(fed, layer.param_blocks[0]).source = os.fspath(path.absolute())
    _confine(fed, phase)
    if not _confine(spec, TEST if phase == TRAIN else TRAIN):
        del definition.layer[index]
    definition.layer.insert(index, fed)
    return True


def _feed(definition: pb.NetParameter, data: Data, source: Path | None) -> None:
    dataset, specs = open_for(definition, data), _layers_to_feed(definition, data)
    labelled = any(top in needs_of(definition).targets for top in dataset.tops[1:])
    if dataset.is_images and labelled and not dataset.arrays():
        raise DataError(f'"{dataset.source}" has no labels. Put one after each image\'s name.')
    _adopt_names(definition, dataset)
    check_class_count(definition, dataset)
    name, phase = handover.source_of(dataset), definition.state.phase
    shuffle = _needs_shuffling(definition, dataset, specs[0])
    # Layers that read an array file in order stay in step. Any others must become one.
    apart = len(specs) > 1 and not shuffle and array_names(dataset.source) is not None
    for spec in specs:
        tops = list(spec.top if apart else dataset.tops)
        if lacking := [top for top in spec.top if top not in dataset.tops]:
            raise DataError(f'The data has {", ".join(dataset.tops)}, and no "{lacking[0]}".')
        index = list(definition.layer).index(spec)
        fed = None
        if apart or spec is specs[0]:
            main = spec if apart else next((s for s in specs if tops[0] in s.top), spec)
            fed = _reader(main, dataset, name, shuffle, source)
            fed.top[:] = tops
            _confine(fed, phase)
            handover.offer(name, replace(needs_of(definition), tops=tuple(tops)), dataset)
        if not _confine(spec, TEST if phase == TRAIN else TRAIN):
            del definition.layer[index]
        if fed:
            definition.layer.insert(index, fed)


def _layers_to_feed(definition: pb.NetParameter, data: Data) -> list[pb.LayerParameter]:
    origins = [spec for spec in in_state(definition) if spec.top and not spec.bottom]
    specs = [spec for spec in origins if type_problem(spec.type) or _has_settings(spec)]
    specs = specs or [spec for spec in origins if reads_data(spec)]
    if constants := [spec for spec in specs if _has_settings(spec) and has_onnx_form(spec)]:
        if isinstance(data, Dataset | Mapping):
            names: set[str] | None = set(data.tops if isinstance(data, Dataset) else data)
        else:
            names = set(parts_of(data)) or array_names(os.fspath(data))
        if names is None:  # A table or images fill them only if there is nothing else to fill.
            names = {top for spec in specs for top in spec.top if constants == specs}
        specs = [spec for spec in specs if spec not in constants or names.issuperset(spec.top)]
    if not specs:
        title = f'"{data}"' if isinstance(data, str | os.PathLike) else "the data"
        raise NetError(
            f"Nothing can read {title}: the net has no data or Input layer in the "
            f"{pb.Phase.Name(definition.state.phase)} phase{state_hint(definition)}."
        )
    return specs


def _has_settings(spec: pb.LayerParameter) -> bool:
    """Whether it is an Input or data layer whose settings we know."""
    is_origin = role_of(spec.type) in (Role.INPUT, Role.SOURCE)
    return (
        is_origin and isinstance(layer := blank_layer(spec), OpsLayer) and bool(layer.param_blocks)
    )


def _adopt_names(definition: pb.NetParameter, dataset: Dataset) -> None:
    if dataset.class_names and list(definition.class_name) not in ([], dataset.class_names):
        if needs_of(definition).targets:
            raise DataError("The data's classes are not the net's; open it with open_for(net).")
    elif dataset.class_names:
        definition.class_name[:] = dataset.class_names
    if dataset.columns and not definition.columns:
        definition.columns = dataset.columns


def _needs_shuffling(
    definition: pb.NetParameter, dataset: Dataset, spec: pb.LayerParameter
) -> bool:
    """Whether training would see batches of one class, since neighbours mostly share labels."""
    needs, settings = needs_of(definition), _settings(spec)
    in_sequence = any(layer.type in ("LSTM", "RNN") for layer in definition.layer)
    if not needs.training or in_sequence or getattr(settings, "shuffle", False):
        return False
    tops = [top for top in needs.targets if top in dataset.tops]
    labels = dataset.labels(tops[0]) if tops else None
    if dataset.is_images and os.path.isdir(dataset.source):
        return True
    if labels is None or dataset.count <= _batch_size(settings):
        return False
    keys = labels @ np.sqrt(np.arange(2, labels.shape[1] + 2))
    shares = np.unique(keys, return_counts=True)[1] / len(keys)
    steps = np.diff(keys)
    is_sorted = np.count_nonzero(steps) < len(keys) * (1 - shares @ shares) / 3
    if needs.targets[tops[0]] is Target.VALUES or len(shares) < len(keys):
        is_sorted |= len(shares) > 1 and len(keys) > 20 and not steps.min() < 0 < steps.max()
    title = f'"{dataset.source}"' if dataset.source else "The data"
    if is_sorted and hasattr(settings, "shuffle") and settings.HasField("shuffle"):
        logger.warning(
            '%s is sorted by label, and layer "%s" says shuffle: false, so batches will hold one '
            "class each. Make it true.",
            *(title, spec.name),
        )
        return False
    if is_sorted and dataset.source:
        logger.info("%s is sorted by label, so it is shuffled for training.", title)
    return bool(is_sorted)


def _settings(spec: pb.LayerParameter) -> Message:
    if _has_settings(spec):
        layer = blank_layer(spec)
        assert isinstance(layer, OpsLayer)
        return layer.settings
    # Of a layer that we lack, the two settings that nearly all such layers spell alike.
    text = " ".join(to_text(spec).split())
    size = re.search(r"\bbatch_?size\W+(\d{1,9})", text)
    settings = pb.HDF5DataParameter(batch_size=int(size[1]) if size else 1)
    if re.search(r"\bshuffle\W+true", text, re.IGNORECASE):
        settings.shuffle = True
    return settings


def _reader(
    old: pb.LayerParameter, dataset: Dataset, name: str, shuffle: bool, source: Path | None
) -> pb.LayerParameter:
    """The layer that takes the place of `old`."""
    settings = _settings(old)
    batch_size = _batch_size(settings)
    if not 0 < batch_size < 2**31:
        raise NetError(f'layer "{old.name}" has batch size {batch_size}; give it at least 1')
    fed = pb.LayerParameter(name=old.name, include=old.include, exclude=old.exclude)
    fed.loss_weight.extend(old.loss_weight)
    if old.HasField("phase"):
        fed.phase = old.phase
    reading: pb.ImageDataParameter | pb.HDF5DataParameter
    if isinstance(dataset.records, ImageList):
        if dataset.tops[2:]:
            raise NetError(f'Images fill two tops, and the net also needs "{dataset.tops[2]}".')
        fed.type, reading = "ImageData", fed.image_data_param
        reading.CopyFrom(_image_settings(old, dataset.tops[0], source))
        if dataset.records.find.root and not os.path.isdir(dataset.records.source):
            reading.root_folder = dataset.records.find.root
    else:
        fed.type, reading = "HDF5Data", fed.hdf5_data_param
    reading.source, reading.batch_size = name, batch_size
    if shuffle or (hasattr(settings, "shuffle") and settings.HasField("shuffle")):
        reading.shuffle = shuffle or getattr(settings, "shuffle", False)
    if not _has_settings(old):
        logger.info(
            '"%s" takes the place of layer "%s" (%s), in batches of %d. Whatever else that layer '
            "did to its records is not done.",
            *(name, old.name, old.type, batch_size),
        )
    takes_any = _has_settings(old) and (waits_for_arrays(old) or has_onnx_form(old))
    if (dataset.is_images or not takes_any) and old.transform_param.ListFields():
        fed.transform_param.CopyFrom(_transform(old, dataset))
        text = " ".join(to_text(fed.transform_param).split())
        logger.info('Layer "%s" applies its transform_param to "%s": %s', old.name, name, text)
    return fed


def _transform(old: pb.LayerParameter, dataset: Dataset) -> pb.TransformationParameter:
    """The old layer's. A fork's layer crops and mirrors its boxes or label maps with the pictures,
    which the new one cannot, so then only the steps that leave pixels in place are kept."""
    kept = pb.TransformationParameter()
    kept.CopyFrom(old.transform_param)
    labels = [] if isinstance(dataset.records, ImageList) else dataset.records.shapes[1:]
    is_plain = old.type in ("Data", "ImageData", "WindowData", "HDF5Data", "MemoryData", "Input")
    if not is_plain:
        stays = PIXEL_FIELDS + ("mirror", "crop_size") * all(prod(shape) == 1 for shape in labels)
        for field, _ in kept.ListFields():
            if field.name not in stays:
                logger.warning('Layer "%s": %s is not applied to --data.', old.name, field.name)
                kept.ClearField(field.name)
    return kept


def _image_settings(old: pb.LayerParameter, top: str, source: Path | None) -> pb.ImageDataParameter:
    """The size and channels of the old layer's records, before any crop."""
    settings = pb.ImageDataParameter()
    if old.HasField("image_data_param"):
        settings.CopyFrom(old.image_data_param)
        settings.ClearField("root_folder")
        return settings
    spec = pb.LayerParameter()
    spec.CopyFrom(old)
    for field in ("include", "exclude"):
        spec.ClearField(field)
    cropped = _shape(spec, top, source)
    for field in ("crop_size", "resize_param", *CROP_FIELDS):
        spec.transform_param.ClearField(field)  # type: ignore[arg-type]
    if not spec.transform_param.ListFields():
        spec.ClearField("transform_param")
    if not (shape := _shape(spec, top, source) or cropped):
        logger.warning('Layer "%s" states no size, so images keep theirs, in colour.', old.name)
        return settings
    if len(shape) != 4 or shape[1] not in (1, 3):
        raise NetError(
            f'"{top}" is {format_shape(shape)}, which is not a batch of images. Give a table or '
            "arrays; `minicaffe extract` makes features from images."
        )
    return pb.ImageDataParameter(is_color=shape[1] == 3, new_height=shape[2], new_width=shape[3])


def _shape(spec: pb.LayerParameter, top: str, source: Path | None) -> Shape:
    try:
        return survey(pb.NetParameter(layer=[spec]), source).layers[0].tops[top] or ()
    except MinicaffeError:
        return ()


def _confine(layer: pb.LayerParameter, phase: int) -> bool:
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


def _batch_size(settings: Message) -> int:
    """From the settings of an Input or data layer, which state it or else state whole shapes."""
    if hasattr(settings, "batch_size"):
        return settings.batch_size
    sizes = [shape.dim[0] for shape in getattr(settings, "shape", ()) if shape.dim]
    return next(iter([*sizes, *getattr(settings, "num", ())]), 1)
