"""Quantising an ONNX model with ONNX Runtime."""

import logging
import tempfile
from collections.abc import Collection, Iterator
from copy import deepcopy
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from minicaffe.errors import ExportError, import_extra
from minicaffe.export.probes import Arrays
from minicaffe.export.session import runtime_errors

if TYPE_CHECKING:
    import onnx

_LEVELS = 64  # on each side of 0, with the quantiser's `reduce_range`
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_BETWEEN = {"Relu", "MaxPool", "AveragePool", "GlobalAveragePool", "Add", "Concat"}


def products_of(graph: "onnx.GraphProto") -> list[str]:
    """The nodes that multiply by stored weights, in order."""
    stored = {tensor.name for tensor in graph.initializer}
    products = [n.name for n in graph.node if n.op_type in _PRODUCTS and n.input[1] in stored]
    if not products:
        raise ExportError("the net has no convolution or inner product for --int8 to quantise")
    return products


def _chosen_nodes(graph: "onnx.GraphProto", products: Collection[str]) -> list[str]:
    """These products, and the simple operators that lead from one to another.

    All else stays float, such as a last Softmax and the arithmetic of boxes.
    """
    feeding = set[str]()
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


def balanced(weights: np.ndarray) -> np.ndarray:
    """Weights (K, C, ...) on the levels that the quantiser will use for each of the K outputs.

    Each goes up or down so that the errors of a kernel add up to almost 0. Neighbouring pixels
    are alike, so those errors then cancel. Kernels of one tap are balanced across the channels.
    """
    taps, result = prod(weights.shape[2:]), np.empty_like(weights)
    for own, target in zip(weights, result, strict=True):
        step = float(np.abs(own).max()) / _LEVELS or 1.0
        exact = own.reshape(-1, taps if taps > 1 else own.size).astype(np.float64) / step
        lower = np.floor(exact)
        raised = np.rint((exact - lower).sum(axis=1, keepdims=True))
        ranks = np.argsort(np.argsort(lower - exact))
        target[...] = ((lower + (ranks < raised)) * step).reshape(own.shape)
    return result


def _with_balanced_weights(model: "onnx.ModelProto", products: Collection[str]) -> bytes:
    helper, copy = import_extra("onnx", "onnx", "ONNX export").numpy_helper, deepcopy(model)
    by_rows = {
        node.input[1]
        for node in copy.graph.node
        if node.name in products
        and (node.op_type == "Conv" or any(a.name == "transB" and a.i for a in node.attribute))
    }
    for tensor in copy.graph.initializer:
        if tensor.name in by_rows:
            tensor.CopyFrom(helper.from_array(balanced(helper.to_array(tensor)), tensor.name))
    return bytes(copy.SerializeToString())


class _Reader:
    def __init__(self, batches: Iterator[Arrays]) -> None:
        self._batches = batches

    def get_next(self) -> Arrays | None:
        return next(self._batches, None)


def to_int8(
    model: "onnx.ModelProto", products: Collection[str], batches: Iterator[Arrays]
) -> "onnx.ModelProto":
    """The model with these of its products in 8 bits, calibrated on `batches`."""
    load = import_extra("onnx", "onnx", "ONNX export").load
    tools = import_extra("onnxruntime.quantization", "onnx", "ONNX export")
    nodes = _chosen_nodes(model.graph, products)
    # The quantiser logs advice to the root logger, which would set itself up if it had no handler.
    logging.root.addHandler(quiet := logging.NullHandler())
    try:
        with tempfile.TemporaryDirectory() as folder, runtime_errors():
            source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            source.write_bytes(_with_balanced_weights(model, products))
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
    del quantised.graph.output[:]  # whose open lengths the quantiser has given made-up names
    quantised.graph.output.extend(model.graph.output)
    return quantised
