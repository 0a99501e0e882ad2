"""The vocabulary of vector kernels.

A kernel is a Python function that is run once, on stand-ins for its arguments, and what it does
with them is compiled. Python's own `for` and `if` therefore unroll and specialise; `loop` and
`when` are the ones that run on the machine. Vectors are LLVM's generic ones, so nothing here
names an instruction set: only the lane count follows the processor.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from minicaffe.ops.formula import Symbol, minimum

Int: TypeAlias = Any
Real: TypeAlias = Any
Vector: TypeAlias = Any

BIT, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ON_INTS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "not": "not_"}
_ON_INTS |= {"neg": "neg", "floordiv": "sdiv", "mod": "srem", "shl": "shl", "shr": "ashr"}
_ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}

now = SimpleNamespace(builder=None, real=None, lanes=0)  # the kernel being compiled


@cache
def _vector_bytes() -> int:
    return 64 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 32


def lanes_of(dtype: Any) -> int:
    """The number of elements in a vector."""
    return _vector_bytes() // np.dtype(dtype).itemsize


def _element(kind: Any) -> Any:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _suffix(kind: Any) -> str:
    count = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    return count + _element(kind).intrinsic_name


def call(name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's intrinsics."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(now.builder.module, signature, name)
    return now.builder.call(function, arguments)


def convert(value: Any, kind: Any) -> Any:
    """A number or Value as LLVM type `kind`, repeated in every lane if that is a vector."""
    builder, element = now.builder, _element(kind)
    if not isinstance(value, Value):
        scalar = ir.Constant(
            element, int(value) if isinstance(element, ir.IntType) else value + 0.0
        )
        return scalar if kind is element else ir.Constant(kind, [scalar] * kind.count)
    raw = value.raw
    if isinstance(kind, ir.VectorType) and not isinstance(raw.type, ir.VectorType):
        single = builder.insert_element(ir.Constant(kind, None), convert(value, element), I32(0))
        return builder.shuffle_vector(single, single, ir.Constant(vector_of(I32), None))
    if raw.type == kind:
        return raw
    if _element(raw.type) == BIT:
        return (builder.zext if isinstance(element, ir.IntType) else builder.uitofp)(raw, kind)
    return (builder.trunc if isinstance(element, ir.IntType) else builder.sitofp)(raw, kind)


def vector_of(element: Any) -> Any:
    return ir.VectorType(element, now.lanes)


class Value(Symbol):
    """A whole number, real number or condition, alone or as a vector. Mixing them broadcasts."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw

    def apply(self, op: str, *operands: Any) -> "Value":
        builder = now.builder
        kinds = [x.raw.type for x in operands if isinstance(x, Value)]
        wide = any(isinstance(kind, ir.VectorType) for kind in kinds)
        numbers = operands[op == "where" :]
        elements = [_element(x.raw.type) for x in numbers if isinstance(x, Value)]
        real = now.real in elements or any(isinstance(x, float) for x in numbers)
        element = now.real if real else elements[0] if elements else I64
        kind = vector_of(element) if wide else element
        raws = [convert(x, kind) for x in numbers]
        if op == "where":
            return Value(builder.select(operands[0].raw, *raws))
        if op in _COMPARISONS:
            compare = builder.fcmp_unordered if op == "ne" else builder.fcmp_ordered
            return Value((compare if real else builder.icmp_signed)(_COMPARISONS[op], *raws))
        if not real or op in _ON_FLOATS:
            return Value(getattr(builder, (_ON_FLOATS if real else _ON_INTS)[op])(*raws))
        from minicaffe.ops.cpu.jit.math import SINGLE_PRECISION

        if op in SINGLE_PRECISION and element == ir.FloatType():
            return SINGLE_PRECISION[op](splat(operands[0]))
        name = {"abs": "fabs"}.get(op, op)
        if op == "tanh":  # LLVM has it only from version 19
            return 1 - 2 / (self.apply("exp", 2 * operands[0]) + 1)
        return Value(call(f"llvm.{name}.{_suffix(kind)}", kind, *raws))

    def __floordiv__(self, other: Any) -> "Value":
        return self.apply("floordiv", self, other)

    def __mod__(self, other: Any) -> "Value":
        return self.apply("mod", self, other)

    def __lshift__(self, other: Any) -> "Value":
        return self.apply("shl", self, other)

    def __rshift__(self, other: Any) -> "Value":
        return self.apply("shr", self, other)

    def bits(self, element: Any) -> "Value":
        """The same bits as a vector of another element type."""
        return Value(now.builder.bitcast(self.raw, vector_of(element)))

    def whole(self) -> "Value":
        """A real number as a whole one. It must be in range."""
        return Value(now.builder.fptosi(self.raw, I64))


def splat(value: Any) -> Vector:
    """A vector with a real number in every lane."""
    return Value(convert(value, vector_of(now.real)))


def fma(a: Any, b: Any, c: Any) -> Vector:
    """a·b + c, in one instruction where there is one."""
    return splat(a).apply("fmuladd", splat(a), b, c)


def first_lanes(count: Int) -> Value:
    """True in the first `count` lanes."""
    numbers = ir.Constant(vector_of(I32), list(range(now.lanes)))
    return Value(numbers) < (minimum(count, now.lanes) if isinstance(count, Value) else count)


class Pointer:
    """An array's first element. `p[i]` is one number; `load` and `store` move a vector."""

    def __init__(self, raw: Any, element: Any) -> None:
        self.raw, self.element = now.builder.bitcast(raw, element.as_pointer()), element

    def __add__(self, offset: Int) -> "Pointer":
        return Pointer(now.builder.gep(self.raw, [convert(offset, I64)]), self.element)

    def __getitem__(self, index: Int) -> Value:
        return Value(now.builder.load((self + index).raw))

    def __setitem__(self, index: Int, value: Any) -> None:
        now.builder.store(convert(value, self.element), (self + index).raw)

    def _vector(self, index: Int) -> Any:
        return now.builder.bitcast((self + index).raw, vector_of(self.element).as_pointer())

    def load(self, index: Int = 0, count: Int = None) -> Vector:
        """The vector at `index`. With a count, later lanes are 0 and their memory is not read."""
        kind, address = vector_of(self.element), self._vector(index)
        if count is None:
            return Value(now.builder.load(address, align=4))
        result = Variable(splat(0))
        for whole in _whole_or_masked(count):
            if whole:
                result.set(self.load(index))
            else:
                arguments = (address, I32(4), first_lanes(count).raw, ir.Constant(kind, None))
                result.set(Value(call(f"llvm.masked.load.{_suffix(kind)}.p0", kind, *arguments)))
        return result.get()

    def store(self, index: Int, value: Any, count: Int = None) -> None:
        """Write a vector, or its first `count` lanes."""
        raw, address = splat(value).raw, self._vector(index)
        for whole in [True] if count is None else _whole_or_masked(count):
            if whole:
                now.builder.store(raw, address, align=4)
            else:
                arguments = (raw, address, I32(4), first_lanes(count).raw)
                call(f"llvm.masked.store.{_suffix(raw.type)}.p0", ir.VoidType(), *arguments)

    def add(self, index: Int, value: Any, count: Int = None) -> None:
        self.store(index, self.load(index, count) + value, count)

    def fill(self, count: Int, value: Any = 0) -> None:
        for i, used in vectors(count):
            self.store(i, value, used)

    def prefetch(self, index: Int) -> None:
        """Start bringing a line into the second-level cache. Any address is safe."""
        address = now.builder.bitcast((self + index).raw, cgutils.voidptr_t)
        call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))


def _whole_or_masked(count: Int) -> Iterator[bool]:
    """Masks are free with the widest vectors, and worth a branch to avoid with the others."""
    if _vector_bytes() == 64 or not isinstance(count, Value):
        yield False
    else:
        yield from either(count >= now.lanes)


class Variable:
    """A value that changes inside `loop` or `when`."""

    def __init__(self, start: Value) -> None:
        self.slot = cgutils.alloca_once(now.builder, start.raw.type)
        self.set(start)

    def get(self) -> Any:
        return Value(now.builder.load(self.slot))

    def set(self, value: Value) -> None:
        now.builder.store(value.raw, self.slot)


def local_array(count: int) -> Pointer:
    """A small array on the stack."""
    slot = cgutils.alloca_once(now.builder, ir.ArrayType(now.real, count))
    slot.align = 64
    return Pointer(slot, now.real)


def loop(start: Int, stop: Int = None, step: Int = 1) -> Iterator[Int]:
    """Like `range`, but run on the machine."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    with cgutils.for_range_slice(now.builder, *(convert(n, I64) for n in bounds)) as (index, _):
        yield Value(index)


@contextmanager
def when(condition: Any) -> Iterator[None]:
    with now.builder.if_then(condition.raw):
        yield


def either(condition: Any) -> Iterator[bool]:
    """Compile the body twice, for a condition that holds and for one that does not."""
    with now.builder.if_else(condition.raw) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds


def vectors(count: Int) -> Iterator[tuple[Int, Int]]:
    """Cover `count` elements: (index, None) for whole vectors, then (index, lanes used)."""
    count = Value(convert(count, I64))
    whole = count & -now.lanes
    for index in loop(0, whole, now.lanes):
        yield index, None
    with when(whole < count):
        yield whole, count - whole


def share(part: Int, parts: Int, count: Int) -> tuple[Int, Int]:
    """The start and stop of one of `parts` nearly equal ranges."""
    return part * count // parts, (part + 1) * count // parts


def _shuffle(a: Vector, b: Vector, picks: Sequence[int]) -> Vector:
    order = ir.Constant(vector_of(I32), list(picks))
    return Value(now.builder.shuffle_vector(a.raw, b.raw, order))


def fold(vector: Vector, combine: Any) -> Real:
    """Combine a vector's lanes into one number."""
    half = now.lanes
    while half := half // 2:
        vector = combine(vector, _shuffle(vector, vector, [i ^ half for i in range(now.lanes)]))
    return Value(now.builder.extract_element(vector.raw, I32(0)))


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square of vectors: within 128-bit blocks first, where shuffles are cheapest."""
    n = now.lanes
    width = 4 if now.real == ir.FloatType() else 2
    starts = range(0, n, width)
    zips = [
        [s + half + i + side for s in starts for i in range(width // 2) for side in (0, n)]
        for half in (0, width // 2)
    ]
    unzips = [[i for i in range(2 * n) if i // width % 2 == odd] for odd in (0, 1)]
    groups = [list(rows[s : s + width]) for s in starts]
    for _ in range(width.bit_length() - 1):
        pairs = [zip(group[: width // 2], group[width // 2 :], strict=True) for group in groups]
        groups = [[_shuffle(a, b, picks) for a, b in pair for picks in zips] for pair in pairs]
    columns = [list(column) for column in zip(*groups, strict=True)]
    for _ in range(len(starts).bit_length() - 1):
        columns = [
            [
                _shuffle(a, b, picks)
                for picks in unzips
                for a, b in zip(c[::2], c[1::2], strict=True)
            ]
            for c in columns
        ]
    return [columns[j % width][j // width] for j in range(n)]


def load_columns(
    source: Pointer, stride: Int, rows: Int, count: Int, ahead: Int = None
) -> list[Vector]:
    """Vector j holds element j of each row. Lanes past `rows` repeat the last row.

    The processor does not follow so many rows at once, so each is prefetched `ahead` further on.
    """
    starts = [source + minimum(rows - 1, r) * stride for r in range(now.lanes)]
    for start in starts if ahead is not None else ():
        start.prefetch(ahead)
    return transposed([start.load(0, count) for start in starts])


def store_columns(
    columns: Sequence[Vector], out: Pointer, stride: Int, rows: Int, count: Int, add: bool = False
) -> None:
    """The reverse of `load_columns`."""
    for r, row in enumerate(transposed(columns)):
        with when(rows > r):
            (out.add if add else out.store)(r * stride, row, count)
