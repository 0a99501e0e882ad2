"""The part of a net that inference needs: no data layers, no losses, nothing that is not read."""

import logging
from collections.abc import Mapping, Sequence

from minicaffe.errors import ExportError, NetError, suggest
from minicaffe.layers.base import TEST, Context, Layer, Role
from minicaffe.layers.registry import create_layer
from minicaffe.net import Net
from minicaffe.net.definition import active_layers, check_types
from minicaffe.net.step import Step
from minicaffe.ops import Shape
from minicaffe.ops.cpu import CpuOps
from minicaffe.random import Random
from minicaffe.runtime import Device
from minicaffe.schema import Message, pb

logger = logging.getLogger(__name__)

_BORROW_ABOVE = 2**16  # Smaller blobs may be running statistics, which a forward pass changes.


def _instance(spec: Message) -> Layer:
    """The layer before set-up, to read its abilities from. Nothing is imported or opened."""
    return create_layer(spec, Context(dry=True))


def _exports(layer: Layer) -> bool:
    return type(layer).to_onnx is not Layer.to_onnx


def reads_data(spec: Message) -> bool:
    """Whether a layer brings samples into the net by itself."""
    if spec.bottom:
        return False
    layer = _instance(spec)
    return not (layer.role is Role.INPUT or _exports(layer))


def _judges(spec: Message, training: bool) -> bool:
    """Whether a layer scores the net's results rather than computing them."""
    layer = _instance(spec)
    if _exports(layer):
        return training and layer.role is Role.LOSS
    return bool(layer.role is Role.LOSS or layer.no_gradient_bottoms or any(spec.loss_weight))


def _without_judges(specs: list[Message]) -> list[Message]:
    training = any(map(reads_data, specs))
    kept, read = list[Message](), set[str]()
    for spec in reversed(specs):
        if read.intersection(spec.top) or not _judges(spec, training):
            if not spec.top:  # a sink, which must not write its file again
                spec = pb.LayerParameter(name=spec.name, type="Silence", bottom=spec.bottom)
            kept.append(spec)
            read.update(spec.bottom)
    return kept[::-1]


def _leading_to(specs: list[Message], blobs: Sequence[str]) -> list[Message]:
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


def _with_layers(definition: Message, specs: list[Message]) -> Message:
    result = pb.NetParameter(name=definition.name, layer=specs)
    for spec in result.layer:
        for field in ("include", "exclude"):
            spec.ClearField(field)
    return result


def _active(definition: Message) -> list[Message]:
    """Copies of the layers in the definition's state. Those that name no phase will run in TEST."""
    copy = pb.NetParameter()
    copy.CopyFrom(definition)
    unnamed = [spec for spec in copy.layer if not spec.HasField("phase")]
    specs = active_layers(copy)
    for spec in unnamed:
        spec.ClearField("phase")
    return specs


def inference_part(definition: Message, blobs: Sequence[str] = ()) -> Message:
    """The layers of the definition's state that lead to `blobs`; by default, all but the losses
    and accuracies. Data layers stay."""
    specs = _active(definition)
    if blobs:
        specs = _leading_to(specs, blobs)
    check_types(specs)
    return _with_layers(definition, specs if blobs else _without_judges(specs))


def _feeds(spec: Message) -> bool:
    return not spec.bottom and (spec.type == "Input" or reads_data(spec))


def input_names(part: Message, blobs: Sequence[str] = ()) -> list[str]:
    """The tops of Input and data layers that are computed on, or are among `blobs`."""
    needed = {name for spec in part.layer if spec.top for name in spec.bottom}.union(blobs)
    tops = [name for spec in filter(_feeds, part.layer) for name in spec.top]
    return [name for name in tops if name in needed or not needed]


def joined(first: Message, second: Message) -> Message:
    """One net from two, where the inputs of `second` are blobs of `first`."""
    inputs = input_names(inference_part(second))
    head = [spec for spec in _active(second) if not _feeds(spec)]
    return _with_layers(second, [*inference_part(first, inputs).layer, *head])


def with_inputs(part: Message, shapes: Mapping[str, Shape], blobs: Sequence[str] = ()) -> Message:
    """Turn the data layers of an `inference_part` into Input layers, and set the inputs' shapes.

    Tops that nothing computes on, such as labels, are dropped unless `blobs` names them.
    """
    needed = input_names(part, blobs)
    specs, dropped = [], set[str]()
    for spec in part.layer:
        if not _feeds(spec):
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


def require_exportable(definition: Message) -> None:
    """Name every layer that has no ONNX form, before anything is built."""
    computing = [spec for spec in definition.layer if spec.top and not _feeds(spec)]
    if stuck := [spec for spec in computing if not _exports(_instance(spec))]:
        listed = ", ".join(f'"{spec.name}" ({spec.type})' for spec in stuck[:10])
        raise ExportError(
            f"these layers have no ONNX form: {listed}. Export the net up to them by naming "
            "earlier blobs, with --blobs or `outputs`"
        )


def report_transforms(part: Message) -> None:
    """Say which preprocessing leaves with the data layers."""
    for spec in filter(reads_data, part.layer):
        if fields := [field.name for field, _ in spec.transform_param.ListFields()]:
            logger.warning(
                'The result starts after data layer "%s", so apply its transform_param (%s) to '
                "the input yourself.",
                *(spec.name, ", ".join(fields)),
            )


def _identity(step: Step) -> tuple[str, ...]:
    return step.name, step.type, *step.layer_param.top


def deploy_twin(
    net: Net, blobs: Sequence[str] = (), *, independent: bool = False, steady: bool = False
) -> Net:
    """A net of its own on the CPU, in the TEST phase, with `net`'s weights, shapes and inputs.

    Unless `independent`, it reads the large weights where they are, so they must not change.
    If `steady`, no Dropout samples.
    """
    part = inference_part(net.definition, blobs)
    report_transforms(part)
    for spec in part.layer:
        spec.ClearField("blobs")
        if steady and spec.HasField("dropout_param"):
            spec.dropout_param.ClearField("sample_weights_test")
    definition = with_inputs(part, {name: blob.shape for name, blob in net.blobs.items()}, blobs)
    require_exportable(definition)
    context = Context(Device(CpuOps()), Random(1), net.context.source, fill=False)
    twin = Net(definition, TEST, context=context)
    originals = iter(net.steps)  # in the same order, and names may repeat
    for step in [step for step in twin.steps if step.layer.blobs]:
        original = next(s for s in originals if _identity(s) == _identity(step))
        for blob, source in zip(step.layer.blobs, original.layer.blobs, strict=True):
            if independent or blob.count <= _BORROW_ABOVE:
                blob.data = source.read()
            else:
                blob.bind(source.read())
    twin.untrained.clear()
    for name in twin.inputs:
        twin.blobs[name].data = net.blobs[name].read()
    return twin
