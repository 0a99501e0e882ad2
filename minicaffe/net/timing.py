"""Timing a net's layers."""

from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from minicaffe.layers.pointwise import Pointwise
from minicaffe.net import run_folder
from minicaffe.net.build import PREPROCESSING_BLOCKS
from minicaffe.net.model import Model
from minicaffe.net.net import Net
from minicaffe.net.step import Step


class Timing(NamedTuple):
    """The mean seconds of some steps that run as one."""

    steps: list[Step]
    forward: float
    backward: float


def net_to_time(model: Model) -> Net:
    """A run's folder stands for its deploy net. No input is read, so none is preprocessed."""
    model = model.in_folder(run_folder.DEPLOY)
    definition = model.definition()
    for spec in definition.layer:
        for block in PREPROCESSING_BLOCKS if spec.type == "Input" else ():
            spec.ClearField(block)
    return model.build(definition)


def _groups(steps: list[Step]) -> list[range]:
    """A formula in place joins the step before it: timing it apart would undo their fusion."""
    starts = [
        index
        for index, step in enumerate(steps)
        if not (
            isinstance(step.layer, Pointwise) and step.bottom == step.top == steps[index - 1].top
        )
    ]
    return list(map(range, starts, [*starts[1:], len(steps)]))


def time_layers(
    net: Net, iterations: int, advance: Callable[[], object] = lambda: None
) -> list[Timing]:
    """Run so many passes each way, after one that compiles and allocates."""
    groups = _groups(net.steps)

    def timed(run: Callable[[int, int], None], group: range) -> float:
        start = perf_counter()
        run(group.start, group.stop)
        net.passes.provider.synchronize()
        return perf_counter() - start

    def one_iteration() -> list[tuple[float, float]]:
        net.clear_param_diffs()
        forward = [timed(net.run_forward, group) for group in groups]
        backward = [timed(net.run_backward, group) for group in reversed(groups)]
        return list(zip(forward, reversed(backward), strict=True))

    one_iteration()
    seconds = np.zeros((len(groups), 2))
    for _ in range(iterations):
        seconds += one_iteration()
        advance()
    means = (seconds / iterations).tolist()
    return [Timing(net.steps[g.start : g.stop], *own) for g, own in zip(groups, means, strict=True)]
