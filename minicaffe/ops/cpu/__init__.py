"""The CPU provider: vector kernels, compiled for this machine and run on one pool of threads."""

from minicaffe.ops.cpu.jit.target import has_bfloat16, lanes_of
from minicaffe.ops.cpu.provider import CpuOps
from minicaffe.ops.cpu.serving.epilogue import Epilogue
from minicaffe.ops.cpu.serving.filters import Filters

__all__ = ["CpuOps", "Epilogue", "Filters", "has_bfloat16", "lanes_of"]
