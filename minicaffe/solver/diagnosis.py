"""Finding why training fails: where NaN or infinity came from, or why there is no loss."""

from collections.abc import Iterable

import numpy as np

from minicaffe.blob import Blob
from minicaffe.layers.base import Role
from minicaffe.net import Net
from minicaffe.net.definition import state_hint
from minicaffe.net.step import Step

_DIVERGED = "Training has most likely diverged: lower base_lr, or set clip_gradients"


def missing_loss(net: Net) -> str:
    """Say that a net has no loss, and which layer was most likely meant to be one."""
    ends = [step for step in net.steps if step.bottom and step.top]
    ends = [step for step in ends if step.top[0].name in net.outputs]
    meant = [step for step in ends if step.role is Role.LOSS or step.type == "Python"]
    advice = "Give the training net rather than the deploy file, or give a layer loss_weight: 1"
    if meant:
        advice = (
            f'If layer "{meant[-1].name}" ({meant[-1].type}) is the loss, give it loss_weight: 1'
        )
    where = f"{net.context.source}: the" if net.context.source else "The"
    rules = state_hint(net.definition)
    return f"{where} net has no loss, so there is nothing to minimise{rules}. {advice}."


def first_fault(blob: Blob) -> str | None:
    """Describe a blob's first value that is not finite, if it has one."""
    values = blob.read()
    finite = np.isfinite(values)
    if finite.all():
        return None
    index = np.unravel_index(finite.argmin(), values.shape)
    return f"{values[index]} in row {index[0]}" if index else str(values[()])


def diagnose(net: Net, trained: bool, updated: bool) -> str:
    """Name the first blob affected, in the order of computing, and the likely cause.

    `trained` says that some update has been made, and `updated` that one followed the last pass.
    """
    for step in net.steps:
        if not updated and (found := _in_weights([step])):
            return f"{found} {_DIVERGED if trained else 'Check the weights loaded, or the filler'}."
        for blob in step.top:
            if fault := first_fault(blob):
                return (
                    f'The first blob affected is "{blob.name}", from layer "{step.name}" '
                    f"({step.type}), with {fault}. {_cause(step, trained)}."
                )
    if found := _in_weights(net.steps):
        return f"{found} {_DIVERGED}; or a layer's gradient is undefined at its input."
    return f"{_DIVERGED}."


def _in_weights(steps: Iterable[Step]) -> str | None:
    for step in steps:
        for index, blob in enumerate(step.layer.blobs):
            if fault := first_fault(blob):
                return (
                    f'The first blob affected is weight blob {index} of layer "{step.name}", '
                    f"with {fault}."
                )
    return None


def _cause(step: Step, trained: bool) -> str:
    if not step.bottom:
        return "It is an input, so the data holds that value: repair or remove the record"
    domain = "this layer's input may be too large or outside its domain"
    return f"{_DIVERGED}; or {domain}" if trained else f"Nothing is trained yet, so {domain}"
