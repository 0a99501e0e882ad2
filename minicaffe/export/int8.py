"""Quantising an ONNX model with ONNX Runtime."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from minicaffe.errors import ExportError, import_extra
from minicaffe.export.probes import Arrays
from minicaffe.export.session import runtime_errors

if TYPE_CHECKING:
    import onnx

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_BETWEEN = {"Relu", "MaxPool", "AveragePool", "GlobalAveragePool", "Add", "Concat"}


def chosen_nodes(graph: "onnx.GraphProto") -> list[str]:
    """The products of stored weights, and the simple operators that lead from one to another.

    All else stays float, such as a last Softmax and the arithmetic of boxes.
    """
    stored, feeding = {tensor.name for tensor in graph.initializer}, set[str]()
    products = {n.name for n in graph.node if n.op_type in _PRODUCTS and n.input[1] in stored}
    if not products:
        raise ExportError("the net has no convolution or inner product for --int8 to quantise")
    for node in reversed(graph.node):
        if node.name in products or feeding.intersection(node.output):
            feeding.update(node.input)
    chosen, rounded = [], set[str]()
    for node in graph.node:
        is_between = rounded.issuperset(node.input) and feeding.issuperset(node.output)
        if node.name in products or (node.op_type in _BETWEEN and is_between):
            chosen.append(node.name)
            rounded.update(node.output)
    return chosen


class _Reader:
    def __init__(self, batches: Iterator[Arrays]) -> None:
        self._batches = batches

    def get_next(self) -> Arrays | None:
        return next(self._batches, None)


def to_int8(model: "onnx.ModelProto", batches: Iterator[Arrays]) -> "onnx.ModelProto":
    """The model with QuantizeLinear and DequantizeLinear nodes, calibrated on `batches`."""
    load = import_extra("onnx", "onnx", "ONNX export").load
    tools = import_extra("onnxruntime.quantization", "onnx", "ONNX export")
    nodes = chosen_nodes(model.graph)
    # The quantiser logs advice to the root logger, which would set itself up if it had no handler.
    logging.root.addHandler(quiet := logging.NullHandler())
    try:
        with tempfile.TemporaryDirectory() as folder, runtime_errors():
            source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            source.write_bytes(model.SerializeToString())
            tools.quantize_static(
                source,
                result,
                _Reader(batches),
                quant_format=tools.QuantFormat.QDQ,
                op_types_to_quantize=sorted(_PRODUCTS | _BETWEEN),
                nodes_to_quantize=nodes,
                activation_type=tools.QuantType.QUInt8,
                weight_type=tools.QuantType.QInt8,
                per_channel=True,
                # Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights overflow.
                reduce_range=True,
                # Rounded scores would tie. A product that follows rounds its own input.
                extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
            )
            quantised: onnx.ModelProto = load(result)
    finally:
        logging.root.removeHandler(quiet)
    return quantised
