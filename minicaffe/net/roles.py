"""What a layer is for, told from its definition before anything is built."""

from minicaffe.layers.base import Context, Layer, Role
from minicaffe.layers.data.memory_data import MemoryData
from minicaffe.layers.registry import create_layer, role_of, type_problem
from minicaffe.net.step import Step
from minicaffe.ops import Shape
from minicaffe.schema import pb

LINKS = {"SoftmaxWithLoss": "Softmax", "SigmoidCrossEntropyLoss": "Sigmoid"}
"""The layer that turns a loss's scores into probabilities."""


def blank_layer(spec: pb.LayerParameter) -> Layer:
    """The layer before set-up, to read its abilities from. Nothing is imported or opened."""
    return (Layer if type_problem(spec.type) else create_layer)(spec, Context(dry=True))


def has_onnx_form(spec: pb.LayerParameter) -> bool:
    return type(blank_layer(spec)).to_onnx is not Layer.to_onnx


def role_in_net(spec: pb.LayerParameter) -> Role:
    """The role of the layer's type. A Python layer's type tells nothing, and other users' layers
    need not declare a role, so one with no ONNX form is judged by its wiring."""
    role = role_of(spec.type)
    if role is Role.COMPUTE:  # The type may be that of a function which chooses the class.
        role = type(blank_layer(spec)).role
    if role is not Role.COMPUTE:
        return role
    if not spec.bottom and not has_onnx_form(spec):
        return Role.SOURCE
    if any(spec.loss_weight) and not has_onnx_form(spec):
        return Role.LOSS
    return role


def reads_data(spec: pb.LayerParameter) -> bool:
    """Whether a layer is a source of samples. One with an ONNX form makes constants instead."""
    return role_in_net(spec) is Role.SOURCE and not has_onnx_form(spec)


def takes_samples(spec: pb.LayerParameter) -> bool:
    """Whether samples enter the net here, from the user or from the layer's own data."""
    return role_in_net(spec) is Role.INPUT or reads_data(spec)


def waits_for_arrays(spec: pb.LayerParameter) -> bool:
    """Whether a layer has nothing to serve until a program fills it."""
    role = role_of(spec.type)
    return role is Role.INPUT or (role is Role.SOURCE and isinstance(blank_layer(spec), MemoryData))


def is_loss_or_metric(spec: pb.LayerParameter) -> bool:
    return role_in_net(spec) in (Role.LOSS, Role.METRIC)


def is_multi_label_loss(spec: pb.LayerParameter, scores: Shape) -> bool:
    """Whether a layer trains scores of this shape to give each sample any number of classes.

    Over a map, sigmoid cross-entropy trains a segmentation instead.
    """
    if spec.type == "SigmoidCrossEntropyLoss":
        return set(scores[2:]) <= {1}
    return spec.type == "HingeLossMultiLabel"


def keeps_state(step: Step) -> bool:
    """Whether it is a layer, such as a recurrent one, that starts where its last pass ended."""
    return step.role is Role.COMPUTE and bool(step.layer.saved_state())
