"""What a definition says about the data that it takes."""

from math import prod
from typing import NamedTuple

from minicaffe.data.needs import Needs, Target
from minicaffe.layers.base import TRAIN, Role
from minicaffe.layers.registry import role_of
from minicaffe.net.definition import in_state
from minicaffe.schema import pb

_TARGETS = {
    **dict.fromkeys(("SoftmaxWithLoss", "HingeLoss", "MulticlassHingeLoss"), Target.CLASS),
    **dict.fromkeys(("MultinomialLogisticLoss", "InfogainLoss", "Accuracy"), Target.CLASS),
    **dict.fromkeys(("HingeLossMultiLabel", "SigmoidCrossEntropyLoss"), Target.CLASSES),
    "EuclideanLoss": Target.VALUES,
}
_BLOCKS = {"InnerProduct": "inner_product_param", "Convolution": "convolution_param"}
_KEEP_CHANNELS = {"ReLU", "Sigmoid", "TanH", "Softmax", "Dropout", "BatchNorm", "Scale", "Pooling"}


class Head(NamedTuple):
    """A layer that gives a score for each class or target of the top `label`."""

    label: str
    field: str
    """Its number of outputs, as --set names it."""
    outputs: int
    is_map: bool


def _scorers(specs: list[pb.LayerParameter]) -> list[pb.LayerParameter]:
    """The losses and accuracies whose labels come straight from a data or Input layer."""
    tops = {top for spec in specs if not spec.bottom for top in spec.top}
    return [s for s in specs if s.type in _TARGETS and s.bottom[1:] and s.bottom[1] in tops]


def heads(definition: pb.NetParameter) -> list[Head]:
    specs, found = in_state(definition), []
    for scorer in _scorers(specs):
        blob = scorer.bottom[0]
        for spec in (spec for spec in reversed(specs) if spec.bottom):
            if blob in spec.top and spec.type in _BLOCKS:
                block = _BLOCKS[spec.type]
                field, outputs = f"{spec.name}.{block}.num_output", getattr(spec, block).num_output
                is_map = spec.type == "Convolution" or spec.inner_product_param.axis != 1
                found.append(Head(scorer.bottom[1], field, outputs, is_map))
            if blob in spec.top and spec.type not in _KEEP_CHANNELS:
                break
            blob = spec.bottom[0] if blob in spec.top else blob
    return list(dict.fromkeys(found))


def needs_of(definition: pb.NetParameter) -> Needs:
    """All but the `tops`, which depend on the layer that asks."""
    specs = in_state(definition)
    scorers = _scorers(specs)
    losses = [spec for spec in scorers if role_of(spec.type) is Role.LOSS] or scorers
    main = losses[-1] if losses else pb.LayerParameter()
    settings = main.loss_param
    shapes = [tuple(shape.dim[1:]) for spec in specs for shape in spec.input_param.shape]
    shape = shapes[0] if shapes else ()
    return Needs(
        class_names=tuple(definition.class_name),
        columns=definition.columns,
        width=prod(shape) if shape else 0,
        takes_images=any(spec.type in ("ImageData", "Convolution") for spec in specs),
        targets={spec.bottom[1]: _TARGETS[spec.type] for spec in (*scorers, *losses)},
        outputs=next((head.outputs for head in reversed(heads(definition))), 0),
        absent=-1 if main.type == "HingeLossMultiLabel" or settings.signed_labels else 0,
        ignored=settings.ignore_label if settings.HasField("ignore_label") else None,
        training=definition.state.phase == TRAIN,
    )
