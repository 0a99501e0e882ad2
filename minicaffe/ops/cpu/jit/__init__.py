"""The language of vector kernels, their compiler, and the threads that run them."""

from minicaffe.ops.cpu.jit import math  # noqa: F401  (it adds exp, log and tanh to `simd`)
