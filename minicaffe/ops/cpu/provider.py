"""Turning operations into commands."""

from collections.abc import Callable, Sequence
from math import prod
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from minicaffe.ops.array import Operand, Shape
from minicaffe.ops.base import Provider
from minicaffe.ops.cpu import elementwise, indexing, lrn, pooling
from minicaffe.ops.cpu.conv import choose as convolution
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel
from minicaffe.ops.cpu.jit.simd import Pointer, Value
from minicaffe.ops.cpu.jit.workspace import Workspace
from minicaffe.ops.cpu.matmul.choose import matmul
from minicaffe.ops.op import Op
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View
from minicaffe.system import aligned_zeros

_LOWERINGS: dict[str, Callable[..., None]] = {
    "matmul": matmul,
    "gather": indexing.gather,
    "scatter": indexing.scatter,
    "convolve": convolution.convolve,
    "convolve_data_grad": convolution.data_grad,
    "convolve_weight_grad": convolution.weight_grad,
    "max_pool": pooling.max_pool,
    "sum_pool": pooling.sum_pool,
    "sum_pool_grad": pooling.sum_pool_grad,
    "lrn": lrn.lrn,
    "lrn_grad": lrn.lrn_grad,
}
_apply: Callable[..., None] = elementwise.apply


def _is_not_zero(task: Value, _: Pointer, number: Pointer, flag: Pointer) -> None:
    flag[0] = number[0] != 0


def _plan_test(dtype: np.dtype) -> Kernel:
    return Kernel(_is_not_zero, dtype, 1)


def _lower(code: Code, op: Op) -> None:
    code.begin(op)
    if op.name == "map":
        formula, sums = op.settings
        _apply(code, formula, op.inputs, op.outputs, op.totals, sums)
    elif op.name == "check":
        code.plan(_plan_test)(code, *op.views(), flag := code.flags(1))
        code.stop_if(flag, op)
    else:
        _LOWERINGS[op.name](code, *op.arguments)


class CpuOps(Provider):
    """One thread at a time may use an instance."""

    on_host = True

    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        super().__init__(dtype)
        self.workspace = Workspace()

    def for_net(self) -> "CpuOps":
        return type(self)(self.dtype)

    def zeros(self, shape: Shape) -> np.ndarray:
        return aligned_zeros(prod(shape), self.dtype).reshape(shape)

    def asarray(self, values: ArrayLike) -> np.ndarray:
        return np.array(values, self.dtype, order="C")

    def array(self, view: View) -> np.ndarray:
        return view.over(view.storage.writable())

    def compile(self, ops: Sequence[Op]) -> Code:
        code = Code(self.workspace, self.dtype)
        for op in ops:
            try:
                _lower(code, op)
            except MemoryError as error:
                raise op.blamed(error) from error.__cause__
        code.finish()
        return code

    def submit(self, op: Op) -> None:
        if op.name == "host":
            cast(Callable[..., object], op.settings[0])(*op.inputs, *op.outputs)
        elif op.name == "check":
            if cast(np.ndarray, op.inputs[0]).item():
                raise op.fault()
        else:
            self.compile([op.on(self.view_of)]).run()

    def view_of(self, operand: Operand | None) -> Operand | None:
        if not isinstance(operand, np.ndarray):
            return operand
        if operand.dtype != self.dtype:
            raise TypeError(f"expected arrays of {self.dtype}, found {operand.dtype}")
        size = operand.itemsize
        strides = tuple([stride // size for stride in operand.strides])
        return View(_Foreign(operand), operand.shape, 0, strides)


class _Foreign(Storage):
    """An array that the caller made, for the length of one operation."""

    is_input = False

    def __init__(self, array: np.ndarray) -> None:
        self.dtype, self.array = array.dtype, array

    def writable(self, keep: bool = True) -> np.ndarray:
        return self.array
