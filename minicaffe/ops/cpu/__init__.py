"""The CPU provider: vector kernels, compiled for this machine and run on one pool of threads."""

from minicaffe.ops.cpu.jit.target import lanes_of
from minicaffe.ops.cpu.provider import CpuOps

__all__ = ["CpuOps", "lanes_of"]
