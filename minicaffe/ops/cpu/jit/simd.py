"""The vocabulary of vector kernels.

A kernel is a Python function that is run once, on stand-ins for its arguments, and what it does
with them is compiled. Python's own `for` and `if` therefore unroll and specialise; `loop` and
`when` are the ones that run on the machine. Vectors are LLVM's generic ones, so nothing here
names an instruction set: only the lane count follows the processor.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

from llvmlite import ir

from minicaffe.ops.cpu.jit.target import vector_bytes
from minicaffe.ops.formula import Symbol, minimum, where

BIT, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ON_INTS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "not": "not_"}
_ON_INTS |= {"neg": "neg", "floordiv": "sdiv", "mod": "srem", "shl": "shl", "shr": "ashr"}
_ON_FLOATS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}


class _Context:
    """The function that is being compiled."""

    builder: ir.IRBuilder
    real: ir.Type
    """The type of its real numbers."""
    lanes: int
    """How many of those make a vector."""

    def begin(self, function: ir.Function) -> None:
        self._entry = ir.IRBuilder(function.append_basic_block())
        self._body = function.append_basic_block()
        self.builder = ir.IRBuilder(self._body)
        self.real, self.lanes = ir.FloatType(), 0

    def on_stack(self, kind: ir.Type) -> ir.AllocaInstr:
        """LLVM keeps a stack slot in registers only if the function's first block makes it."""
        return self._entry.alloca(kind)

    def finish(self, result: ir.Value) -> None:
        self._entry.branch(self._body)
        self.builder.ret(result)


context = _Context()
SINGLE_PRECISION: dict[str, Callable[["Value"], "Value"]] = {}
"""Our own float32 forms of some functions. `math` writes them, in this vocabulary."""


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def _suffix(kind: ir.Type) -> str:
    count = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    return count + _element(kind).intrinsic_name


def call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call one of LLVM's intrinsics, or a function of the C library."""
    module = context.builder.module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return context.builder.call(function, arguments)


def call_address(address: "Value", signature: ir.FunctionType, *arguments: "Int") -> None:
    function = context.builder.inttoptr(address.raw, signature.as_pointer())
    context.builder.call(function, list(map(convert, arguments, signature.args)))


def convert(value: "Real", kind: ir.Type) -> ir.Value:
    """A number or Value as LLVM type `kind`, repeated in every lane if that is a vector."""
    builder, element = context.builder, _element(kind)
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


def vector_of(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, context.lanes)


class Value(Symbol):
    """A whole number, real number or condition, alone or as a vector. Mixing them broadcasts."""

    def __init__(self, raw: ir.Value) -> None:
        self.raw = raw

    def apply(self, op: str, *operands: "Real") -> "Value":
        builder = context.builder
        kinds = [x.raw.type for x in operands if isinstance(x, Value)]
        wide = any(isinstance(kind, ir.VectorType) for kind in kinds)
        numbers = operands[1:] if op == "where" else operands
        elements = [_element(x.raw.type) for x in numbers if isinstance(x, Value)]
        real = context.real in elements or any(isinstance(x, float) for x in numbers)
        element = context.real if real else elements[0] if elements else I64
        kind = vector_of(element) if wide else element
        raws = [convert(x, kind) for x in numbers]
        if op == "where":
            return Value(builder.select(self.raw, *raws))
        if op in _COMPARISONS:
            compare = builder.fcmp_unordered if op == "ne" else builder.fcmp_ordered
            return Value((compare if real else builder.icmp_signed)(_COMPARISONS[op], *raws))
        if not real or op in _ON_FLOATS:
            return Value(getattr(builder, (_ON_FLOATS if real else _ON_INTS)[op])(*raws))
        if op in SINGLE_PRECISION and element == ir.FloatType():
            return SINGLE_PRECISION[op](splat(operands[0]))
        name = {"abs": "fabs"}.get(op, op)
        if op == "tanh":  # LLVM has it only from version 19
            return 1 - 2 / (self.apply("exp", 2 * operands[0]) + 1)
        return Value(call(f"llvm.{name}.{_suffix(kind)}", kind, *raws))

    def __floordiv__(self, other: "Int") -> "Value":
        return self.apply("floordiv", self, other)

    def __mod__(self, other: "Int") -> "Value":
        return self.apply("mod", self, other)

    def __lshift__(self, other: "Int") -> "Value":
        return self.apply("shl", self, other)

    def __rshift__(self, other: "Int") -> "Value":
        return self.apply("shr", self, other)

    def is_below(self, limit: "Value") -> "Value":
        """0 ≤ self < limit, in one comparison."""
        return Value(context.builder.icmp_unsigned("<", self.raw, limit.raw))

    def bits(self, element: ir.Type) -> "Value":
        """The same bits as a vector of another element type."""
        return Value(context.builder.bitcast(self.raw, vector_of(element)))

    def whole(self) -> "Value":
        """A real number as a whole one. It must be in range."""
        return Value(context.builder.fptosi(self.raw, I64))

    def narrowed(self) -> "Value":
        """A float64 as a real number of the kernel's own type."""
        return Value(context.builder.fptrunc(self.raw, context.real))


Int: TypeAlias = Value | int
"""A whole number: a Value, or an int that is known while compiling."""
Real: TypeAlias = Value | float
"""Likewise a real number. Where a vector is wanted, it may be one, or else it is repeated."""
Vector: TypeAlias = Value
"""A Value that has lanes."""
N = TypeVar("N", int, Value)
"""For what serves both sides: ints while planning on the host, and Values in a kernel."""


def constant(number: int) -> Value:
    return Value(I64(number))


def splat(value: Real) -> Vector:
    """A vector with a real number in every lane."""
    return Value(convert(value, vector_of(context.real)))


def fma(a: Real, b: Real, c: Real) -> Vector:
    """a·b + c, in one instruction where there is one."""
    return splat(a).apply("fmuladd", splat(a), b, c)


def pairs_of(first: Vector, second: Vector) -> Vector:
    """Two vectors rounded to bfloat16, one after the other, so that each lane holds a pair."""
    kind = ir.VectorType(ir.IntType(16), 2 * context.lanes)
    return Value(call("llvm.x86.avx512bf16.cvtne2ps2bf16.512", kind, second.raw, first.raw)).bits(
        context.real
    )


def fma_of_pairs(a: Vector, b: Vector, c: Vector) -> Vector:
    """c + the dot product of each lane's pairs. Both need `target.has_bfloat16`."""
    pairs = a.bits(I32).raw, b.bits(I32).raw
    return Value(call("llvm.x86.avx512bf16.dpbf16ps.512", c.raw.type, c.raw, *pairs))


def magnitude(values: Vector) -> Vector:
    """The bits of |values| as whole numbers. Those are in the same order, with NaN after
    infinity, so their maxima lose no NaN."""
    return abs(values).bits(I32 if context.real == ir.FloatType() else I64)


def first_lanes(count: Int) -> Value:
    """True in the first `count` lanes."""
    numbers = ir.Constant(vector_of(I32), list(range(context.lanes)))
    return Value(numbers) < (minimum(count, context.lanes) if isinstance(count, Value) else count)


class Pointer:
    """An array's first element. `p[i]` is one number; `load` and `store` move a vector."""

    def __init__(self, raw: ir.Value, element: ir.Type) -> None:
        self.raw, self.element = context.builder.bitcast(raw, element.as_pointer()), element

    @staticmethod
    def at(address: Value, element: ir.Type) -> "Pointer":
        return Pointer(context.builder.inttoptr(address.raw, element.as_pointer()), element)

    def address(self) -> Value:
        return Value(context.builder.ptrtoint(self.raw, I64))

    def to(self, element: ir.Type) -> "Pointer":
        """The same place, holding another type."""
        return Pointer(self.raw, element)

    def __add__(self, offset: Int) -> "Pointer":
        moved = context.builder.gep(self.raw, [convert(offset, I64)], source_etype=self.element)
        return Pointer(moved, self.element)

    def __getitem__(self, index: Int) -> Value:
        return Value(context.builder.load((self + index).raw, typ=self.element))

    def __setitem__(self, index: Int, value: Real) -> None:
        context.builder.store(convert(value, self.element), (self + index).raw)

    def _vector(self, index: Int) -> ir.Value:
        return context.builder.bitcast((self + index).raw, vector_of(self.element).as_pointer())

    def load(self, index: Int = 0, count: Int | None = None) -> Vector:
        """The vector at `index`. With a count, later lanes are 0 and their memory is not read."""
        kind, address = vector_of(self.element), self._vector(index)
        if count is None:
            return Value(context.builder.load(address, align=4, typ=kind))
        result = Variable(splat(0))
        for whole in _whole_or_masked(count):
            if whole:
                result.set(self.load(index))
            else:
                arguments = (address, I32(4), first_lanes(count).raw, ir.Constant(kind, None))
                result.set(Value(call(f"llvm.masked.load.{_suffix(kind)}.p0", kind, *arguments)))
        return result.get()

    def store(self, index: Int, value: Real, count: Int | None = None) -> None:
        """Write a vector, or its first `count` lanes."""
        raw, address = splat(value).raw, self._vector(index)
        if count is None:
            context.builder.store(raw, address, align=4)
            return
        for whole in _whole_or_masked(count):
            if whole:
                context.builder.store(raw, address, align=4)
            else:
                arguments = (raw, address, I32(4), first_lanes(count).raw)
                call(f"llvm.masked.store.{_suffix(raw.type)}.p0", ir.VoidType(), *arguments)

    def add(self, index: Int, value: Real, count: Int | None = None) -> None:
        self.store(index, self.load(index, count) + value, count)

    def fill(self, count: Int, value: Real = 0) -> None:
        for i, used in vectors(count):
            self.store(i, value, used)

    def prefetch(self, index: Int) -> None:
        """Start bringing a line into the second-level cache. Any address is safe."""
        address = context.builder.bitcast((self + index).raw, ir.IntType(8).as_pointer())
        call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    # Words that threads share. All threads see these four happen in one order.

    def acquire(self, index: Int) -> Value:
        return Value(context.builder.load_atomic((self + index).raw, "seq_cst", 8, typ=I64))

    def publish(self, index: Int, value: Int) -> None:
        context.builder.store_atomic(convert(value, I64), (self + index).raw, "seq_cst", 8)

    def increment(self, index: Int) -> None:
        context.builder.atomic_rmw("add", (self + index).raw, I64(1), "seq_cst")

    def swap(self, index: Int, old: Int, new: Int) -> Value:
        """Write `new` if the word holds `old`, and say whether it did."""
        words = (self + index).raw, convert(old, I64), convert(new, I64)
        return Value(context.builder.extract_value(context.builder.cmpxchg(*words, "seq_cst"), 1))


def _whole_or_masked(count: Int) -> Iterator[bool]:
    """Masks are free with the widest vectors, and worth a branch to avoid with the others."""
    if vector_bytes() == 64 or not isinstance(count, Value):
        yield False
    else:
        yield from either(count >= context.lanes)


class Variable:
    """A value that changes inside `loop` or `when`."""

    def __init__(self, start: Value) -> None:
        self.kind = start.raw.type
        self.slot = context.on_stack(self.kind)
        self.set(start)

    def get(self) -> Value:
        return Value(context.builder.load(self.slot, typ=self.kind))

    def set(self, value: Value) -> None:
        context.builder.store(value.raw, self.slot)


def local_array(count: int) -> Pointer:
    """A small array on the stack."""
    slot = context.on_stack(ir.ArrayType(context.real, count))
    slot.align = 64
    return Pointer(slot, context.real)


def loop(start: Int, stop: Int | None = None, step: Int = 1) -> Iterator[Value]:
    """Like `range`, but run on the machine."""
    builder, bounds = context.builder, (0, start, step) if stop is None else (start, stop, step)
    first, last, stride = (convert(bound, I64) for bound in bounds)
    before, (test, body, after) = builder.block, (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.phi(I64)
    index.add_incoming(first, before)
    builder.cbranch(builder.icmp_signed("<", index, last), body, after)
    builder.position_at_end(body)
    yield Value(index)
    index.add_incoming(builder.add(index, stride, flags=["nsw"]), builder.block)
    builder.branch(test)
    builder.position_at_end(after)


def repeat_while(body: Callable[[], Value]) -> None:
    """Run `body`, and again for as long as it returns true."""
    builder = context.builder
    again, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    builder.cbranch(body().raw, again, after)
    builder.position_at_end(after)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with context.builder.if_then(condition.raw):
        yield


def either(condition: Value) -> Iterator[bool]:
    """Compile the body twice, for a condition that holds and for one that does not."""
    with context.builder.if_else(condition.raw) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds


def vectors(count: Int) -> Iterator[tuple[Value, Value | None]]:
    """Cover `count` elements: (index, None) for whole vectors, then (index, lanes used)."""
    count = Value(convert(count, I64))
    whole = count & -context.lanes
    for index in loop(0, whole, context.lanes):
        yield index, None
    with when(whole < count):
        yield whole, count - whole


def _shuffle(a: Vector, b: Vector, picks: Sequence[int]) -> Vector:
    order = ir.Constant(vector_of(I32), list(picks))
    return Value(context.builder.shuffle_vector(a.raw, b.raw, order))


def fold(vector: Vector, combine: Callable[[Vector, Vector], Vector]) -> Value:
    """Combine a vector's lanes into one number."""
    half = context.lanes
    while half := half // 2:
        vector = combine(vector, _shuffle(vector, vector, [i ^ half for i in range(context.lanes)]))
    return Value(context.builder.extract_element(vector.raw, I32(0)))


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square of vectors: within 128-bit blocks first, where shuffles are cheapest."""
    n = context.lanes
    width = 4 if context.real == ir.FloatType() else 2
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


# Tuned on two cores with AVX-512, for `load_columns`. A long row is best prefetched a little way
# along itself. A short one would soon run out, so its caller looks to the rows that come next.
LONG_ROW = 1024
AHEAD_IN_LONG_ROW = 128


def load_rows(
    source: Pointer, stride: Int, rows: Value, count: Int, ahead: Int | None = None
) -> list[Vector]:
    """A square of vectors, one from each row. Those past `rows` repeat the last row.

    The processor does not follow so many rows at once, so each is prefetched `ahead` further on.
    """
    starts = [source + minimum(rows - 1, r) * stride for r in range(context.lanes)]
    if ahead is not None:
        for start in starts:
            start.prefetch(ahead)
    return [start.load(0, count) for start in starts]


def load_columns(
    source: Pointer, stride: Int, rows: Value, count: Int, ahead: Int | None = None
) -> list[Vector]:
    """Vector j holds element j of each of `load_rows`."""
    return transposed(load_rows(source, stride, rows, count, ahead))


def store_columns(
    columns: Sequence[Vector],
    out: Pointer,
    stride: Int,
    rows: Value,
    count: Int,
    add: Value | None = None,
) -> None:
    """The reverse of `load_columns`. If `add` is 1 it adds to `out`; if 0, it does not read it."""
    read = None if add is None else where(add > 0, count, 0)
    for r, row in enumerate(transposed(columns)):
        with when(rows > r):
            out.store(r * stride, row if add is None else out.load(r * stride, read) + row, count)
