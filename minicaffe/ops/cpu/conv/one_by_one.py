"""The convolutions that are best done as plain matrix products."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from minicaffe.ops.cpu import elementwise
from minicaffe.ops.cpu.arrays import Workspace
from minicaffe.ops.cpu.conv.direct import Direct
from minicaffe.ops.cpu.jit.compiler import Launch
from minicaffe.ops.cpu.jit.simd import Int, Pointer, loop, share
from minicaffe.ops.cpu.matmul.packed import tiled
from minicaffe.ops.cpu.team import threads_for
from minicaffe.ops.formula import identity

_turned, _columns = Workspace(), Workspace()


class Pointwise(Direct):
    """A 1×1 convolution is a matrix product for each image, on the arrays as they lie."""

    def _product(self, images: int, rows: int, depth: int) -> Callable[..., None]:
        p = self.plan
        sizes, strides = (rows, p.outputs, depth), (depth, p.outputs, p.outputs)
        return tiled(self.dtype, sizes, strides, False, images * p.groups, p.groups)

    def _transposed(self, w: np.ndarray) -> np.ndarray:
        source = w.reshape(self.plan.groups, self.plan.filters, -1).swapaxes(1, 2)
        turned = _turned.array(source.shape, w.dtype)
        elementwise.apply(identity, source, out=turned)
        return turned

    def forward(self) -> Callable[..., None]:
        p = self.plan
        launch = self._product(p.images, p.filters, p.channels)
        return lambda x, w, bias, y, low: launch(w, x, y, bias, low)

    def data_grad(self) -> Callable[..., None]:
        p = self.plan
        launch = self._product(p.images, p.channels, p.filters)
        return lambda dy, w, dx: launch(self._transposed(w), dy, dx, None, -inf)


class _Fold(NamedTuple):
    parts: int
    planes: int
    taps: int
    outputs: int
    cells: int
    pixels: int


def _col2im(
    task: Int, plane: Pointer, columns: Pointer, dx: Pointer, p: _Fold, *tables: Any
) -> None:
    origins, taps, inside = tables
    for number in loop(*share(task, p.parts, p.planes)):
        plane.fill(p.cells)
        for t in loop(p.taps):
            row, shifted = columns + (number * p.taps + t) * p.outputs, plane + taps[t]
            for o in loop(p.outputs):
                cell = shifted + origins[o]
                cell[0] = cell[0] + row[o]
        for i in loop(p.pixels):
            dx[number * p.pixels + i] = plane[inside[i]]


class FewChannels(Pointwise):
    """The data gradient, or a Deconvolution, with too few channels to fill a vector.

    The product is taken for all taps at once, and then folded into the image.
    """

    def data_grad(self) -> Callable[..., None]:
        p, planes = self.plan, self.x[1]
        size = planes * p.taps * p.outputs
        images = min(max(2**21 // size, threads_for(inf) // planes, 1), p.images)

        def launches(count: int) -> tuple[Any, Any]:
            parts = min(threads_for(2 * count * size), count * planes)
            fold = _Fold(parts, count * planes, p.taps, p.outputs, p.cells, p.pixels)
            col2im = Launch(_col2im, self.dtype, parts, fold, *self.geometry[1:], scratch=p.cells)
            return self._product(count, p.channels * p.taps, p.filters), col2im

        plans = {count: launches(count) for count in {images, p.images % images} if count}

        def run(dy: np.ndarray, w: np.ndarray, dx: np.ndarray) -> None:
            turned, columns = self._transposed(w), _columns.array((images, size), w.dtype)
            for start in range(0, p.images, images):
                product, col2im = plans[min(images, p.images - start)]
                product(turned, dy[start:], columns, None, -inf)
                col2im(columns, dx[start:])

        return run
