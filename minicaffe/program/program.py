"""A program: a list of operations over known buffers, and the key under which it is right."""

from collections.abc import Callable
from itertools import groupby
from operator import attrgetter
from typing import NoReturn, cast

from minicaffe.errors import MinicaffeError
from minicaffe.ops import Op, Provider
from minicaffe.ops.base import Executable, Keyed
from minicaffe.ops.view import View

_key_of = attrgetter("program_key")


class Watch:
    """Tells whether any of some things no longer has the key that it had."""

    def __init__(self, keys: dict[Keyed, object]) -> None:
        self._things, self._keys = list(keys), list(keys.values())

    def changed(self) -> bool:
        return list(map(_key_of, self._things)) != self._keys


class Program:
    """The provider compiles each run of operations between two "host" ones into one executable.

    Attributes:
        ops: the operations, in order.
        runs: how often it has run.
        watch: over the shapes, storages, parameters and settings that it depends on.
    """

    def __init__(self, ops: list[Op], keys: dict[Keyed, object], provider: Provider) -> None:
        """`keys` are those of whatever the operations were made from, as they were then."""
        self.ops, self.runs, self._provider = ops, 0, provider
        self._parts: list[Executable] = []
        storages = {view.storage for op in ops if op.name != "host" for view in op.views()}
        untouched = [storage for storage in storages if not storage.is_allocated]
        try:
            for on_host, group in groupby(ops, lambda op: op.name == "host"):
                row = list(group)
                self._parts += map(_HostCall, row) if on_host else [provider.compile(row)]
        except (MemoryError, MinicaffeError):
            for storage in untouched:  # so that a smaller batch has room
                storage.release()
            raise
        for thing in storages.union(*[part.watched for part in self._parts]):
            keys.setdefault(thing, thing.program_key)
        self.watch = Watch(keys)

    def run(self, even_if_stale: bool = False) -> bool:
        """Run, unless a shape, storage, parameter or setting has changed. Say whether it ran."""
        if self.watch.changed() and not even_if_stale:
            return False
        self.runs += 1
        for part in self._parts:
            try:
                failed = part.run()
            except BaseException:  # a host operation's fault, or Ctrl-C after any part
                self._make_up_for_fills(part)
                raise
            if failed:
                self._stop_at(failed)
        return True

    def wait(self) -> None:
        """Raise any fault that a device has yet to report."""
        for failed in [part.wait() for part in self._parts]:
            if failed:
                raise failed.fault()

    def _stop_at(self, check: Op) -> NoReturn:
        self._provider.compile(check.on_failure).run()
        raise check.fault()

    def _make_up_for_fills(self, part: Executable) -> None:
        following = self._parts[self._parts.index(part) :][:2]
        if call := next((each for each in following if isinstance(each, _HostCall)), None):
            self._provider.compile(call.op.on_failure).run()


class _HostCall(Executable):
    def __init__(self, op: Op) -> None:
        self.op, self.watched = op, []
        self._function = cast(Callable[..., object], op.settings[0])
        self._inputs, self._outputs = op.reads(), op.writes()

    def run(self) -> None:
        try:
            self._function(*map(View.read, self._inputs), *map(_to_overwrite, self._outputs))
        except (MinicaffeError, MemoryError) as error:
            raise self.op.blamed(error) from error.__cause__


def _to_overwrite(view: View) -> object:
    return view.over(view.storage.writable(keep=view.size < view.storage.count))
