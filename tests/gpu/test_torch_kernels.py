"""The fused kernels without a GPU: run in Triton's interpreter, and compiled for one."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")


def test_fused_kernels_give_the_cpus_numbers_in_the_interpreter(request):
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "-W", "ignore"]
    environment = {**os.environ, "TRITON_INTERPRET": "1", "MINICAFFE_TEST_DEVICE": "cpu"}
    environment["PYTEST_ADDOPTS"] = ""
    command += ["tests/layers", "tests/gpu/test_torch_map.py", "-k", "torch"]
    subprocess.run(command, cwd=request.config.rootpath, env=environment, check=True)


def everything(x, y, s):
    from minicaffe.ops import formula as f

    a = f.power(f.where((x < y) & ~(x >= s) | (x != y), f.exp(x), f.log(abs(y))), s)
    return (
        f.tanh(a) / f.sqrt(y) - f.floor(-x),
        (x == y) * 2 + f.sign(x),
        f.maximum(x, -float("inf")),
    )


@pytest.mark.parametrize("sides", ["", "r", "c", "crc", "cr"])
def test_fused_kernels_compile_for_a_gpu(sides):
    import triton
    from triton.backends.compiler import GPUTarget

    from minicaffe.ops.formula import trace
    from minicaffe.ops.torch import fused

    roles = ("in", "in", "number", "out", "sum", "peak")
    everywhere, kept = (True,) * len(sides), tuple(side == "r" for side in sides)
    moves = (everywhere, kept, everywhere, kept, kept)
    kernel = fused.kernel(fused.source(trace(everything, 3), roles, sides, moves))
    sizes = {"ROWS": 32 if "r" in sides else 1, "COLUMNS": 32 if "c" in sides else 1}
    for ones in ({}, {"turns": 1, "columns": 1}):  # Triton turns arguments of 1 into constants
        constants = sizes | ones
        types = {name: "*fp32" if name[0] == "p" else "i32" for name in kernel.arg_names}
        types |= {"p2": "fp32", **dict.fromkeys(constants, "constexpr")}
        source = triton.compiler.ASTSource(kernel, types, constants)
        target, options = GPUTarget("cuda", 90, 32), {"enable_fp_fusion": False}
        assert triton.compile(source, target, options).asm["cubin"]


@pytest.mark.parametrize(
    ("name", "variant"),
    [("_max_pool", {"INDEXED": indexed}) for indexed in (False, True)]
    + [("_route", {"MODE": mode}) for mode in ("gather", "add", "assign")],
)
def test_indexing_kernels_compile_for_a_gpu(name, variant):
    import triton
    from triton.backends.compiler import GPUTarget

    from minicaffe.ops.torch import indexing

    kernel = getattr(indexing, name)
    types = dict.fromkeys(kernel.arg_names, "i32") | dict.fromkeys(kernel.arg_names[:3], "*fp32")
    for ones in ([], kernel.arg_names[3:-2]):
        constants = dict.fromkeys(ones, 1) | variant | {"TILE": 256}
        source = triton.compiler.ASTSource(
            kernel, types | dict.fromkeys(constants, "constexpr"), constants
        )
        assert triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]
