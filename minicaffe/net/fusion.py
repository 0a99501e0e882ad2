"""Running a layer and the in-place layers after it in one pass over memory.

Every blob ends up with the value it would have had anyway, so fusion shows only in the time.
"""

from typing import Any, Protocol, cast

from minicaffe.layers.pointwise import Chain, Pointwise
from minicaffe.net.step import FAULTS, Step


class Unit(Protocol):
    """A step, or several that run together."""

    @property
    def steps(self) -> list[Step]: ...

    def forward(self) -> None: ...

    def backward(self) -> None: ...


class _Group:
    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps

    def forward(self) -> None:
        for step in self.steps:
            step.prepare()
        try:
            self._run(self.steps[0])
        except FAULTS as error:
            self.steps[0].fail(error)

    def _run(self, head: Step) -> None:
        raise NotImplementedError

    def backward(self) -> None:
        for step in reversed(self.steps):
            step.backward()


class _Rectified(_Group):
    """A layer that applies the ReLU after it."""

    def _run(self, head: Step) -> None:
        cast(Any, head.layer).forward(head.inputs, head.top, rectify=True)
        if self.steps[1].runs_backward:
            cast(Pointwise, self.steps[1].layer).alone().begin(head.top, head.top[0])


class _Chained(_Group):
    """Pointwise layers composed into one formula."""

    def __init__(self, steps: list[Step]) -> None:
        super().__init__(steps)
        self.chain = Chain([cast(Pointwise, step.layer) for step in steps])
        self.unbroken = steps[0].runs_backward and all(s.propagate_down[0] for s in steps[1:])

    def _run(self, head: Step) -> None:
        self.chain.forward(head.inputs, head.top[0])

    def backward(self) -> None:
        head, layers = self.steps[0], self.chain.layers
        if layers[-1].gradient_from_output and head.top[0].data_storage.exposed:
            layers[-1].alone().begin(head.top, head.top[0])  # the top may have been edited
        if self.unbroken and all(getattr(layer, "chain", None) is self.chain for layer in layers):
            self.chain.backward(0, len(layers), head.top[0], head.propagate_down, head.inputs)
        else:
            super().backward()


def _follows(step: Step, before: Step) -> bool:
    """Whether a step is a plain in-place formula on the only top of the step before."""
    return (
        isinstance(step.layer, Pointwise)
        and not step.layer.couples
        and step.bottom == step.top == before.top
        and not step.rescues
        and not before.overwritten
        and step.layer.replayable
        and before.layer.replayable
        and not (isinstance(before.layer, Pointwise) and before.bottom[1:])
    )


def fuse(steps: list[Step]) -> list[Unit]:
    units: list[Unit] = []
    start = 0
    while start < len(steps):
        head, stop = steps[start], start + 1
        while stop < len(steps) and _follows(steps[stop], steps[stop - 1]):
            stop += 1
            if not isinstance(head.layer, Pointwise):
                break
        group = steps[start:stop]
        if len(group) > 1 and isinstance(head.layer, Pointwise):
            units.append(_Chained(group))
        elif head.layer.rectifies and getattr(group[-1].layer, "is_rectifier", False):
            units.append(_Rectified(group))
        else:
            units.append(head)
            stop = start + 1
        start = stop
    return units
