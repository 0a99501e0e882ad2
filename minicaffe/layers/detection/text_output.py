"""The DetectionOutput of TextBoxes++, which gives each box the outline of slanted text."""

from typing import NamedTuple

import numpy as np

from minicaffe.layers.base import Blobs, require
from minicaffe.layers.detection.detection_graph import DetectionGraph
from minicaffe.layers.detection.detection_output import DetectionOutput
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, exp, where
from minicaffe.ops.numpy_formula import evaluate
from minicaffe.schema import pb


class _Outline(NamedTuple):
    """For each number of an outline: its axis, which variance it takes, and the share of the
    prior's side at which it starts, or −1 for a length."""

    axis: np.ndarray
    variance: np.ndarray
    start: np.ndarray


def _outline(*rows: list[float]) -> _Outline:
    return _Outline(*map(np.array, rows))


_POLYGON = _outline([0, 1] * 4, [0, 1] * 4, [0, 0, 1, 0, 1, 1, 0, 1])
_ROTATED = _outline([0, 1, 0, 1, 1], [0, 1, 0, 1, 3], [0.5, 0.5, 0.5, 0.5, -1])


def _decoded(offset: Term, low: Term, high: Term, variance: Term, start: Term) -> Term:
    move, size = offset * variance, high - low
    return where(start < 0, exp(move) * size, low + (start + move) * size)


def _outline_for(settings: pb.DetectionOutputParameter) -> _Outline:
    return _POLYGON if settings.use_polygon or not settings.HasField("use_polygon") else _ROTATED


class _OutlineGraph(DetectionGraph):
    def moved(self, priors: str, offsets: str, inputs: list[str]) -> str:
        graph, outline = self.graph, _outline_for(self.settings)
        sources = (priors, priors, self.variances(inputs))
        columns = (outline.axis, outline.axis + 2, outline.variance)
        picked = [
            graph.node("Gather", *pair, axis=3) for pair in zip(sources, columns, strict=True)
        ]
        more = graph.formula(_decoded, graph.slice(offsets, 3, 4), *picked, outline.start)
        boxes = super().moved(priors, graph.slice(offsets, 3, 0, 4), inputs)
        return graph.node("Concat", boxes, more, axis=3)


@register_layer("DetectionOutput", dialects=["textboxes++"])
class TextBoxesOutput(DetectionOutput):
    """SSD's layer, with further offsets for each prior and as many further columns in each row.

    With `use_polygon`, the default, there are 8: x and y of four corners, which start from the
    prior's top left and go clockwise. Without, there are 5: two points, which start from its
    centre, and a height of h·exp(variance[3]·t). A point moves by (variance[0]·u·w,
    variance[1]·v·h). Suppression looks only at the upright boxes.
    """

    most_bottoms = 3
    own_fields = ("use_polygon",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        require(
            self.settings.code_type == pb.PriorBoxParameter.CENTER_SIZE
            and not self.settings.variance_encoded_in_target,
            "TextBoxes++ defines outlines only for code_type: CENTER_SIZE without "
            "variance_encoded_in_target",
        )
        self.outline = _outline_for(self.settings)
        self.width = 4 + len(self.outline.axis)

    def detect_in(self, arrays: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        (rows, chosen), (offsets, _, priors, variances) = super().detect_in(arrays), arrays
        (axis, variance, start), priors = self.outline, priors[chosen]
        own = offsets[chosen, rows[:, 1].astype(int) % offsets.shape[1], 4:]
        ends = priors[:, axis], priors[:, axis + 2]
        [more] = evaluate(_decoded, own, *ends, variances[chosen][:, variance], start)
        return np.hstack([rows, more]), chosen

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        builder = _OutlineGraph(graph, self.settings, self.top_k, self.threshold, self.width)
        return [builder.build(inputs)]
