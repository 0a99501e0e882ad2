"""Layers that are one elementwise formula."""

from functools import lru_cache

from minicaffe.layers.base import Blobs, OpsLayer, Reads
from minicaffe.layers.graph import Graph
from minicaffe.ops import Array, Operand
from minicaffe.ops.formula import Formula, Term, Terms, results_of


class Pointwise(OpsLayer):
    """A layer given by two static formulas (see `minicaffe.ops.formula`).

    `formula(x, *operands)` is the top. `gradient(dy, x, y, *operands)` is the bottom's diff, or
    a tuple of that and one term for each of `parameter_gradients`. It is given x and y only as far
    as `backward_reads` names them, which by default is both.
    """

    formula: Formula
    gradient: Formula
    in_place = True
    _last_operands: tuple[Operand, ...] | None = None

    def operands(self, bottom: Blobs) -> tuple[Operand, ...]:
        """Numbers, slots, or arrays that broadcast against the bottom.

        Unless the class is `traced`, it is called once in each forward pass, whose backward pass
        then uses the same ones.
        """
        return ()

    def parameter_gradients(self, bottom: Blobs, propagate_down: list[bool]) -> list[Array | None]:
        """The arrays that `gradient`'s further results are summed into; None to skip one."""
        return []

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        operands = self.operands(bottom)
        if not self.traced:
            self._last_operands = operands
        self.ops.map(self.formula, bottom[0].value, *operands, out=top[0].value)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        totals, reads = self.parameter_gradients(bottom, propagate_down), self.backward_reads
        wanted = (propagate_down[0], *[total is not None for total in totals])
        if any(wanted):
            self.ops.map(
                _only(self.gradient, wanted),
                top[0].grad,
                bottom[0].value if reads & (Reads.BOTTOM | Reads.SIGN) else 0.0,
                top[0].value if reads & Reads.TOP else 0.0,
                *(self._last_operands or self.operands(bottom)),
                out=bottom[0].grad if propagate_down[0] else (),
                sums=tuple([total for total in totals if total is not None]),
            )

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.formula(self.formula, inputs[0], *self.operands(bottom))]


@lru_cache(maxsize=1024)
def _only(formula: Formula, wanted: tuple[bool, ...]) -> Formula:
    def selected(*operands: Term) -> Terms:
        results = zip(results_of(formula, *operands), wanted, strict=False)
        return tuple([result for result, is_wanted in results if is_wanted])

    return selected
