"""Running an iteration on a device without waiting for it, as recorded graphs where possible."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

from minicaffe.errors import MinicaffeError
from minicaffe.net.core import Call
from minicaffe.ops import Array
from minicaffe.ops.formula import where
from minicaffe.runtime import Place

CHECK_EVERY = 64  # iterations between looks at the checks
_WARM_UP = 3  # unchanged runs before recording, which leave nothing to allocate or compile


def _tripped(faults: Any) -> Any:
    return where(faults == 0, 0, 1)


class _Stretch:
    """Calls in a row that can all be recorded, or of which none can."""

    def __init__(self, calls: list[Call], replayable: bool) -> None:
        self.calls, self.replayable = calls, replayable
        self.epoch, self.runs = -1, 0
        self.replay: Callable[[], None] | None = None


class Replayer:
    """Runs the same calls again and again.

    A stretch of replayable calls is recorded once shapes have settled, and recorded anew if they
    change. Host work, such as a data layer, runs between the stretches. Checks only raise a flag
    on the device, which `check` reads.
    """

    def __init__(self, place: Place, calls: list[Call]) -> None:
        self.place, self.ops = place, place.ops
        runs = groupby(calls, lambda call: call.replayable)
        self.stretches = [_Stretch(list(run), replayable) for replayable, run in runs]
        self.iterations = 0
        self._flags: dict[tuple[int, int], tuple[Array, Callable[[], Exception], Call]] = {}

    def run(self) -> None:
        self.ops.postpone = self._postpone
        try:
            for stretch in self.stretches:
                self._run(stretch)
        finally:
            self.ops.postpone = None
        self.iterations += 1
        if self.iterations <= _WARM_UP or self.iterations % CHECK_EVERY == 0:
            self.check()

    def _run(self, stretch: _Stretch) -> None:
        place = self.place
        if stretch.epoch != place.epoch:
            stretch.epoch, stretch.runs, stretch.replay = place.epoch, 0, None
        if stretch.replayable and stretch.runs == _WARM_UP:

            def work() -> None:
                self._call_all(stretch)
                place.flush()  # diffs that were cleared lazily: nothing will remember to later

            place.flush()
            stretch.replay = self.ops.record(work)
        stretch.runs += 1
        if stretch.replay:
            place.flush()
            stretch.replay()
        else:
            self._call_all(stretch)

    def _call_all(self, stretch: _Stretch) -> None:
        for call in stretch.calls:
            self._current, self._checks = call, 0
            call.run()

    def _postpone(self, faults: Array, explain: Callable[[], Exception]) -> None:
        key = id(self._current), self._checks
        self._checks += 1
        flag = self._flags[key][0] if key in self._flags else self.ops.zeros((1,))
        self._flags[key] = flag, explain, self._current
        self.ops.map(_tripped, faults.reshape(1), sums=flag)

    def check(self) -> None:
        """Wait for the device, and raise the first fault in the order of computing."""
        tripped = [(explain, call) for flag, explain, call in self._flags.values() if flag.item()]
        if tripped:
            for flag, _, _ in self._flags.values():
                self.ops.fill(flag)
            explain, call = tripped[0]
            error = explain()
            if call.steps and isinstance(error, MinicaffeError):
                call.steps[0].fail(error)
            raise error
