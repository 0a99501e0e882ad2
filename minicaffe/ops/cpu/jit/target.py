"""The processor that kernels are compiled for. Numba's variables can name another one."""

import os
from functools import cache

import numpy as np
from llvmlite import binding as llvm
from numpy.typing import DTypeLike

MOST_LANES = 16  # in any vector: float32 with AVX-512


@cache
def processor() -> tuple[str, str]:
    """Its name and its features, as LLVM writes them."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system; the name then implies them
            features = ""
    return llvm.get_host_cpu_name() if name is None else name, features


def is_x86() -> bool:
    return bool(llvm.get_process_triple().startswith("x86"))


def is_arm() -> bool:
    return bool(llvm.get_process_triple().startswith(("aarch64", "arm64")))


@cache
def vector_bytes() -> int:
    return 64 if "+avx512f" in processor()[1] else 32


def has_bfloat16() -> bool:
    return "+avx512bf16" in processor()[1] and vector_bytes() == 64


def lanes_of(dtype: DTypeLike) -> int:
    """The number of elements in a vector."""
    return vector_bytes() // np.dtype(dtype).itemsize


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    # Code that is loaded at run time on x86 cannot be position independent.
    relocation = "static" if is_x86() else "default"
    return target.create_target_machine(name, features, 3, relocation, "jitdefault", jit=True)
