"""1×1 convolution without stride or padding."""

from math import inf

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.conv.direct import Direct
from minicaffe.ops.cpu.conv.plans import DataGrad, Forward
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.matmul.packed import tiled
from minicaffe.ops.view import View


class SmallMaps(Direct):
    """Tiles run on from one image into the next. The data gradient is a forward pass too."""

    def __init__(self, x: Shape, w: Shape, y: Shape, window: Window, dtype: DType) -> None:
        super().__init__(x, w, y, window, dtype)
        self._transposed = y, (x[1], self.plan.filters, *w[2:]), x, window, dtype

    def data_grad(self) -> DataGrad:
        forward = type(self)(*self._transposed).forward()

        def plan(code: Code, dy: View, w: View, dx: View) -> None:
            transposed = w.reshape(self.plan.groups, -1, w.shape[1]).swapaxes(1, 2)
            forward(code, dy, elementwise.contiguous(code, transposed), None, dx, -inf)

        return plan


class OneByOne(SmallMaps):
    """A matrix product for each image, on the arrays as they lie."""

    def forward(self) -> Forward:
        p = self.plan
        sizes, strides = (p.filters, p.outputs, p.channels), (p.channels, p.outputs, p.outputs)
        product = tiled(self.dtype, sizes, strides, False, p.images * p.groups, p.groups)
        return lambda code, x, w, bias, y, low: product(code, w, x, y, bias, low)
