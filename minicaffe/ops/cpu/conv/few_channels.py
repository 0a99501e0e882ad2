"""The data gradient as a matrix product followed by col2im."""

from dataclasses import dataclass
from math import inf

from minicaffe.ops.cpu.conv.one_by_one import OneByOne
from minicaffe.ops.cpu.conv.plans import DataGrad
from minicaffe.ops.cpu.jit.code import Code
from minicaffe.ops.cpu.jit.kernel import Kernel, Words
from minicaffe.ops.cpu.jit.partition import share, threads_for
from minicaffe.ops.cpu.jit.simd import N, Pointer, Value, loop
from minicaffe.ops.view import View

# These were tuned on two cores with AVX-512.
_MOST_COLUMNS = 2**21  # elements of the product held at once, unless that leaves threads idle
CYCLES_TO_FOLD = 2  # to add one number of a column into the image


@dataclass
class _Fold(Words[N]):
    parts: N
    planes: N
    taps: N
    outputs: N
    cells: N
    pixels: N


def _col2im(
    task: Value,
    plane: Pointer,
    columns: Pointer,
    dx: Pointer,
    p: _Fold[Value],
    origins: Pointer,
    taps: Pointer,
    inside: Pointer,
) -> None:
    for number in loop(*share(task, p.parts, p.planes)):
        plane.fill(p.cells)
        for t in loop(p.taps):
            row, shifted = columns + (number * p.taps + t) * p.outputs, plane + taps[t]
            for o in loop(p.outputs):
                cell = shifted + origins[o]
                cell[0] = cell[0] + row[o]
        for i in loop(p.pixels):
            dx[number * p.pixels + i] = plane[inside[i]]


class FewChannels(OneByOne):
    """The data gradient, or a Deconvolution, with too few channels to fill a vector.

    The product is taken for all taps at once, and then folded into the image.
    """

    def data_grad(self) -> DataGrad:
        p, planes = self.plan, self.x[1]
        size = planes * p.taps * p.outputs
        images = min(max(_MOST_COLUMNS // size, threads_for(inf) // planes, 1), p.images)

        tables = self.geometry.origins, self.geometry.taps, self.geometry.inside

        def kernels(count: int) -> tuple[Kernel, Kernel]:
            parts = min(threads_for(CYCLES_TO_FOLD * count * size), count * planes)
            fold = _Fold(parts, count * planes, p.taps, p.outputs, p.cells, p.pixels)
            col2im = Kernel(_col2im, self.dtype, parts, fold, *tables, scratch=p.cells)
            return self._product(count, p.channels * p.taps, p.filters), col2im

        plans = {count: kernels(count) for count in {images, p.images % images} if count}

        def plan(code: Code, dy: View, w: View, dx: View) -> None:
            turned, columns = self._transposed(code, w), code.temporary((images, size))
            for start in range(0, p.images, images):
                product, col2im = plans[min(images, p.images - start)]
                product(code, turned, dy[start:], columns, None, -inf)
                col2im(code, columns, dx[start:])

        return plan
