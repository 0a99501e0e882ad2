"""Running the same calls again and again: through programs where they can be traced."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import NamedTuple, Protocol

from minicaffe.ops import Op, Ops
from minicaffe.ops.base import Keyed
from minicaffe.program.fusion import fuse
from minicaffe.program.hoisting import hoist_draws
from minicaffe.program.program import Program, Watch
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


Keys = dict[Keyed, object]


class Stretch:
    """Traced calls in a row. They become one program, which is made anew when its key changes.

    The first run is no different from the rest, so no result depends on how many there have been.

    A call that submits nothing, such as a Split's forward, is *idle*. What only idle calls depend
    on stays out of the key, so labels of ever new shapes can pass by without a new program.
    """

    def __init__(self, calls: tuple[Call, ...], tracer: Tracer) -> None:
        self._calls, self._tracer = calls, tracer
        self.program: Program | None = None
        self._idle: dict[int, Keys] = {}
        self._idle_watch: Watch | None = None

    def run(self) -> None:
        if self._idle_watch and self._idle_watch.changed() and not self._repeat_idle():
            self._forget()
        if self.program is None or not self.program.run():
            self._trace().run(even_if_stale=True)

    def wait(self) -> None:
        if self.program:
            self.program.wait()

    def _forget(self) -> None:
        self.wait()
        self.program, self._idle, self._idle_watch = None, {}, None

    def _record(self, call: Call) -> tuple[list[Op], Keys]:
        with self._tracer.trace() as recorded:
            self._tracer.blame = call.owner.blamed if call.owner else None
            call.run()
        return recorded

    def _watch_idle(self, idle: dict[int, Keys]) -> None:
        joined = dict(pair for keys in reversed(idle.values()) for pair in keys.items())
        self._idle, self._idle_watch = idle, Watch(joined) if joined else None

    def _repeat_idle(self) -> bool:
        """Repeat the idle calls whose keys have changed. Say whether the program may stay."""
        idle = dict(self._idle)
        for index, keys in self._idle.items():
            if Watch(keys).changed():
                if self.program is None or self.program.watch.changed():
                    return False  # Other calls must settle their shapes first.
                if prepare := self._calls[index].prepare:
                    prepare()
                ops, idle[index] = self._record(self._calls[index])
                if ops:
                    return False
        self._watch_idle(idle)
        return True

    def _trace(self) -> Program:
        self._forget()
        for call in self._calls:
            if call.prepare:
                call.prepare()
        ops: list[Op] = []
        keys: Keys = {}
        idle: dict[int, Keys] = {}
        for index, call in enumerate(self._calls):
            own_ops, own_keys = self._record(call)
            if own_ops:
                ops += own_ops
                keys.update(pair for pair in own_keys.items() if pair[0] not in keys)
            else:
                idle[index] = own_keys
        if not self._tracer.provider.on_host:
            ops = hoist_draws(ops)
        for optimise in OPTIMISATIONS:
            ops = optimise(ops)
        self.program = Program(ops, keys, self._tracer.provider)
        self._watch_idle(idle)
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
