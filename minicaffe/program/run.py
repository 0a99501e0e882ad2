"""Running the same calls again and again: through programs where they can be traced."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import NamedTuple, Protocol

from minicaffe.ops import Op, Ops
from minicaffe.program.fusion import fuse
from minicaffe.program.program import Program
from minicaffe.program.trace import Tracer
from minicaffe.program.zeroing import drop_dead_zeroing

OPTIMISATIONS: list[Callable[[list[Op]], list[Op]]] = [drop_dead_zeroing, fuse]


class Owner(Protocol):
    def blamed(self, error: BaseException) -> BaseException: ...


class Call(NamedTuple):
    """A piece of a pass, such as one layer's forward."""

    run: Callable[[], object]
    traced: bool = False
    """It only submits operations. Any other call may read and write anything."""
    prepare: Callable[[], object] | None = None
    """Settles shapes before `run`, and is never traced."""
    owner: Owner | None = None


class Stretch:
    """Traced calls in a row. They become one program, which is made anew when its key changes.

    The first run is no different from the rest, so no result depends on how many there have been.
    """

    def __init__(self, calls: tuple[Call, ...], tracer: Tracer) -> None:
        self._calls, self._tracer = calls, tracer
        self.program: Program | None = None

    def run(self) -> None:
        if self.program is None or not self.program.run():
            self._trace().run(even_if_stale=True)

    def wait(self) -> None:
        if self.program:
            self.program.wait()

    def _trace(self) -> Program:
        self.wait()
        self.program, tracer = None, self._tracer
        for call in self._calls:
            if call.prepare:
                call.prepare()
        with tracer.trace() as (ops, keys):
            for call in self._calls:
                tracer.blame = call.owner.blamed if call.owner else None
                call.run()
        for optimise in OPTIMISATIONS:
            ops = optimise(ops)
        self.program = Program(ops, keys, tracer.provider)
        return self.program


class Pass:
    """Calls in order. If `ops` is no tracer, every one of them runs plainly."""

    def __init__(self, calls: Iterable[Call], ops: Ops) -> None:
        self.pieces: list[Callable[[], object]] = []
        self.length = 0
        stretches: dict[tuple[Call, ...], Stretch] = {}  # With `iter_size`, the same ones recur.
        for traced, group in groupby(calls, lambda call: call.traced):
            row = tuple(group)
            self.length += len(row)
            if traced and isinstance(ops, Tracer):
                self.pieces.append(stretches.setdefault(row, Stretch(row, ops)).run)
            else:
                self.pieces += [each for call in row for each in (call.prepare, call.run) if each]
        self.stretches = list(stretches.values())

    def run(self) -> None:
        for piece in self.pieces:
            piece()

    def wait(self) -> None:
        """Raise any fault that a device has yet to report. On the host there is none."""
        for stretch in self.stretches:
            stretch.wait()
