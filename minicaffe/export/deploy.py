"""The part of a net that inference needs: no data layers, no losses, nothing that is not read."""

import logging
from collections.abc import Mapping, Sequence

from minicaffe.errors import NetError, suggest
from minicaffe.layers.base import TEST, Context, Layer
from minicaffe.layers.registry import create_layer
from minicaffe.net import Net
from minicaffe.net.definition import active_layers, check_types
from minicaffe.net.step import Step
from minicaffe.ops import Shape
from minicaffe.ops.cpu import CpuOps
from minicaffe.random import Random
from minicaffe.runtime import Place
from minicaffe.schema import Message, pb

logger = logging.getLogger(__name__)

_BORROW_ABOVE = 2**16  # Smaller blobs may be running statistics, which a forward pass changes.


def _instance(spec: Message) -> Layer:
    """The layer before set-up, to read its abilities from. Nothing is imported or opened."""
    return create_layer(spec, Context(dry=True, room=0))


def _exports(layer: Layer) -> bool:
    return type(layer).to_onnx is not Layer.to_onnx


def reads_data(spec: Message) -> bool:
    """Whether a layer brings samples into the net by itself."""
    if spec.bottom:
        return False
    layer = _instance(spec)
    return not (layer.is_input or _exports(layer))


def _judges(spec: Message, training: bool) -> bool:
    """Whether a layer scores the net's results rather than computing them."""
    layer = _instance(spec)
    if _exports(layer):
        return training and layer.is_loss
    return bool(layer.is_loss or layer.label_bottoms or any(spec.loss_weight))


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


def inference_part(definition: Message, blobs: Sequence[str] = ()) -> Message:
    """The layers of the definition's state that lead to `blobs`; by default, all but the losses
    and accuracies. Data layers stay."""
    copy = pb.NetParameter()
    copy.CopyFrom(definition)
    specs = active_layers(copy)
    if blobs:
        specs = _leading_to(specs, blobs)
    check_types(specs)
    return _with_layers(definition, specs if blobs else _without_judges(specs))


def with_inputs(part: Message, shapes: Mapping[str, Shape], blobs: Sequence[str] = ()) -> Message:
    """Turn the data layers of an `inference_part` into Input layers, and set the inputs' shapes.

    Tops that nothing computes on, such as labels, are dropped unless `blobs` names them.
    """
    needed = {name for spec in part.layer if spec.top for name in spec.bottom}.union(blobs)
    specs, dropped = [], set[str]()
    for spec in part.layer:
        if spec.bottom or not (reads_data(spec) or spec.type == "Input"):
            specs.append(spec)
            continue
        declared = [tuple(shape.dim) for shape in spec.input_param.shape]
        source = pb.LayerParameter(name=spec.name, type="Input")
        for index, name in enumerate(spec.top):
            if name not in needed and needed:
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


def deploy_twin(net: Net, blobs: Sequence[str] = (), *, independent: bool = False) -> Net:
    """A net of its own on the CPU, in the TEST phase, with `net`'s weights, shapes and inputs.

    Unless `independent`, it reads the large weights where they are, so they must not change.
    """
    part = inference_part(net.definition, blobs)
    report_transforms(part)
    for spec in part.layer:
        spec.ClearField("blobs")
        if spec.phase != TEST and net.phase != TEST:
            spec.ClearField("phase")
    definition = with_inputs(part, {name: blob.shape for name, blob in net.blobs.items()}, blobs)
    # A dry net is not filled, which saves drawing weights that are about to be replaced.
    context = Context(Place(CpuOps()), Random(1), net.context.source, dry=True)
    twin = Net(definition, TEST, context=context)
    twin.context.dry = False
    originals = iter(net.steps)  # in the same order, and names may repeat
    for step in [step for step in twin.steps if step.layer.blobs]:
        original = next(s for s in originals if _identity(s) == _identity(step))
        for blob, source in zip(step.layer.blobs, original.layer.blobs, strict=True):
            if independent or blob.count <= _BORROW_ABOVE:
                blob.data = source.read()
            else:
                blob.borrow(source.read())
    twin.untrained.clear()
    for name in twin.inputs:
        twin.blobs[name].data = net.blobs[name].read()
    return twin
