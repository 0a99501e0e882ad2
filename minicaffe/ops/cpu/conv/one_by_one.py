"""1×1 convolution without stride or padding."""

from math import inf

from minicaffe.ops.array import DType, Shape, Window
from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.conv.direct import Direct
from minicaffe.ops.cpu.conv.plans import DataGrad, Forward
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel
from minicaffe.ops.cpu.matmul.packed import tiled
from minicaffe.ops.view import View


class SmallMaps(Direct):
    """Tiles run on from one image into the next. The data gradient is a forward pass too."""

    def __init__(self, x: Shape, w: Shape, y: Shape, window: Window, dtype: DType) -> None:
        super().__init__(x, w, y, window, dtype)
        self._turned = y, (x[1], self.plan.filters, *w[2:]), x, window, dtype

    def _transposed(self, code: Code, w: View) -> View:
        source = w.reshape(self.plan.groups, self.plan.filters, -1).swapaxes(1, 2)
        return elementwise.contiguous(code, source)

    def data_grad(self) -> DataGrad:
        forward = type(self)(*self._turned).forward()
        return lambda code, dy, w, dx: forward(code, dy, self._transposed(code, w), None, dx, -inf)


class OneByOne(SmallMaps):
    """A matrix product for each image, on the arrays as they lie."""

    def _product(self, images: int, rows: int, depth: int) -> Kernel:
        p = self.plan
        sizes, strides = (rows, p.outputs, depth), (depth, p.outputs, p.outputs)
        return tiled(self.dtype, sizes, strides, False, images * p.groups, p.groups)

    def forward(self) -> Forward:
        p = self.plan
        product = self._product(p.images, p.filters, p.channels)
        return lambda code, x, w, bias, y, low: product(code, w, x, y, bias, low)
