"""Running the same calls again and again, from a recording wherever shapes have settled."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from minicaffe.errors import MinicaffeError
from minicaffe.net.step import Step
from minicaffe.ops import Array
from minicaffe.ops.formula import where
from minicaffe.runtime import Device

WARM_UP = 3  # unchanged runs before recording, which leave nothing to allocate or compile
CHECK_EVERY = 64  # runs between looks at a device's checks

Explain = Callable[[], Exception]


class Call(NamedTuple):
    """A piece of a pass. `replayable` is as for a layer."""

    run: Callable[[], object]
    replayable: bool = False
    steps: Sequence[Step] = ()


def _raise(explain: Explain, call: Call) -> None:
    error = explain()
    if call.steps and isinstance(error, MinicaffeError):
        call.steps[0].fail(error)
    raise error


def _check(call: Call, faults: Array, explain: Explain) -> None:
    if faults.item():
        _raise(explain, call)


class _Stretch:
    """Calls in a row that can all be recorded, or of which none can."""

    def __init__(self, calls: list[Call], replayable: bool) -> None:
        self.calls, self.replayable = calls, replayable
        self.epoch, self.runs = -1, 0
        self.replay: Callable[[], None] | None = None


class Replayer:
    """On the host, a recording saves the layers' and the operations' Python.

    A stretch of replayable calls is recorded once the device's epoch has stood still for a while,
    and dropped when it moves. Other calls, such as a data layer's, run between the stretches.
    """

    def __init__(self, device: Device, calls: list[Call], steps: list[Step]) -> None:
        self.device, self.ops, self.steps = device, device.ops, steps
        runs = groupby(calls, lambda call: call.replayable)
        self.stretches = [_Stretch(list(run), replayable) for replayable, run in runs]

    def run(self) -> None:
        for stretch in self.stretches:
            if stretch.replay and stretch.epoch == self.device.epoch:
                stretch.replay()
            elif stretch.replayable:
                self._warm_up(stretch)
            else:
                self._call_all(stretch)

    def check(self) -> None:
        """Raise any fault that has not been reported yet. On the host there is none."""

    def _warm_up(self, stretch: _Stretch) -> None:
        if stretch.epoch != self.device.epoch:
            stretch.epoch, stretch.runs, stretch.replay = self.device.epoch, 0, None
        stretch.runs += 1
        if stretch.runs == WARM_UP + 1:
            stretch.replay = self._record(stretch)
        looks = self.device.looks
        (stretch.replay or partial(self._call_all, stretch))()
        if self.device.looks != looks:  # A layer works on host arrays, which no recording would do.
            stretch.runs = 0

    def _call_all(self, stretch: _Stretch) -> None:
        for call in stretch.calls:
            call.run()

    def _record(self, stretch: _Stretch) -> Callable[[], None] | None:
        def work() -> None:
            for call in stretch.calls:
                with self.ops.postponing(partial(self.ops.call, _check, call)):
                    call.run()

        memories = {blob.data_storage for step in self.steps for blob in step.top}
        lent = [partial(getattr, memory, "loan") for memory in memories if memory.latest == "loan"]
        return self.ops.record(work, lent)


def _tripped(faults: Any) -> Any:
    return where(faults == 0, 0, 1)


class DeviceReplayer(Replayer):
    """On a device a recording is a graph, and a check only raises a flag for `check` to read."""

    def __init__(self, device: Device, calls: list[Call], steps: list[Step]) -> None:
        super().__init__(device, calls, steps)
        self.runs = 0
        self._flags: dict[tuple[int, int], tuple[Array, Explain, Call]] = {}

    def run(self) -> None:
        super().run()
        self.runs += 1
        if self.runs <= WARM_UP or self.runs % CHECK_EVERY == 0:
            self.check()

    def _call_all(self, stretch: _Stretch) -> None:
        for call in stretch.calls:
            self._checks = 0
            with self.ops.postponing(partial(self._flag, call)):
                call.run()

    def _flag(self, call: Call, faults: Array, explain: Explain) -> None:
        key = id(call), self._checks
        self._checks += 1
        flag = self._flags[key][0] if key in self._flags else self.ops.zeros((1,))
        self._flags[key] = flag, explain, call
        self.ops.map(_tripped, faults.reshape(1), sums=flag)

    def _record(self, stretch: _Stretch) -> Callable[[], None] | None:
        def work() -> None:
            self._call_all(stretch)
            self.device.flush()  # diffs that were cleared lazily: nothing will remember to later

        def replay() -> None:
            self.device.flush()
            graph()

        self.device.flush()
        graph: Any = self.ops.record(work)
        return graph and replay

    def check(self) -> None:
        """Wait for the device, and raise the first fault in the order of computing."""
        tripped = [(explain, call) for flag, explain, call in self._flags.values() if flag.item()]
        if tripped:
            for flag, _, _ in self._flags.values():
                self.ops.fill(flag)
            _raise(*tripped[0])
