"""A built net and its passes. `Net` adds pycaffe's calling conventions on top."""

from collections import OrderedDict
from collections.abc import Callable, Container, Iterator
from functools import partial

from minicaffe.blob import Blob
from minicaffe.errors import MinicaffeError
from minicaffe.layers.base import TRAIN, Context, Layer, Role
from minicaffe.net.build import Builder
from minicaffe.net.definition import active_layers, check_types, with_splits
from minicaffe.net.fusion import Unit, fuse
from minicaffe.net.gradients import plan_backward, plan_rescues, share_diffs
from minicaffe.net.replay import Call, Replayer
from minicaffe.schema import Message

Hook = Callable[[int], object]


class Core:
    """Steps in file order, and the blobs between them.

    Attributes:
        blobs: every blob by name, in the order made.
        params: the learned blobs of each layer that has any.
        layers, steps: the layers, alone and with their wiring.
        inputs, outputs: the names of the Input layers' tops, and of the blobs nothing reads.
        learnables: each parameter once, with its multipliers.
        untrained: the indices of the steps whose blobs are still at their fillers.
    """

    def __init__(self, definition: Message, context: Context, fused: bool) -> None:
        self.name: str = definition.name
        self.phase: int = definition.state.phase
        self.definition = definition
        self.context = context
        self.fused = fused
        rewritten = type(definition)()
        rewritten.CopyFrom(definition)
        try:
            specs = active_layers(rewritten)
            check_types(specs)
            specs = with_splits(specs, rewritten)
        except MinicaffeError as error:
            if context.source:
                error.args = (f"{context.source}: {error}",)
            raise
        builder = Builder(context)
        for spec in specs:
            builder.add(spec)
        self.steps = builder.steps
        self.learnables = builder.learnables
        self.untrained = builder.untrained
        self.layers: list[Layer] = [step.layer for step in self.steps]
        self.blobs: OrderedDict[str, Blob] = OrderedDict(builder.blobs)
        self.params = OrderedDict((s.name, s.layer.blobs) for s in self.steps if s.layer.blobs)
        self.inputs = [blob.name for s in self.steps if s.role is Role.INPUT for blob in s.top]
        self.outputs = sorted(builder.unread)
        self.losses = [
            (index, blob, weight)
            for index, step in enumerate(self.steps)
            for blob, weight in zip(step.top, step.loss_weights, strict=True)
            if weight
        ]
        plan_backward(self.steps, definition.force_backward)
        plan_rescues(self.steps)
        share_diffs(self.steps)
        self._claim_diffs()
        self._ops = context.device.ops
        self._units: dict[tuple[int, int], list[Unit]] = {}
        self._calls: dict[tuple[str, int, int | None], list[Call]] = {}
        self._replayers: dict[str, Replayer] = {}
        self.hooks: dict[str, list[Hook]] = {}
        for _, blob, weight in self.losses:
            if not context.dry:
                blob.diff = weight

    def _claim_diffs(self) -> None:
        if self.losses and self.phase == TRAIN:
            for step in self.steps:
                fresh = [blob for blob in step.top if blob not in step.bottom]
                try:
                    for blob in [*fresh, *step.layer.blobs] if step.runs_backward else []:
                        self.context.claim(blob.shape)
                except MinicaffeError as error:
                    step.fail(error)

    def follow_mode(self) -> None:
        """Hand the layers the current provider, if it has changed."""
        if self._ops is not self.context.device.ops:
            self._ops = self.context.device.ops
            self._replayers.clear()
            for step in self.steps:
                step.layer.ops, step.shapes = self._ops, None

    def units(self, start: int = 0, stop: int | None = None) -> list[Unit]:
        """steps[start:stop], grouped as they run."""
        key = (start, len(self.steps) if stop is None else stop)
        if key not in self._units:
            steps = self.steps[start:stop]
            self._units[key] = fuse(steps) if self.fused and not self.hooks else list(steps)
        return self._units[key]

    def reshape(self) -> None:
        """Carry changed input shapes through the net, without computing anything."""
        self.follow_mode()
        for step in self.steps:
            step.reshape()

    def calls(self, direction: str, start: int = 0, stop: int | None = None) -> list[Call]:
        """The "forward" or "backward" pass over steps[start:stop], piece by piece."""
        key = (direction, start, stop)
        if key not in self._calls:
            self._calls[key] = list(self._plan(direction, start, stop))
        return self._calls[key]

    def _plan(self, direction: str, start: int, stop: int | None) -> Iterator[Call]:
        units = self.units(start, stop)
        for index, unit in list(enumerate(units, start))[:: 1 if direction == "forward" else -1]:
            steps = unit.steps
            steady = all(s.layer.replayable and s.layer.static_shapes for s in steps)
            for hook in self.hooks.get(f"before_{direction}", ()):
                yield Call(partial(hook, index))
            if direction == "forward" or any(step.runs_backward for step in steps):
                yield Call(getattr(unit, direction), steady, steps)
            for hook in self.hooks.get(f"after_{direction}", ()):
                yield Call(partial(hook, index))

    def add_hook(self, moment: str, hook: Hook) -> None:
        self.hooks.setdefault(moment, []).append(hook)
        self._units.clear()
        self._calls.clear()
        self._replayers.clear()

    def run_forward(self, start: int = 0, stop: int | None = None) -> None:
        """Run steps[start:stop]."""
        self.follow_mode()
        self._run("forward", start, stop)

    def run_backward(
        self, start: int = 0, stop: int | None = None, given: Container[str] = ()
    ) -> None:
        """Run steps[start:stop] backward. `given` names losses whose diffs the caller has set."""
        self.follow_mode()
        self.seed_losses(range(len(self.steps))[start:stop], given)
        self._run("backward", start, stop)

    def _run(self, direction: str, start: int, stop: int | None) -> None:
        if start == 0 and stop in (None, len(self.steps)) and self._ops.on_host:
            if direction not in self._replayers:
                calls = self.calls(direction)
                self._replayers[direction] = Replayer(self.context.device, calls, self.steps)
            self._replayers[direction].run()
            return
        if start or stop not in (None, len(self.steps)):
            self.context.device.epoch += 1  # part of a fused chain keeps its input elsewhere
        for call in self.calls(direction, start, stop):
            call.run()

    def seed_losses(self, indices: range | None = None, given: Container[str] = ()) -> None:
        """Put the loss weights in their blobs' diffs, which growth or a pass may have cleared."""
        for index, blob, weight in self.losses:
            # A loss layer's diff keeps its weight from set-up, and users may change it there.
            lasting = blob.diff_storage.capacity == 1 and not self.steps[index].in_place
            if not lasting and (indices is None or index in indices) and blob.name not in given:
                self._ops.fill(blob.grad, weight)

    def loss(self, start: int = 0, stop: int | None = None) -> float:
        """The weighted sum of the loss blobs, as the last forward pass left them."""
        indices = range(len(self.steps))[start:stop]
        return sum(w * float(blob.value.sum()) for i, blob, w in self.losses if i in indices)

    def clear_param_diffs(self) -> None:
        """Zero the parameters' diffs, which backward adds to."""
        for learnable in self.learnables:
            learnable.blob.clear_diff()

    def start_gradients(self) -> None:
        """The same, put off until each is next used. No other pass may run before backward."""
        for learnable in self.learnables:
            learnable.blob.diff_storage.clear()
