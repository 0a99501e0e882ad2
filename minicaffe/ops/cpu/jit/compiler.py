"""Compiling kernels with Numba, and keeping the result on disk."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from minicaffe.ops.cpu import board, team
from minicaffe.ops.cpu.arrays import Workspace
from minicaffe.ops.cpu.jit import simd

logger = logging.getLogger(__name__)
_HERE = Path(__file__).parent


class _Announcer(event.Listener):
    said = False

    def on_start(self, compilation: Any) -> None:
        if not self.said and compilation.data["dispatcher"].__module__.startswith("minicaffe."):
            self.said = True
            logger.info("Compiling kernels for this machine. They are kept for later runs.")

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Plain Numba, for scalar code: no GIL, and cached if any folder is writable."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


class Address(types.Type):
    """An array of any shape or strides, received as a pointer to its first element."""

    def __init__(self) -> None:
        super().__init__("Address")


register_model(Address)(models.OpaqueModel)


@unbox(Address)
def _unbox_address(kind: Any, array: Any, c: Any) -> Any:
    # Room for Numba's description of an array of any rank. Its fifth word is the data pointer.
    words = cgutils.alloca_once(c.builder, cgutils.voidptr_t, size=5 + 2 * 64)
    status = c.pyapi.numba_array_adaptor(array, c.builder.bitcast(words, cgutils.voidptr_t))
    failed = cgutils.is_not_null(c.builder, status)
    with cgutils.if_unlikely(c.builder, failed):
        c.pyapi.err_set_string("PyExc_TypeError", "a kernel expected a NumPy array")
    return NativeValue(c.builder.load(c.builder.gep(words, [simd.I64(4)])), is_error=failed)


def _drive(notices, tasks, scratch, stride, arguments):  # type: ignore[no-untyped-def]
    """The template of every kernel's entry point. Each copy has its own `launch`."""
    launch(notices, tasks, scratch, stride, arguments)  # type: ignore[name-defined]  # noqa: F821


@cache
def _fingerprint(file: str) -> bytes:
    """Numba's cache watches one file, and a kernel draws on its own and on the shared ones."""
    paths = [*sorted(_HERE.parent.rglob("*.py")), _HERE.parent.parent / "formula.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _entry(body: Any, identity: Any, arguments: Any, emit: Callable[..., None]) -> Any:
    """Compile what `emit` writes as a function that Python calls without dispatch."""
    word = types.int64
    signature = types.void(Address(), word, Address(), word, arguments)

    def typer(_, notices, tasks, scratch, stride, arguments):  # type: ignore[no-untyped-def]
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            simd.now.builder = builder
            emit(*values)
            return context.get_dummy_value()

        return signature, generate

    source = _fingerprint(body.__code__.co_filename)
    digest = hashlib.sha256(source + repr(identity).encode()).hexdigest()[:16]
    driver = FunctionType(_drive.__code__, {"__name__": __name__, "launch": intrinsic(typer)})
    driver.__name__ = driver.__qualname__ = f"{body.__name__.strip('_')}_{digest}"
    dispatcher = compiled(driver, _nrt=False, no_cfunc_wrapper=True)
    _dispatchers.append(dispatcher)
    return dispatcher.compile(signature.args)


_dispatchers: list[Any] = []  # they own the machine code


@cache
def _serve() -> Any:
    def emit(notices: Any, worker: Any, *unused: Any) -> None:
        board.serve(notices, worker)

    entry = _entry(board.serve, (), types.int64, emit)
    return lambda notices, worker: entry(notices, worker, notices, 0, 0)


def _kind(value: Any) -> Any:
    """A hashable description of an argument, which fixes its compiled type."""
    if isinstance(value, np.ndarray):
        return value.dtype.name
    if isinstance(value, tuple):
        return type(value)
    return None if value is None else "real"


_SCALARS = {None: types.none, "real": types.float64}
_ELEMENTS = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "int64": simd.I64}


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, type):
        return types.UniTuple(types.int64, len(kind._fields))  # type: ignore[attr-defined]
    return _SCALARS.get(kind, Address())


def _stand_in(kind: Any, raw: Any) -> Any:
    builder = simd.now.builder
    if isinstance(kind, type):
        return kind(*map(simd.Value, cgutils.unpack_tuple(builder, raw)))
    if kind in _ELEMENTS:
        return simd.Pointer(raw, _ELEMENTS[kind])
    return simd.Value(builder.fptrunc(raw, simd.now.real)) if kind else None


@cache
def _compile(body: Any, dtype: str, kinds: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
    def run_task(task: Any, scratch: Any, arguments: Any) -> None:
        raws = cgutils.unpack_tuple(simd.now.builder, arguments)
        own = simd.Pointer(scratch, simd.now.real)
        body(simd.Value(task), own, *map(_stand_in, kinds, raws), **dict(constants))

    def emit(*values: Any) -> None:
        simd.now.real, simd.now.lanes = _ELEMENTS[dtype], simd.lanes_of(dtype)
        board.launch(run_task, *values)

    identity = (dtype, kinds, constants)
    return _entry(body, identity, types.Tuple([*map(_numba_type, kinds)]), emit)


_scratch = Workspace()


class Launch:
    """A kernel with everything fixed but its leading arguments.

    A kernel is `body(task, scratch, *arguments, **constants)`, written in the terms of `simd`.
    It is called once for each task, on any thread, and `scratch` is that thread's own.
    Arguments are arrays, None, real numbers, or NamedTuples of whole numbers. Each call must
    pass the same kinds as the first. New constants compile a new variant; new arguments do not.
    """

    def __init__(
        self, body: Any, dtype: Any, tasks: int, *fixed: Any, scratch: int = 0, **constants: Any
    ) -> None:
        self.body, self.dtype, self.constants = body, np.dtype(dtype), constants
        self.tasks, self.fixed = tasks, fixed
        self.stride = -(-scratch * self.dtype.itemsize // 4096) * 4096
        self.entry: Any = None

    def _compile(self, arguments: tuple[Any, ...]) -> None:
        kinds, constants = tuple(map(_kind, arguments)), tuple(self.constants.items())
        self.entry = _compile(self.body, self.dtype.name, kinds, constants)

    def __call__(self, *arguments: Any) -> None:
        arguments += self.fixed
        if self.entry is None:
            self._compile(arguments)
        crew = team.current
        if crew.asleep and self.tasks > 1:
            crew.wake(_serve())
        scratch = _scratch.reserve(self.stride * crew.size) if self.stride else crew.notices
        self.entry(crew.notices, self.tasks, scratch, self.stride, arguments)

    def prepared(self, *arguments: Any) -> tuple[Any, tuple[Any, ...]]:
        """The cheapest (function, arguments) that is the same as a call."""
        if self.entry is None or self.tasks > 1 or self.stride:
            return self, arguments
        return self.entry, (
            team.current.notices,
            1,
            team.current.notices,
            0,
            arguments + self.fixed,
        )
