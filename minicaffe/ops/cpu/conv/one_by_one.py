"""1×1 convolution as plain matrix products."""

from math import inf

from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.conv.direct import Direct
from minicaffe.ops.cpu.conv.plans import DataGrad, Forward
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel
from minicaffe.ops.cpu.matmul.packed import tiled
from minicaffe.ops.view import View


class OneByOne(Direct):
    """A 1×1 convolution is a matrix product for each image, on the arrays as they lie."""

    def _product(self, images: int, rows: int, depth: int) -> Kernel:
        p = self.plan
        sizes, strides = (rows, p.outputs, depth), (depth, p.outputs, p.outputs)
        return tiled(self.dtype, sizes, strides, False, images * p.groups, p.groups)

    def _transposed(self, code: Code, w: View) -> View:
        source = w.reshape(self.plan.groups, self.plan.filters, -1).swapaxes(1, 2)
        return elementwise.contiguous(code, source)

    def forward(self) -> Forward:
        p = self.plan
        product = self._product(p.images, p.filters, p.channels)
        return lambda code, x, w, bias, y, low: product(code, w, x, y, bias, low)

    def data_grad(self) -> DataGrad:
        p = self.plan
        product = self._product(p.images, p.channels, p.filters)
        return lambda code, dy, w, dx: product(code, self._transposed(code, w), dy, dx, None, -inf)
