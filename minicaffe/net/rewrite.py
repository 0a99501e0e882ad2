"""Edits to a definition: keeping the part that inference needs, and changing where data enters."""

import logging
import os
from collections.abc import Mapping, Sequence

from google.protobuf.message import Message

from minicaffe.data.arrays import ArrayFile, array_file_kind
from minicaffe.data.lists import read_file_list
from minicaffe.errors import NetError, suggest
from minicaffe.files import PathLike
from minicaffe.layers.base import TEST, TRAIN, OpsLayer, Role
from minicaffe.layers.registry import role_of
from minicaffe.net.definition import active_layers, check_types, only_inputs_problem, state_hint
from minicaffe.net.roles import (
    blank_layer,
    has_onnx_form,
    is_loss_or_metric,
    takes_samples,
    waits_for_arrays,
)
from minicaffe.ops import Shape
from minicaffe.schema import pb, to_text

logger = logging.getLogger(__name__)


def _without_scoring(specs: list[pb.LayerParameter]) -> list[pb.LayerParameter]:
    kept, read = list[pb.LayerParameter](), set[str]()
    for spec in reversed(specs):
        if read.intersection(spec.top) or not is_loss_or_metric(spec):
            if not spec.top:  # a sink, which must not write its file again
                spec = pb.LayerParameter(name=spec.name, type="Silence", bottom=spec.bottom)
            kept.append(spec)
            read.update(spec.bottom)
    return kept[::-1]


def _leading_to(specs: list[pb.LayerParameter], blobs: Sequence[str]) -> list[pb.LayerParameter]:
    known = [name for spec in specs for name in spec.top]
    for name in blobs:
        if name not in known:
            raise NetError(f'the net has no blob "{name}"{suggest(name, known)}')
    kept, needed = [], set(blobs)
    for spec in reversed(specs):
        if needed.intersection(spec.top):
            kept.append(spec)
            needed.update(spec.bottom)
    return kept[::-1]


def _with_layers(definition: pb.NetParameter, specs: list[pb.LayerParameter]) -> pb.NetParameter:
    result = pb.NetParameter(name=definition.name, class_name=definition.class_name, layer=specs)
    for spec in result.layer:
        for field in ("include", "exclude"):
            spec.ClearField(field)
    return result


def _active(definition: pb.NetParameter) -> list[pb.LayerParameter]:
    """Copies of the layers in the definition's state. Those that name no phase will run in TEST."""
    copy = pb.NetParameter()
    copy.CopyFrom(definition)
    unnamed = [spec for spec in copy.layer if not spec.HasField("phase")]
    specs = active_layers(copy)
    if problem := only_inputs_problem(specs, copy):
        raise NetError(problem)
    for spec in unnamed:
        spec.ClearField("phase")
    return specs


def inference_part(definition: pb.NetParameter, blobs: Sequence[str] = ()) -> pb.NetParameter:
    """The layers of the definition's state that lead to `blobs`; by default, all but the losses
    and accuracies. Data layers stay."""
    specs = _active(definition)
    if blobs:
        specs = _leading_to(specs, blobs)
    check_types(specs)
    return _with_layers(definition, specs if blobs else _without_scoring(specs))


def input_names(part: pb.NetParameter, blobs: Sequence[str] = ()) -> list[str]:
    """The tops of Input and data layers that are computed on, or are among `blobs`."""
    needed = {name for spec in part.layer if spec.top for name in spec.bottom}.union(blobs)
    tops = [name for spec in filter(takes_samples, part.layer) for name in spec.top]
    return [name for name in tops if name in needed or not needed]


def joined(first: pb.NetParameter, second: pb.NetParameter) -> pb.NetParameter:
    """One net from two, where the inputs of `second` are blobs of `first`."""
    inputs = input_names(inference_part(second))
    head = [spec for spec in _active(second) if not takes_samples(spec)]
    return _with_layers(second, [*inference_part(first, inputs).layer, *head])


def with_inputs(
    part: pb.NetParameter, shapes: Mapping[str, Shape], blobs: Sequence[str] = ()
) -> pb.NetParameter:
    """Turn the data layers of an `inference_part` into Input layers, and set the inputs' shapes.

    Tops that nothing computes on, such as labels, are dropped unless `blobs` names them.
    """
    needed = input_names(part, blobs)
    specs, dropped = [], set[str]()
    for spec in part.layer:
        if not takes_samples(spec):
            specs.append(spec)
            continue
        declared = [tuple(shape.dim) for shape in spec.input_param.shape]
        source = pb.LayerParameter(name=spec.name, type="Input")
        for index, name in enumerate(spec.top):
            if name not in needed:
                dropped.add(name)
                continue
            if name not in shapes and not declared:
                raise NetError(
                    f'layer "{spec.name}" does not say what shape "{name}" has; '
                    f"give it with --shape {name}=N,C,H,W"
                )
            source.top.append(name)
            shape = shapes[name] if name in shapes else declared[index % len(declared)]
            source.input_param.shape.add(dim=shape)
        specs += [source] if source.top else []
    result = _with_layers(part, [s for s in specs if s.top or not dropped.issuperset(s.bottom)])
    for spec in result.layer:
        spec.bottom[:] = [name for name in spec.bottom if name not in dropped]
    return result


def serve_in_order(spec: pb.LayerParameter, batch_size: int | None = None) -> None:
    """Make a data layer serve its records as they are stored, unmirrored."""
    for block, settings in spec.ListFields():
        if block.name.endswith("_param"):
            fields = settings.DESCRIPTOR.fields_by_name
            for name in {"shuffle", "rand_skip", "mirror"}.intersection(fields):
                settings.ClearField(name)
            if batch_size and "batch_size" in fields:
                settings.batch_size = batch_size


def feed_from(definition: pb.NetParameter, path: PathLike, phase: int) -> None:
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
        if role_of(layer.type) not in (Role.INPUT, Role.SOURCE):
            continue
        old = blank_layer(layer)
        if not isinstance(old, OpsLayer) or (has_onnx_form(layer) and set(layer.top) - names):
            continue
        fed = pb.LayerParameter(
            name=layer.name, type="HDF5Data", top=layer.top, loss_weight=layer.loss_weight
        )
        fed.include.extend(layer.include)
        fed.exclude.extend(layer.exclude)
        if not _confine(fed, phase):
            continue
        _copy_settings(old, fed, path)
        if not _confine(layer, TEST if phase == TRAIN else TRAIN):
            del definition.layer[index]
        definition.layer.insert(index, fed)
        replaced += 1
    if not replaced:
        raise NetError(
            f'Nothing can read "{path}": the net has no data or Input layer in the '
            f"{pb.Phase.Name(phase)} phase{state_hint(definition)}."
        )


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


def _copy_settings(old: OpsLayer, fed: pb.LayerParameter, path: PathLike) -> None:
    layer, settings = old.layer_param, old.settings
    batch_size = _batch_size(settings)
    if not 0 < batch_size < 2**31:
        raise NetError(f'layer "{layer.name}" has batch size {batch_size}; give it at least 1')
    fed.hdf5_data_param.source = os.fspath(path)
    fed.hdf5_data_param.batch_size = batch_size
    if hasattr(settings, "shuffle"):
        fed.hdf5_data_param.shuffle = settings.shuffle
    if layer.HasField("phase"):
        fed.phase = layer.phase
    transforms = "transform_param" in old.param_blocks and not waits_for_arrays(layer)
    if transforms and layer.transform_param.ListFields():
        fed.transform_param.CopyFrom(layer.transform_param)
        text = " ".join(to_text(layer.transform_param).split())
        logger.info('Layer "%s" applies its transform_param to "%s": %s', layer.name, path, text)
