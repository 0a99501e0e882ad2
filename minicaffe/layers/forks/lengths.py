"""ONNX values made from the lengths that a blob has when the graph runs."""

from minicaffe.layers.graph import Graph


def extent(graph: Graph, x: str) -> str:
    """(W, H, W, H) of an N×C×H×W value, as floats."""
    return graph.cast(graph.node("Gather", graph.shape(x), [3, 2, 3, 2]))


def count_up(graph: Graph, x: str, axis: int) -> str:
    """0, 1, ... along an axis of a value, as an int64 vector."""
    return graph.node("Range", 0, graph.node("Gather", graph.shape(x), axis), 1)
