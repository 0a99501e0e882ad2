"""What every method of convolution plans: a function of these arguments for each direction."""

from collections.abc import Callable
from typing import TypeAlias

from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel, Plan
from minicaffe.ops.view import View

Forward: TypeAlias = Callable[[Code, View, View, View | None, View, float], None]
"""(code, x, w, bias, y, the lowest value that y may take)"""
DataGrad: TypeAlias = Callable[[Code, View, View, View], None]
"""(code, dy, w, dx)"""
WeightGrad: TypeAlias = Callable[[Code, View, View, View, bool], None]
"""(code, x, dy, dw, whether to add to dw)"""


def in_copies(kernel: Kernel, copies: int) -> Plan:
    """Give a weight-gradient kernel its copies of dw, and then add them up."""

    def plan(code: Code, x: View, dy: View, dw: View, accumulate: bool, *more: View) -> None:
        if copies == 1:
            kernel(code, x, dy, dw, float(accumulate), *more)
        else:
            kernel(code, x, dy, own := code.temporary((copies, *dw.shape)), 0.0, *more)
            elementwise.add_up(code, own, dw, accumulate)

    return plan
