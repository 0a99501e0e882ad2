"""From a function written in the terms of `simd` to machine code, through Numba's LLVM."""

import hashlib
import os
import threading
from functools import cache
from pathlib import Path

from llvmlite import binding as llvm
from llvmlite import ir

from minicaffe import kernel_cache
from minicaffe.interrupts import interrupts_held
from minicaffe.ops.array import Variadic
from minicaffe.ops.cpu.jit.simd import I64, Value, context
from minicaffe.ops.cpu.jit.target import processor, target_machine

_compiling = threading.RLock()  # `simd.context` describes one function at a time
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )


def signature(words: int) -> ir.FunctionType:
    """Every function takes 64-bit words and returns one."""
    return ir.FunctionType(I64, [I64] * words)


def function_address(name: str, variant: object, words: int, write: Variadic[Value | None]) -> int:
    """Load or compile the function whose body `write(*its arguments)` spells out.

    `name` and the repr of `variant` must settle that body, given this folder's source.
    """
    symbol = kernel_cache.name_for(name, (_fingerprint(), variant))
    with interrupts_held(), _compiling:
        code = kernel_cache.load(symbol)
        if code is None:
            kernel_cache.announce_compiling()
            code = _compile(symbol, words, write)
            kernel_cache.save(symbol, code)
        engine = _engine()
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return int(engine.get_function_address(symbol))


@cache
def _fingerprint() -> bytes:
    """Everything that machine code depends on: the kernels' source, LLVM and the processor."""
    kernels = Path(__file__).parents[1]
    sources = [*sorted(kernels.rglob("*.py")), kernels.with_name("formula.py")]
    target = repr((llvm.llvm_version_info, llvm.get_process_triple(), processor()))
    return hashlib.sha256(b"".join([target.encode(), *map(Path.read_bytes, sources)])).digest()


@cache
def _engine() -> llvm.ExecutionEngine:
    """It owns the machine code that has been loaded, and its target machine."""
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())


def _compile(symbol: str, words: int, write: Variadic[Value | None]) -> bytes:
    machine, module = target_machine(), ir.Module(symbol)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    function = ir.Function(module, signature(words), symbol)
    function.attributes.add("nounwind")
    context.begin(function)
    result = write(*map(Value, function.args))
    context.finish(I64(0) if result is None else result.raw)

    parsed = llvm.parse_assembly(str(module), llvm.create_context())
    parsed.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # Kernels spell out their own vectors and unrolling. LLVM's would only triple the time here.
    tuning.loop_unrolling = tuning.loop_interleaving = False
    tuning.loop_vectorization = tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    return bytes(machine.emit_object(parsed))
