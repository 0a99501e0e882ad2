"""Deciding which gradients are needed, and where they start."""

from minicaffe.blob import Blob
from minicaffe.net.step import Step


def plan_backward(steps: list[Step], force: bool) -> None:
    """A layer runs backward if it lies between a learned blob and a loss, or under `force`."""
    varies: set[Blob] = set()
    for step in steps:
        specs = step.layer_param.param
        learned = [i >= len(specs) or specs[i].lr_mult != 0 for i in range(len(step.layer.blobs))]
        step.layer.param_propagate_down = tuple(force or flag for flag in learned)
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


def missing_gradient(steps: list[Step], seeded: list[Blob], wanted: list[Blob]) -> str | None:
    """Why a backward pass over `steps` will not do what its caller evidently expects, having
    filled the diffs of `seeded` and asked for those of `wanted`."""
    for blob in seeded:
        if any(blob in step.top and step.bottom and not step.runs_backward for step in steps):
            return f'the diff of "{blob.name}" goes nowhere'
    if steps and not any(step.runs_backward for step in steps):
        return "no layer runs backward"
    for blob in wanted:
        readers = [(step, step.bottom.index(blob)) for step in steps if blob in step.bottom]
        readers = [(step, i) for step, i in readers if i not in step.layer.no_gradient_bottoms]
        if readers and not any(step.propagate_down[i] for step, i in readers):
            return f'the diff of "{blob.name}" is not computed'
    return None


def seed_loss_weights(steps: list[Step]) -> None:
    """As in Caffe, a loss weight lives in its blob's diff, where users may change it.

    It is what that storage starts with, so it also outlasts the blob's growth.
    """
    spent = {s.top[i].diff_storage for s in steps if s.runs_backward for i in s.in_place}
    for step in steps:
        for blob, weight in zip(step.top, step.loss_weights, strict=True):
            if weight:
                blob.diff_storage.start_value = weight
                if blob.diff_storage.is_allocated:
                    blob.diff = weight
                if blob.diff_storage in spent:
                    step.spent_weights.append((blob, weight))
