"""Turning operations into commands."""

from collections.abc import Sequence
from math import prod
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.ops.array import DType, Element, HostArray, Operand, Shape, Slot, Variadic
from minicaffe.ops.base import Provider
from minicaffe.ops.cpu import elementwise, indexing, lrn, pooling
from minicaffe.ops.cpu.conv import choose as convolution
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel, Plan
from minicaffe.ops.cpu.jit.simd import Pointer, Value
from minicaffe.ops.cpu.jit.workspace import Plans, Workspace
from minicaffe.ops.cpu.matmul.choose import matmul
from minicaffe.ops.cpu.serving import choose as serving
from minicaffe.ops.cpu.serving import planes
from minicaffe.ops.cpu.windows import table_bytes
from minicaffe.ops.op import Op
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View
from minicaffe.system import aligned_zeros

_LOWERINGS: dict[str, Plan] = {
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
    # Those that a frozen net's passes write, on channels-last views.
    "packed_convolve": serving.convolve,
    "packed_max_pool": planes.max_pool,
    "packed_sum_pool": planes.sum_pool,
    "packed_lrn": planes.lrn,
}
_apply: Plan = elementwise.apply


def _is_not_zero(task: Value, _: Pointer, number: Pointer, flag: Pointer) -> None:
    flag[0] = number[0] != 0


def _plan_test(dtype: DType) -> Kernel:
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

    def __init__(self, dtype: DType | type[Element] = np.float32) -> None:
        super().__init__(dtype)
        self.workspace, self.plans = Workspace(), Plans()

    def for_net(self) -> "CpuOps":
        return type(self)(self.dtype)

    def zeros(self, shape: Shape) -> HostArray:
        return aligned_zeros(prod(shape), self.dtype).reshape(shape)

    def asarray(self, values: ArrayLike) -> HostArray:
        return np.array(values, self.dtype, order="C")

    def array(self, view: View) -> HostArray:
        return view.over(view.storage.writable())

    def compile(self, ops: Sequence[Op]) -> Code:
        code, space = Code(self.workspace, self.plans, self.dtype), self.workspace.space
        for op in ops:
            try:
                _lower(code, op)
            except MemoryError as error:
                self.workspace.use(space)  # so that a smaller batch has room
                raise op.blamed(error) from None
        code.finish()
        return code

    def submit(self, op: Op) -> None:
        if op.name == "host":
            cast("Variadic[object]", op.settings[0])(*op.inputs, *op.outputs)
        elif op.name == "check":
            if cast(HostArray, op.inputs[0]).item():
                raise op.fault()
        else:
            self._run_alone(op)

    def _run_alone(self, op: Op) -> None:
        """Compile it once for each layout, with every array an input and every number a slot."""
        operands = op.inputs + op.outputs + op.totals
        layouts = tuple(
            [
                (a.shape, a.strides, a.dtype) if isinstance(a, np.ndarray) else a is None
                for a in operands
            ]
        )

        def compiled() -> tuple[Code, tuple[object, ...]]:
            general = op.on(self._stand_in)
            return self.compile([general]), general.inputs + general.outputs + general.totals

        key = op.name, len(op.inputs), len(op.outputs), layouts, op.settings
        shape = cast(HostArray, (op.outputs + op.totals)[0]).shape
        tables = 0 if op.name == "map" else table_bytes(cast(HostArray, operands[0]).shape, shape)
        code, stand_ins = self.plans.get(key, compiled, tables)
        arguments = []
        for stand_in, operand in zip(stand_ins, operands, strict=True):
            if isinstance(stand_in, View):
                arguments.append(argument := cast(Argument, stand_in.storage))
                argument.array = operand
            elif isinstance(stand_in, Slot):
                stand_in.value = float(cast(float, operand))
        code.run()
        for argument in arguments:
            argument.array = None

    def _stand_in(self, operand: Operand | None) -> View | Slot | None:
        if not isinstance(operand, np.ndarray):
            return None if operand is None else Slot()
        if operand.dtype != self.dtype:
            raise TypeError(f"expected arrays of {self.dtype}, found {operand.dtype}")
        return Argument.view_of(operand)


class Argument(Storage):
    """An array that the caller made, for the length of one run."""

    is_input = True

    def __init__(self, array: HostArray) -> None:
        self.dtype = array.dtype
        self.array: object = array

    @staticmethod
    def view_of(array: HostArray) -> View:
        strides = tuple([stride // array.itemsize for stride in array.strides])
        return View(Argument(array), array.shape, 0, strides)

    def writable(self, keep: bool = True) -> HostArray:
        return cast(HostArray, self.array)

    readable = writable
