"""From a net to a graph, and from the graph to ONNX's protocol buffers."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minicaffe import __version__
from minicaffe.errors import ExportError, MinicaffeError, import_extra
from minicaffe.export.probes import Axis, Shapes
from minicaffe.layers.base import Role
from minicaffe.layers.graph import OPSET, TYPE_CODES, Body, Graph, Node
from minicaffe.net import Net

if TYPE_CHECKING:
    import onnx

Dims = dict[str, list[int | str | None]]
"""Shapes by name. A length that may change is its axis's name, or None."""

MAX_BYTES = 2**31 - 2**24  # a protocol buffer's limit, less room for the nodes
_IR_VERSION = 8


class Trace(NamedTuple):
    """A net's graph. `steps` has each step's values, and `blobs` each blob's last value."""

    graph: Graph
    axes: list[Axis]
    inputs: dict[str, str]
    blobs: dict[str, str]
    steps: list["Traced"]


class Traced(NamedTuple):
    bottom: list[str]
    top: list[str]
    operators: set[str]


def trace(net: Net, shapes: Shapes, axes: list[Axis], serving: bool = False) -> Trace:
    """Ask every layer for its nodes. Axes that a layer fixes are dropped."""
    net.shapes_for(shapes)
    graph = Graph(any(a.position == 0 for a in axes), any(a.position > 0 for a in axes))
    graph.serving = serving
    inputs = {name: f"{name}#input" for name in net.inputs}
    blobs, steps = dict(inputs), []
    for step in net.steps:
        graph.scope, start = step.name, len(graph.nodes)
        bottom = [blobs[blob.name] for blob in step.bottom]
        top: list[str] = []
        if step.top and step.role is not Role.INPUT:
            try:
                top = step.layer.to_onnx(graph, list(bottom), step.inputs, step.top)
            except MinicaffeError as error:
                raise step.blamed(error) from error.__cause__
            blobs.update(zip([blob.name for blob in step.top], top, strict=True))
        added = graph.nodes[start:]
        operators = {"ArgMax" if n.op == "MaxPool" and n.outputs[1:] else n.op for n in added}
        steps.append(Traced(bottom, top, operators))
    left = [a for a in axes if (graph.size_varies if a.position else graph.batch_varies)]
    if left != axes:
        return trace(net, shapes, left, serving)
    return Trace(graph, axes, inputs, blobs, steps)


def _reads(node: Node) -> Iterator[str]:
    yield from node.inputs
    for value in node.attributes.values():
        for inner in value.nodes if isinstance(value, Body) else ():
            yield from _reads(inner)


class _Writer:
    """Writes the nodes that some outputs need, with blobs' names on their values."""

    def __init__(self, traced: Trace, outputs: dict[str, str]) -> None:
        self.onnx = import_extra("onnx", "onnx", "ONNX export")
        self.names = {value: name for name, value in traced.inputs.items()}
        nodes = list(traced.graph.nodes)
        for name, value in outputs.items():
            if value not in self.names and value not in traced.graph.constants:
                self.names[value] = name
            elif self.names.get(value) != name:
                nodes.append(Node("Identity", [value], [name], {}))
        taken = {*traced.inputs, *outputs}
        for name, value in traced.blobs.items():
            if name not in taken:
                self.names.setdefault(value, name)
        self.needed = {*outputs, *outputs.values()}
        self.nodes: list[Node] = []
        for node in reversed(nodes):
            if self.needed.intersection(node.outputs):
                self.nodes.append(node)
                self.needed.update(_reads(node))
        self.nodes.reverse()

    def renamed(self, values: Sequence[str]) -> list[str]:
        return [self.names.get(value, value) for value in values]

    def node(self, node: Node) -> "onnx.NodeProto":
        attributes = {key: self._attribute(value) for key, value in node.attributes.items()}
        wiring = self.renamed(node.inputs), self.renamed(node.outputs)
        return self.onnx.helper.make_node(node.op, *wiring, name=node.outputs[0], **attributes)

    def _attribute(self, value: object) -> object:
        if isinstance(value, np.ndarray):
            return self.onnx.numpy_helper.from_array(value)
        if not isinstance(value, Body):
            return value
        untyped = self.onnx.helper.make_empty_tensor_value_info
        ends = [list(map(untyped, names)) for names in (value.inputs, value.outputs)]
        return self.onnx.helper.make_graph(list(map(self.node, value.nodes)), "body", *ends)

    def constants(self, graph: Graph, proto: "onnx.GraphProto") -> None:
        """Add the constants that are read. Weights that layers share are stored once."""
        first: dict[tuple[object, ...], str] = {}
        size = 0
        for name, array in graph.constants.items():
            place = (array.ctypes.data, array.shape, array.strides, array.dtype)
            if name not in self.needed:
                continue
            if place in first:
                self.names[name] = self.renamed([first[place]])[0]
                continue
            first[place], size = name, size + array.nbytes
            if size > MAX_BYTES:
                raise ExportError("the weights exceed 2 GB, which is the limit of an ONNX file")
            proto.initializer.add(
                name=self.names.get(name, name),
                dims=array.shape,
                data_type=TYPE_CODES[array.dtype.name],
                raw_data=array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes(),
            )


def to_model(traced: Trace, outputs: dict[str, str], dims: Dims, title: str) -> "onnx.ModelProto":
    """`outputs` gives each output's value; `dims` has shapes, where known."""
    writer = _Writer(traced, outputs)
    helper = writer.onnx.helper
    model = writer.onnx.ModelProto(
        ir_version=_IR_VERSION,
        opset_import=[helper.make_opsetid("", OPSET)],
        producer_name="minicaffe",
        producer_version=__version__,
    )
    proto = model.graph
    proto.name = title or "net"
    writer.constants(traced.graph, proto)
    proto.node.extend(map(writer.node, writer.nodes))
    for ends, names in ((proto.input, traced.inputs), (proto.output, outputs)):
        for name in names:
            ends.append(helper.make_tensor_value_info(name, TYPE_CODES["float32"], dims.get(name)))
    return model
