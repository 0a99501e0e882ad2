"""A net's forward and backward passes, each of which is worked out once."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

from minicaffe.net.build import Learnable
from minicaffe.net.guard import Guard, busy
from minicaffe.net.saving import stop_sharing
from minicaffe.net.step import Step
from minicaffe.ops import Ops
from minicaffe.program import Call, Pass, Tracer
from minicaffe.runtime import Device

Direction = Literal["forward", "backward"]
Kind = Direction | Literal["clear"]
Hook = Callable[[int], object]

_MOST_WHOLE_PASSES = 8  # The passes that are kept add up to no more calls than this many have.


class Passes:
    """The passes of one net, and what they run on.

    Attributes:
        provider: the device's provider, with plans and working space for this net alone.
        ops: a tracer over that, or if the net is not `optimised`, the provider itself.
        revision: changes whenever `calls` would give others, or the provider is replaced.
    """

    def __init__(self, device: Device, optimised: bool) -> None:
        self.steps: list[Step] = []
        self.learnables: list[Learnable] = []
        self.revision, self.guard = 0, Guard()
        self._device, self._followed = device, device.ops
        self.provider = device.ops.for_net()
        self.ops: Ops = Tracer(self.provider) if optimised else self.provider
        self._hooks: dict[tuple[str, Direction], list[Hook]] = {}
        self._kept: dict[tuple[Kind, int, int], Pass] = {}
        self._kept_calls = 0

    def follow_device(self) -> None:
        """Move to the device's provider, if that has changed."""
        if self._followed is not self._device.ops:
            self._followed, self.provider = self._device.ops, self._device.ops.for_net()
            if isinstance(self.ops, Tracer):
                self.ops.provider = self.provider
            else:
                self.ops = self.provider
            self._forget()
            for step in self.steps:
                step.use(self.ops)

    def add_hook(
        self, moment: Literal["before", "after"], direction: Direction, hook: Hook
    ) -> None:
        self._hooks.setdefault((moment, direction), []).append(hook)
        self._forget()
        for index in range(len(self.steps)) if direction == "forward" else ():
            stop_sharing(self.steps, index)

    def _forget(self) -> None:
        self._kept.clear()
        self._kept_calls = 0
        self.revision += 1

    def calls(self, direction: Direction, start: int, stop: int) -> Iterator[Call]:
        """The pass over steps[start:stop], hooks included."""
        before, after = (self._hooks.get((each, direction), ()) for each in ("before", "after"))
        indices = range(len(self.steps))[start:stop]
        for index in indices if direction == "forward" else reversed(indices):
            step = self.steps[index]
            yield from [Call(partial(hook, index)) for hook in before]
            if direction == "forward":
                yield step.forward_call()
            elif step.runs_backward:
                yield step.backward_call()
            yield from [Call(partial(hook, index)) for hook in after]

    def clearing(self) -> Call:
        """The call that zeroes the parameters' diffs."""
        return Call(partial(_clear, self.learnables, self.ops), traced=True)

    def get(self, kind: Kind, start: int, stop: int) -> Pass:
        self.follow_device()
        key = kind, start, stop
        if key not in self._kept:
            for edge in (start, stop) if kind == "forward" else ():
                stop_sharing(self.steps, edge)
            while self._kept_calls > _MOST_WHOLE_PASSES * len(self.steps):
                self._kept_calls -= self._kept.pop(next(iter(self._kept))).length
            calls = [self.clearing()] if kind == "clear" else self.calls(kind, start, stop)
            self._kept[key] = Pass(calls, self.ops)
            self._kept_calls += self._kept[key].length
        return self._kept[key]

    def run(self, kind: Kind, start: int, stop: int) -> None:
        lock = self.guard.lock  # `with` would add a fifth to the smallest net's time.
        if not lock.acquire(False):
            raise busy()
        try:
            whole = self._kept.get((kind, start, stop))
            if whole is None or self._followed is not self._device.ops:
                whole = self.get(kind, start, stop)
            for piece in whole.pieces:
                piece()
            if not self.provider.on_host:
                whole.wait()
        finally:
            lock.release()


def _clear(learnables: list[Learnable], ops: Ops) -> None:
    for learnable in learnables:
        if learnable.may_have_diff():
            ops.fill(learnable.blob.grad)
