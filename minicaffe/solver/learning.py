"""Telling before the first step that a net cannot learn.

Units that start with equal weights part only if their gradients differ. They never do if the next
weights are all equal too, and a ReLU passes no gradient at all to units that give 0. So each blob
gets a state, in forward order. A path that goes round the fault, as a shortcut does, clears it.
"""

from collections.abc import Iterator
from enum import IntEnum

from minicaffe.blob import Blob
from minicaffe.net import Net
from minicaffe.net.step import Step
from minicaffe.schema import pb
from minicaffe.solver.diagnosis import missing_loss
from minicaffe.solver.rates import uses_base_lr
from minicaffe.solver.settings import only_scores

_KEEP_ZERO = """ReLU PReLU ELU TanH AbsVal Pooling LRN BatchNorm Scale Dropout Split Slice Concat
    Eltwise Flatten Reshape Crop""".split()  # noqa: SIM905


class _State(IntEnum):
    VARIED = 0
    EQUAL = 1  # Every unit gives the same.
    ZERO = 2
    STUCK = 3  # No training will change that.


def obstacles(net: Net, param: pb.SolverParameter) -> Iterator[str]:
    """Each reason why training would be in vain, with its remedy."""
    if only_scores(param):
        return
    if not net.losses:
        yield missing_loss(net)
        return
    if param.base_lr == 0 and uses_base_lr(param):
        yield "The net cannot learn, because base_lr is 0. Give it a rate, such as 0.001."
    if net.learnables and not any(each.lr_mult for each in net.learnables):
        yield (
            "The net cannot learn, because every lr_mult is 0. Give lr_mult: 1 to the layers "
            "that are to be trained."
        )
    if names := _stuck_layers(net):
        listed = ", ".join(f'"{name}"' for name in names)
        yield (
            f"The net cannot learn, because the weights of {listed} start all equal, so its "
            'hidden units never come to differ. Put weight_filler { type: "xavier" } beside '
            "num_output in each of those layers, or load trained weights with -weights."
        )


def _stuck_layers(net: Net) -> list[str]:
    """The layers whose weights are all equal, if that leaves every loss stuck."""
    states, names = dict[Blob, _State](), []
    for index, step in enumerate(net.steps):
        fixed = step.layer.no_gradient_bottoms
        given = [states[blob] for i, blob in enumerate(step.bottom) if i not in fixed]
        if not _mixes_units(step):
            state = _passed_on(step, min(given, default=_State.VARIED))
        elif index in net.untrained and all(map(_is_uniform, step.layer.blobs)):
            names.append(step.name)
            state = _State.STUCK if any(given[:1]) else _first_state(step)
        else:
            state = _State.STUCK if given[:1] == [_State.STUCK] else _State.VARIED
        states.update(dict.fromkeys(step.top, state))
    return names if all(states[blob] is _State.STUCK for _, blob, _ in net.losses) else []


def _mixes_units(step: Step) -> bool:
    blobs = step.layer.blobs
    if not blobs or len(blobs[0].shape) < 2 or step.type in ("Scale", "Bias", "BN"):
        return False
    # A constant filter for each channel, as in upsampling, keeps the channels apart.
    channels = {blob.shape[1:2] for blob in step.bottom + step.top}
    depthwise = blobs[0].shape[1] == 1 and channels == {blobs[0].shape[:1]}
    return not (depthwise and blobs[0].read().any())


def _first_state(step: Step) -> _State:
    if not any(blob.read().any() for blob in step.layer.blobs):
        return _State.ZERO
    return _State.EQUAL if step.layer.blobs[0].shape[0] > 1 else _State.VARIED


def _passed_on(step: Step, state: _State) -> _State:
    """Through a layer that treats each unit by itself."""
    if state in (_State.VARIED, _State.STUCK):
        return state
    blobs = step.layer.blobs
    if step.type == "Python" or not all(map(_is_uniform, blobs)):
        return _State.VARIED
    if state is _State.ZERO and step.type == "ReLU":
        return state if step.layer_param.relu_param.negative_slope else _State.STUCK
    shifted = any(blob.read().any() for blob in blobs[1:])
    if state is _State.ZERO and step.type in _KEEP_ZERO and not shifted:
        return state
    return _State.VARIED if step.type == "Dropout" else _State.EQUAL


def _is_uniform(blob: Blob) -> bool:
    values = blob.read().reshape(-1)
    return bool((values[:2] == values[:1]).all() and (values == values[:1]).all())
