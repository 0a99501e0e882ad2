"""The graph that a layer's `to_onnx` adds to. It only records; `minicaffe.export` writes the file.

Operators are those of ONNX opset 17. A value is a name, and every blob is float32:

    def to_onnx(self, graph, inputs, bottom, top):
        rows = graph.reshape(inputs[0], graph.shape(inputs[0], 0, 1), -1)
        return [graph.node("Gemm", rows, self.blobs[0].read(), transB=1)]

`bottom` and `top` are on the CPU and have the shapes that the net was built with. The number of
axes and the channels are settled, but the batch (an input's axis 0) and the size (its axes from 2
on) may differ when the graph runs. So take such lengths from `graph.shape`, or, where that cannot
be done, call `fix_batch` or `fix_size`. Raise ExportError for a setting that has no ONNX form.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from minicaffe.ops import Array, Slot
from minicaffe.ops.formula import Formula, trace
from minicaffe.ops.view import View

OPSET = 17
END = 2**31 - 1
"""A slice's stop that is past the end of any axis."""

Numbers: TypeAlias = ArrayLike | Array | Slot
NodeInput: TypeAlias = str | Numbers | None
"""A value's name, None for an omitted input, or a number, list or array, which becomes a constant:
float32 if it holds floats and int64 if it holds integers. So write 1.0, not 1, beside a blob."""
Attribute: TypeAlias = "str | float | Sequence[float] | np.ndarray | Body"

TYPE_CODES = {"float32": 1, "int32": 6, "int64": 7, "bool": 9, "float64": 11}
_OPERATORS = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


class Node(NamedTuple):
    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Attribute]


class Body(NamedTuple):
    """The graph inside a Loop, Scan or If."""

    inputs: list[str]
    nodes: list[Node]
    outputs: list[str]


class Graph:
    """Nodes in running order, and their constants.

    Attributes:
        batch_varies, size_varies: false once those lengths are known to stay as they are, so that
            a mapping can choose a plainer form.
        serving: only ONNX Runtime will run it, so a faster form beats a more familiar one.
        scope: what new names start with.
    """

    def __init__(self, batch_varies: bool = True, size_varies: bool = True) -> None:
        self.batch_varies, self.size_varies = batch_varies, size_varies
        self.nodes: list[Node] = []
        self.constants: dict[str, np.ndarray] = {}
        self.serving = False
        self.scope = ""
        self._affine: dict[str, tuple[str, np.ndarray, np.ndarray, np.ndarray]] = {}
        self._names = 0

    def fix_batch(self) -> None:
        """Say that the mapping is right only for the present batch."""
        self.batch_varies = False

    def fix_size(self) -> None:
        """Say that the mapping is right only for the present height and width."""
        self.size_varies = False

    def _name(self, kind: str) -> str:
        self._names += 1
        return f"{self.scope}/{kind}#{self._names}"

    def constant(self, values: Numbers, dtype: DTypeLike | None = None) -> str:
        """Name a constant. Call it to use one array in several nodes, or for another type."""
        array = _numbers(values)
        usual = {"f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.int64)
        name = self._name("constant")
        self.constants[name] = array.astype(dtype or usual, copy=False)
        return name

    def value(self, operand: NodeInput) -> str:
        if operand is None:
            return ""
        return operand if isinstance(operand, str) else self.constant(operand)

    def node(self, op: str, *inputs: NodeInput, **attributes: Attribute) -> str:
        """Add an operator that has one output. An array as an attribute is a tensor."""
        return self.multi(1, op, *inputs, **attributes)[0]

    def multi(self, count: int, op: str, *inputs: NodeInput, **attributes: Attribute) -> list[str]:
        """Add an operator that has `count` outputs."""
        names = [self.value(operand) for operand in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self._name(op) for _ in range(count)]
        self.nodes.append(Node(op, names, outputs, attributes))
        return list(outputs)

    def body(self, count: int, build: Callable[..., Sequence[NodeInput]]) -> Body:
        """A graph to pass as an attribute: `build` takes `count` values and returns the outputs.

        It adds nodes to this graph as usual, and may use any value made before.
        """
        outer, self.nodes = self.nodes, []
        inputs = [self._name("input") for _ in range(count)]
        outputs = [self.node("Identity", result) for result in build(*inputs)]
        inner, self.nodes = self.nodes, outer
        return Body(inputs, inner, outputs)

    def formula(self, formula: Formula, *operands: str | Numbers) -> str:
        """Add an elementwise formula (see `minicaffe.ops.formula`) that has one result.

        Operands broadcast, and all numbers count as float32.
        """
        (result,) = self.multi_formula(formula, *operands)
        return result

    def multi_formula(self, formula: Formula, *operands: str | Numbers) -> list[str]:
        """Add a formula that has any number of results."""
        names = [x if isinstance(x, str) else self.constant(x, np.float32) for x in operands]
        return list(map(self.value, trace(formula, len(names)).evaluate(names, self._apply)))

    def _apply(self, op: str, *operands: str | float) -> str:
        if op in ("eq", "ne"):
            equal = self.node("Equal", *operands)
            return equal if op == "eq" else self.node("Not", equal)
        for kept, other in (operands, operands[::-1]) if op in ("add", "mul") else ():
            number = self.constants.get(other, np.nan) if isinstance(other, str) else other
            if isinstance(kept, str) and np.ndim(number) == 0 and number == float(op == "mul"):
                return kept  # x + 0 or x·1
        return self.node(_OPERATORS.get(op, op.capitalize()), *operands)

    def affine(self, x: str, gain: Numbers, shift: Numbers = 0.0, mean: Numbers = 0.0) -> str:
        """(x − mean)·gain + shift for each channel, which is axis 1. `gain` has C values.

        Several in a row become one operator, which runtimes fold into a convolution before it.
        """
        gain, shift, mean = (
            _numbers(a).astype(np.float64).reshape(-1) for a in (gain, shift, mean)
        )
        if x in self._affine:
            x, first_gain, first_shift, first_mean = self._affine[x]
            gain, shift, mean = first_gain * gain, (first_shift - mean) * gain + shift, first_mean
        epsilon = 2.0**-10  # some runtimes refuse 0, and this adds back to exactly 1
        vectors = np.broadcast_arrays(gain, shift, mean, 1 - epsilon)
        y = self.node("BatchNormalization", x, *vectors, epsilon=epsilon)
        self._affine[y] = (x, gain, shift, mean)
        return y

    def cast(self, x: NodeInput, dtype: DTypeLike = np.float32) -> str:
        return self.node("Cast", x, to=TYPE_CODES[np.dtype(dtype).name])

    def reduce(self, kind: str, x: NodeInput, axes: Iterable[int], keep: bool = True) -> str:
        """The "Sum", "Mean", "Max", "Min" or "Prod" over some axes; over none, x as it is."""
        if not (axes := list(axes)):
            return self.value(x)
        if kind == "Sum":
            return self.node("ReduceSum", x, axes, keepdims=int(keep))
        return self.node(f"Reduce{kind}", x, axes=axes, keepdims=int(keep))

    def shape(self, x: str, start: int = 0, stop: int = END) -> str:
        """x.shape[start:stop] when the graph runs, as an int64 vector."""
        whole = self.node("Shape", x)
        return whole if (start, stop) == (0, END) else self.slice(whole, 0, start, stop)

    def vector(self, *parts: int | str | Sequence[int]) -> str:
        """Join integers, lists of them and int64 vectors into one vector."""
        pieces = [p if isinstance(p, str) else np.array(p, np.int64).reshape(-1) for p in parts]
        if not any(isinstance(piece, str) for piece in pieces):
            return self.constant(np.concatenate([np.zeros(0, np.int64), *pieces]))
        pieces = [piece for piece in pieces if isinstance(piece, str) or piece.size]
        return self.value(pieces[0]) if len(pieces) == 1 else self.node("Concat", *pieces, axis=0)

    def reshape(self, x: NodeInput, *parts: int | str | Sequence[int]) -> str:
        """Reshape to `vector(*parts)`, where 0 keeps the axis in that place and -1 is the rest."""
        return self.node("Reshape", x, self.vector(*parts))

    def slice(self, x: NodeInput, axis: int, start: int | str, stop: int | str = END) -> str:
        """x[start:stop] along an axis. A bound may be an int64 vector of length 1."""
        return self.node("Slice", x, self.vector(start), self.vector(stop), [axis])

    def extent(self, x: str) -> str:
        """(W, H, W, H) of an N×C×H×W value, as floats."""
        return self.cast(self.node("Gather", self.shape(x), [3, 2, 3, 2]))

    def count_up(self, x: str, axis: int) -> str:
        """0, 1, ... along an axis of a value, as an int64 vector."""
        return self.node("Range", 0, self.node("Gather", self.shape(x), axis), 1)


def _numbers(values: Numbers) -> np.ndarray:
    if isinstance(values, View):
        return values.read().copy()
    return np.asarray(values.value if isinstance(values, Slot) else values)
