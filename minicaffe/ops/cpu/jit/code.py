"""A list of commands in one array of words, which machine code runs from start to end.

The array holds a header, the inputs, the relocations and then the commands (see `pool`). An input
is whatever can differ between runs: the workspace's address, a bound array's, or a slot's number.
A relocation (position, input, addend) has that input written into a command before each run.
"""

import ctypes
import struct
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from minicaffe import system
from minicaffe.ops.array import DType, HostArray, Shape, Slot
from minicaffe.ops.base import Executable
from minicaffe.ops.cpu.jit import pool
from minicaffe.ops.cpu.jit.compiler import function_address
from minicaffe.ops.cpu.jit.kernel import Argument, Kernel, Kind
from minicaffe.ops.cpu.jit.simd import (
    I64,
    Pointer,
    Value,
    Variable,
    constant,
    either,
    loop,
    repeat_while,
    when,
)
from minicaffe.ops.cpu.jit.workspace import Plans, Workspace
from minicaffe.ops.op import Op
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View

if TYPE_CHECKING:
    from typing_extensions import TypeVarTuple, Unpack

    Key = TypeVarTuple("Key")

T = TypeVar("T")

_POOL, _RELOCATIONS, _COMMANDS, _END, _WORKSPACE = range(5)  # the last is also the first input
_BRIEF_ELEMENTS = 2**15  # A run over fewer keeps the GIL, which can take 5 ms to get back.

_as_bytes, _from_bytes = struct.Struct("d").pack, struct.Struct("q").unpack


def _run(address: Value) -> Value:
    """Returns 0, or the position of a command with no kernel whose condition held."""
    words = Pointer.at(address, I64)
    first, end = words[_COMMANDS], words[_END]
    for entry in loop(words[_RELOCATIONS], first, 3):
        words[first + words[entry]] = words[words[entry + 1]] + words[entry + 2]
    position, stopped = Variable(first), Variable(constant(0))

    def next_command() -> Value:
        command, is_due = words + position.get(), Variable(first > 0)
        with when(command[pool.CONDITION] != 0):
            is_due.set(Pointer.at(command[pool.CONDITION], I64)[0] != 0)
        with when(is_due.get()):
            for stops in either(command[pool.KERNEL] == 0):
                if stops:
                    stopped.set(position.get())
                else:
                    pool.run_command(Pointer.at(words[_POOL], I64), command)
        position.set(position.get() + command[pool.LENGTH])
        return (position.get() < end) & (stopped.get() == 0)

    with when(first < end):
        repeat_while(next_command)
    return stopped.get()


@cache
def _runners() -> tuple[Callable[[int], int], Callable[[int], int]]:
    """`_run` as a function that releases the GIL, and as one that keeps it."""
    address, word = function_address("run", (), 1, _run), ctypes.c_int64
    return ctypes.CFUNCTYPE(word, word)(address), ctypes.PYFUNCTYPE(word, word)(address)


class _Temporary(Storage):
    """Part of the workspace, for the length of one operation."""

    def __init__(self, dtype: DType, start: int) -> None:
        self.dtype, self.start = dtype, start


class Code(Executable):
    """Operations add their commands with `launch`. After `finish`, it can be run."""

    def __init__(self, workspace: Workspace, plans: Plans, dtype: DType) -> None:
        self.dtype, self._workspace, self._plans = dtype, workspace, plans
        self._pool = pool.current_pool()
        self.watched = [system.threads]
        self._commands: list[int] = []
        self._relocations: list[int] = []
        self._positions: dict[Storage | Slot, int] = {}  # of the inputs
        self._addresses: dict[Storage, int] = {}  # of the other storages
        self._written: set[Storage] = set()
        self._checks: dict[int, Op] = {}
        self._held: list[object] = []  # whatever the commands have the address of
        self._condition: View | None = None
        self._is_parallel = False
        self._elements = self._temporary_bytes = 0

    def begin(self, op: Op) -> None:
        """Start on the next operation. The last one's temporaries are free again."""
        self._temporary_bytes = 0
        for view in op.views():
            self._elements += prod(view.shape)
            if view.storage.is_input and view in op.writes():
                self._written.add(view.storage)

    def plan(
        self, make: "Callable[[DType, Unpack[Key]], T]", *key: "Unpack[Key]", table_bytes: int = 0
    ) -> T:
        """`make(dtype, *key)`, which is kept for a while. Its tables take about `table_bytes`."""
        return self._plans.get((make, key), lambda: make(self.dtype, *key), table_bytes)

    def temporary(self, shape: Shape, dtype: DType | None = None) -> View:
        """Working space, whose contents last until the operation ends."""
        dtype, start = self.dtype if dtype is None else dtype, self._temporary_bytes
        self._temporary_bytes += -(-prod(shape) * dtype.itemsize // 4096) * 4096
        return View(_Temporary(dtype, start), shape)

    def flags(self, count: int) -> View:
        """Temporary whole numbers, for a kernel to write conditions into."""
        return self.temporary((count,), np.dtype(np.int64))

    @contextmanager
    def only_if(self, flag: View) -> Iterator[None]:
        """The commands that are added meanwhile run only if the flag is then not 0."""
        self._condition = flag
        yield
        self._condition = None

    def stop_if(self, flag: View, check: Op) -> None:
        self._checks[len(self._commands)] = check
        self._commands += (0, 0, 0, 0)
        self._add_address(flag)
        self._commands.append(pool.ARGUMENTS)

    def launch(self, kernel: Kernel, *arguments: Argument) -> None:
        commands, start = self._commands, len(self._commands)
        commands += (0, kernel.tasks, 0, kernel.scratch_bytes)
        if self._condition is None:
            commands.append(0)
        else:
            self._add_address(self._condition)
        commands.append(0)
        kinds: list[Kind] = []
        for argument in arguments:
            if isinstance(argument, View):
                kinds.append(argument.storage.dtype)
                self._add_address(argument)
            elif argument is None:
                kinds.append(None)
            else:
                kinds.append(float)
                if isinstance(argument, Slot):
                    self._add_input(self._position(argument), 0)
                else:
                    commands += _from_bytes(_as_bytes(argument))
        commands += kernel.words
        commands[start + pool.KERNEL] = kernel.address(tuple(kinds))
        commands[start + pool.LENGTH] = len(commands) - start

        threads = self._pool.size if kernel.tasks > 1 else 1
        self._is_parallel |= threads > 1
        if needed := self._temporary_bytes + threads * kernel.scratch_bytes:
            self._workspace.reserve(needed)
        if kernel.scratch_bytes:
            self._relocations += (start + pool.SCRATCH, _WORKSPACE, self._temporary_bytes)
        self._held.append(kernel)

    def _add_address(self, view: View) -> None:
        storage = view.storage
        offset = view.offset * storage.dtype.itemsize
        if storage in self._addresses:
            self._commands.append(self._addresses[storage] + offset)
        elif isinstance(storage, _Temporary):
            self._add_input(_WORKSPACE, storage.start + offset)
        elif storage.is_input:
            self._add_input(self._position(storage), offset)
        else:
            self._held.append(host := storage.writable())
            self._addresses[storage] = address = system.address_of(host)
            self._commands.append(address + offset)

    def _position(self, source: Storage | Slot) -> int:
        return self._positions.setdefault(source, _WORKSPACE + 1 + len(self._positions))

    def _add_input(self, position: int, addend: int) -> None:
        self._relocations += (len(self._commands), position, addend)
        self._commands.append(0)

    def finish(self) -> None:
        relocations = _WORKSPACE + 1 + len(self._positions)
        self._first = first = relocations + len(self._relocations)
        header = [self._pool.address, relocations, first, first + len(self._commands)]
        inputs = [0] * (relocations - len(header))
        self._words = array("q", header + inputs + self._relocations + self._commands)
        self._reals = memoryview(self._words).cast("B").cast("d")
        self._address = self._words.buffer_info()[0]
        self._slots: list[tuple[int, Slot]] = []
        self._inputs: list[tuple[int, Callable[[], HostArray]]] = []
        for source, position in self._positions.items():
            if isinstance(source, Slot):
                self._slots.append((position, source))
            else:
                is_written = source in self._written
                self._inputs.append((position, source.writable if is_written else source.readable))
        releasing, keeping = _runners()
        is_brief = self._elements < _BRIEF_ELEMENTS and not self._is_parallel
        self._runner = keeping if is_brief else releasing
        del self._commands, self._relocations, self._plans  # It may be kept among those.

    def run(self) -> Op | None:
        words, held = self._words, []
        words[_WORKSPACE] = self._workspace.address
        for position, contents in self._inputs:
            held.append(contents())
            words[position] = system.address_of(held[-1])
        for position, slot in self._slots:
            self._reals[position] = slot.value
        if self._is_parallel and not self._pool.is_started:
            self._pool.start()
        stopped = self._runner(self._address)
        return self._checks[stopped - self._first] if stopped else None


def run_now(kernel: Kernel, dtype: DType, *arguments: Argument) -> None:
    code = Code(Workspace(), Plans(), dtype)
    code.launch(kernel, *arguments)
    code.finish()
    code.run()
