"""Deciding which gradients are needed, and keeping the data that they need."""

from collections import defaultdict

from minicaffe.blob import Blob
from minicaffe.net.step import Rescue, Step


def plan_backward(steps: list[Step], force: bool) -> None:
    """A layer runs backward if it lies between a learned blob and a loss, or under `force`."""
    varies: set[Blob] = set()
    for step in steps:
        specs = step.layer_param.param
        learned = [i >= len(specs) or specs[i].lr_mult != 0 for i in range(len(step.layer.blobs))]
        step.layer.param_propagate_down = [force or flag for flag in learned]
        upstream = [blob in varies for blob in step.bottom]
        step.propagate_down = list(step.layer_param.propagate_down) or upstream
        step.runs_backward = any(learned) or any(upstream) or any(step.propagate_down)
        if step.runs_backward:
            varies.update(step.top)

    receives: set[Blob] = set()  # blobs whose diff a later layer writes
    for step in reversed(steps):
        labels = step.layer.no_gradient_bottoms
        if not (any(step.loss_weights) or receives.intersection(step.top)):
            step.runs_backward = False
        receives.difference_update(step.top)
        step.propagate_down = [
            index not in labels and (force or (flag and step.runs_backward))
            for index, flag in enumerate(step.propagate_down)
        ]
        step.runs_backward |= force
        step.layer.runs_backward = step.runs_backward
        receives.update(b for b, flag in zip(step.bottom, step.propagate_down, strict=True) if flag)


def plan_rescues(steps: list[Step]) -> None:
    """Find data that backward reads after an in-place layer has overwritten it.

    Caffe computes such gradients from the wrong values, as with Sigmoid then in-place Dropout.
    """
    storage: dict[Blob, Blob] = {}
    readers: dict[Blob, list[tuple[Step, str, int]]] = defaultdict(list)

    def note(step: Step, side: str) -> None:
        if step.runs_backward and side in step.layer.backward_reads:
            for index, blob in enumerate(step.seen[side]):
                readers[storage.get(blob, blob)].append((step, side, index))

    for step in steps:
        if step.layer.aliases_bottom:
            storage.update(dict.fromkeys(step.top, storage.get(step.inputs[0], step.inputs[0])))
        note(step, "bottom")
        for index in step.in_place:
            blob = step.top[index]
            if waiting := readers.pop(storage.get(blob, blob), None):
                step.rescues.append(Rescue(blob, waiting))
                for reader, _, _ in waiting:
                    reader.overwritten = True
        note(step, "top")


def share_diffs(steps: list[Step]) -> None:
    """Let a branch of a Split use its reader's diff, where backward would only copy that.

    A Split changes none of the diffs that it sums, so they all keep Caffe's values.
    """
    branches = {
        blob
        for step in steps
        if step.layer.aliases_bottom and len(step.top) > 1
        for blob, weight in zip(step.top, step.loss_weights, strict=True)
        if not weight
    }
    branches -= {step.top[index] for step in steps for index in step.in_place}
    for step in reversed(steps):
        for index in step.layer.passes_diff if not step.in_place else ():
            if step.bottom[index] in branches and step.propagate_down[index]:
                step.bottom[index].share_diff(step.top[0])
