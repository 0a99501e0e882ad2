"""Kernels: functions in the terms of `simd`, which run once for each task of a command."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Generic, Protocol, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from minicaffe.ops.array import DType, Element, Slot, Variadic
from minicaffe.ops.cpu.jit.compiler import function_address
from minicaffe.ops.cpu.jit.simd import I64, N, Pointer, Value, context
from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.view import View
from minicaffe.system import address_of


@dataclass
class Words(Generic[N]):
    """Whole numbers that a plan fixes for its kernel, as the fields of a subclass.

    The plan fills one with ints. The kernel's body gets one of the same class, filled with Values.
    """


Table: TypeAlias = NDArray[np.int64]
Body: TypeAlias = Variadic[None]
Argument: TypeAlias = View | Slot | float | None
Fixed: TypeAlias = NDArray[Element] | Words[int]
Kind: TypeAlias = DType | type | None
"""How an argument is compiled: as a pointer to a dtype, `float`, a class of Words, or None."""

_ELEMENTS = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "int64": I64}
_PAGE = 4096


class Commands(Protocol):
    def launch(self, kernel: "Kernel", *arguments: Argument) -> None: ...


Plan: TypeAlias = Variadic[None]
"""`plan(code, *arguments)` adds the commands of one operation. A Kernel is the simplest."""


class Kernel:
    """A kernel with everything fixed but its leading arguments.

    `body(task, scratch, *arguments, *fixed, **constants)` is called once for each of `tasks`, on
    any thread. `scratch` points to that many elements of the thread's own. Arguments are views,
    numbers, slots or None; `fixed` ones are tables or `Words`. New constants compile a new variant
    of the body, and so do arguments of new kinds; new values do not.
    """

    def __init__(
        self,
        body: Body,
        dtype: DType,
        tasks: int,
        *fixed: Fixed,
        scratch: int = 0,
        **constants: object,
    ) -> None:
        self.tasks, self.fixed = tasks, fixed
        self.scratch_bytes = -(-scratch * dtype.itemsize // _PAGE) * _PAGE
        self.words: list[int] = []
        for each in fixed:
            self.words += vars(each).values() if isinstance(each, Words) else (address_of(each),)
        kinds: tuple[Kind, ...] = tuple(
            [type(each) if isinstance(each, Words) else each.dtype for each in fixed]
        )
        self._variant, self._kinds = (body, dtype, tuple(constants.items())), kinds
        self._addresses: dict[tuple[Kind, ...], int] = {}

    def __call__(self, code: Commands, *arguments: Argument) -> None:
        code.launch(self, *arguments)

    def address(self, kinds: tuple[Kind, ...]) -> int:
        """Its machine code, for leading arguments of these kinds."""
        if kinds not in self._addresses:
            self._addresses[kinds] = _compiled(*self._variant, kinds + self._kinds)
        return self._addresses[kinds]


@cache
def _compiled(
    body: Body,
    dtype: DType,
    constants: tuple[tuple[str, object], ...],
    kinds: tuple[Kind, ...],
) -> int:
    def write(arguments: Value, task: Value, scratch: Value) -> None:
        context.real, context.lanes = _ELEMENTS[dtype.name], lanes_of(dtype)
        words, stand_ins = Pointer.at(arguments, I64), []
        for kind in kinds:
            stand_in, length = _stand_in(kind, words)
            stand_ins.append(stand_in)
            words += length
        body(task, Pointer.at(scratch, context.real), *stand_ins, **dict(constants))

    variant = body.__module__, dtype, constants, kinds
    return function_address(body.__name__, variant, 3, write)


def _stand_in(kind: Kind, words: Pointer) -> tuple[object, int]:
    """What the body is handed for an argument, and the words that the argument takes up."""
    if kind is None:
        return None, 0
    if isinstance(kind, np.dtype):
        return Pointer.at(words[0], _ELEMENTS[kind.name]), 1
    if kind is float:
        return words.to(ir.DoubleType())[0].narrowed(), 1
    count = len(fields(kind))
    return kind(*[words[i] for i in range(count)]), count
