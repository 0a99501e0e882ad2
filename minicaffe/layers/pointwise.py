"""Layers that are one elementwise formula, and chains of them that run as a single pass."""

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from minicaffe.blob import Blob
from minicaffe.layers.base import Blobs, OpsLayer
from minicaffe.ops import Array
from minicaffe.ops.formula import Formula

if TYPE_CHECKING:
    from minicaffe.layers.graph import Graph


class Pointwise(OpsLayer):
    """A layer given by two static formulas (see `minicaffe.ops.formula`).

    `formula(x, *operands)` is the top. `gradient(dy, x, y, *operands)` is the bottom's diff, or
    a tuple of that and one term for each of `totals`.
    """

    formula: Any
    gradient: Any
    in_place = True
    gradient_from_output = False
    """`gradient` does not use x, so nothing need be kept when running in place."""
    couples = False
    """Elements depend on each other: `operands` reads the bottom's data, `gradient` returns dy
    as it is, and `finish_backward` makes the bottom's diff."""
    is_rectifier = False
    """The formula is max(x, 0), which the layer before may be able to apply itself."""

    _alone: "Chain | None" = None
    chain: "Chain"
    """The chain in which the last forward pass ran."""

    @property
    def backward_reads(self) -> tuple[str, ...]:  # type: ignore[override]
        if self.gradient_from_output:
            return ("top",)
        return () if self.layer_param.top[0] == self.layer_param.bottom[0] else ("bottom",)

    def operands(self, bottom: Blobs) -> tuple[Any, ...]:
        """Numbers, or arrays that broadcast against the bottom. Called once a forward pass."""
        return ()

    def totals(self, bottom: Blobs, propagate_down: list[bool]) -> tuple[Array, ...]:
        """The arrays that `gradient`'s further results are summed into; None to skip one."""
        return ()

    def finish_backward(self, dy: Array, x: Array, dx: Array) -> None:
        raise NotImplementedError

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*bottom[0].shape)

    def alone(self) -> "Chain":
        self._alone = self._alone or Chain([self])
        return self._alone

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.alone().forward(bottom, top[0])

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if not hasattr(self, "chain"):
            self.alone().begin(bottom, top[0])  # pycaffe allows backward before any forward
        index = self.chain.layers.index(self)
        self.chain.backward(index, index + 1, top[0], propagate_down, bottom)

    def to_onnx(self, graph: "Graph", inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.formula(self.formula, inputs[0], *self.operands(bottom))]


class _Link(NamedTuple):
    formula: Formula
    gradient: Formula
    operands: int


def _values(links: tuple[_Link, ...], x: Any, operands: tuple[Any, ...]) -> tuple[list, list]:
    """The value before and after each link, and each link's own operands."""
    values, shares = [x], []
    for link in links:
        share, operands = operands[: link.operands], operands[link.operands :]
        values.append(link.formula(values[-1], *share))
        shares.append(share)
    return values, shares


@cache
def _forward_formula(links: tuple[_Link, ...], keep_input: bool) -> Formula:
    def formula(x: Any, *operands: Any) -> Any:
        y = _values(links, x, operands)[0][-1]
        return (y, x) if keep_input else y

    return formula


@cache
def _backward_formula(
    links: tuple[_Link, ...], wanted: tuple[tuple[bool, ...], ...], results: int, from_output: bool
) -> Formula:
    """Go back through the last len(wanted) links, recomputing their inputs on the way.

    Returns the last `results` diffs, the lowest link's first, and then the wanted terms.
    """

    def formula(dy: Any, x: Any, *operands: Any) -> Any:
        values, shares = _values(links, x, operands)
        if from_output:
            values = [x, x]
        diffs, terms = [dy], list[Any]()
        for back, flags in enumerate(reversed(wanted), 1):
            found = links[-back].gradient(
                diffs[0], values[-back - 1], values[-back], *shares[-back]
            )
            dx, *own = found if isinstance(found, tuple) else (found,)
            diffs.insert(0, dx)
            terms[:0] = [term for term, flag in zip(own, flags, strict=False) if flag]
        return (*diffs[:results], *terms)

    return formula


class Chain:
    """Pointwise layers in a row, all but the first in place, run as one formula.

    Only the chain's input is kept. Backward recomputes the rest from it, which costs less than
    reading it from memory.
    """

    def __init__(self, layers: list[Pointwise]) -> None:
        self.layers = layers
        self.from_output = len(layers) == 1 and layers[0].gradient_from_output
        self.kept = layers[0].scratch_blob()
        self.links: tuple[_Link, ...] = ()

    def begin(self, bottom: Blobs, top: Blob) -> None:
        """Note what backward will need from this forward pass."""
        head = self.layers[0]
        operands: tuple[Any, ...] = ()
        counts = []
        for layer in self.layers:
            layer.chain = self
            own = layer.operands(bottom if layer is head else [top])
            operands += own
            counts.append(len(own))
        self.operands, self.input = operands, bottom[0]
        if not self.links:
            pairs = zip(self.layers, counts, strict=True)
            self.links = tuple(_Link(layer.formula, layer.gradient, n) for layer, n in pairs)
            needed = not self.from_output and any(layer.runs_backward for layer in self.layers)
            self.keeps = needed and bottom[0] is top
            self.formula = _forward_formula(self.links, self.keeps)
        if self.keeps:
            self.kept.reshape(*top.shape)
            self.input = self.kept

    def forward(self, bottom: Blobs, top: Blob) -> None:
        self.begin(bottom, top)
        head, x, operands = self.layers[0], bottom[0], self.operands
        if self.keeps:
            head.ops.map(self.formula, x.value, *operands, out=(top.value, self.kept.value))
        else:
            head.ops.map(self.formula, x.value, *operands, out=top.value)

    def backward(
        self, start: int, stop: int, top: Blob, propagate_down: list[bool], bottom: Blobs
    ) -> None:
        """Run backward through layers[start:stop]; the arguments belong to the first of them."""
        first, links = self.layers[start], self.links[:stop]
        if self.from_output:
            x = top.value
        else:
            x = (self.input if start or self.keeps else bottom[0]).value
        totals = [first.totals(bottom, propagate_down)]
        totals += [layer.totals([top], [True]) for layer in self.layers[start + 1 : stop]]
        dy = top.grad
        out: tuple[Array, ...] = ()
        if propagate_down[0] and not first.couples:
            out = (bottom[0].grad,)
            if stop - start > 1 and bottom[0].diff_storage is not top.diff_storage:
                out += (dy,)
        elif stop - start > 1 and propagate_down[0]:
            out = (dy,)
        sums = tuple(total for own in totals for total in own if total is not None)
        if out or sums:
            wanted = tuple(tuple(total is not None for total in own) for own in totals)
            formula = _backward_formula(links, wanted, len(out), self.from_output)
            operands = self.operands[: sum(link.operands for link in links)]
            first.ops.map(formula, dy, x, *operands, out=out, sums=sums)
        if propagate_down[0] and first.couples:
            first.finish_backward(dy, x, bottom[0].grad)
