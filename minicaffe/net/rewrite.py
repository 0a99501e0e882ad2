"""Edits to a definition: keeping the part that inference needs, and giving it inputs."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

from minicaffe.errors import NetError, suggest
from minicaffe.net.definition import active_layers, check_types, only_inputs_problem
from minicaffe.net.roles import (
    is_loss_or_metric,
    takes_samples,
)
from minicaffe.ops import Shape
from minicaffe.schema import pb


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
    if definition.columns:
        result.columns = definition.columns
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
    check_types([spec for spec in specs if spec.bottom])  # Inputs may yet replace the others.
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


def keep_preprocessing(reader: pb.LayerParameter, source: pb.LayerParameter) -> None:
    """Caffe ignores these blocks on an Input layer, and `predict` applies them."""
    transform = deepcopy(reader.transform_param)
    transform.ClearField("mirror")
    if transform.ListFields():
        source.transform_param.CopyFrom(transform)
    if reader.image_data_param.new_height and transform.crop_size:
        source.image_data_param.new_height = reader.image_data_param.new_height
        source.image_data_param.new_width = reader.image_data_param.new_width
    if reader.image_data_param.antialias:
        source.image_data_param.antialias = True


def serve_in_order(spec: pb.LayerParameter, batch_size: int | None = None) -> None:
    """Make a data layer serve its records as they are stored, unmirrored."""
    for block, settings in spec.ListFields():
        if block.name.endswith("_param"):
            fields = settings.DESCRIPTOR.fields_by_name
            for name in {"shuffle", "rand_skip", "mirror"}.intersection(fields):
                settings.ClearField(name)
            if batch_size and "batch_size" in fields:
                settings.batch_size = batch_size
