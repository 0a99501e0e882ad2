"""YOLO's detections in ONNX operators."""

from typing import NamedTuple

import numpy as np

from minicaffe.layers.detection.detection_graph import DetectionGraph
from minicaffe.layers.detection.yolo_head import Head, centre_and_size, corners
from minicaffe.layers.graph import Graph
from minicaffe.ops.formula import Term, sigmoid
from minicaffe.schema import pb


class Rules(NamedTuple):
    """How a layer gets from heads to detections."""

    least: float
    """What a score must exceed."""
    overlap: float
    """What an IoU must exceed to suppress."""
    softmax: bool
    """The classes exclude each other."""
    port: bool
    """The order and the rows are those of caffe-yolov2."""


def _score(objectness: Term, share: Term) -> Term:
    return sigmoid(objectness) * share


class YoloGraph(DetectionGraph):
    """N images of K boxes, which are suppressed as those of a single class are in SSD."""

    def __init__(self, graph: Graph, heads: list[Head], rules: Rules) -> None:
        settings = pb.DetectionOutputParameter(num_classes=2)
        settings.nms_param.nms_threshold = rules.overlap
        super().__init__(graph, settings, -1, rules.least)
        self.heads, self.rules = heads, rules

    def build(self, inputs: list[str]) -> str:
        graph = self.graph
        table = graph.node("Concat", *map(self._candidates, self.heads, inputs), axis=1)
        if not self.rules.port:
            order = self._best(graph.slice(table, 2, 1, 2), 1, -1)[1]
            order = graph.node("Expand", order, graph.shape(table))
            table = graph.node("GatherElements", table, order, axis=1)
        labels, scores = (graph.reshape(graph.slice(table, 2, i, i + 1), 0, 1, -1) for i in (0, 1))
        shown = graph.slice(table, 2, 2, 6)
        boxes = graph.node("Concat", *graph.multi_formula(corners, *self._halves(shown, 2)), axis=2)
        if self.rules.port:
            boxes = graph.node("Clip", boxes, 0.0, 1.0)
        else:
            labels, shown = graph.node("Add", labels, 1.0), boxes
        kept = self._suppress(boxes, graph.reshape(scores, 0, -1))
        # Each box has a class of its own, which reaches its row as a score would.
        rows, named = (self._rows(column, shown, kept) for column in (scores, labels))
        columns = graph.slice(rows, 3, 0, 1), graph.slice(named, 3, 2, 3), graph.slice(rows, 3, 2)
        return graph.node("Concat", *columns, axis=3)

    def _candidates(self, head: Head, x: str) -> str:
        """(N, H·W·A, 6): the class, the score, the centre and the size."""
        graph = self.graph
        cells = graph.slice(graph.extent(x), 0, 0, 2)
        column = graph.reshape(graph.cast(graph.count_up(x, 3)), -1, 1, 1)
        row = graph.reshape(graph.cast(graph.count_up(x, 2)), -1, 1, 1, 1)
        across, down = np.eye(2)
        cell = graph.node("Add", graph.node("Mul", column, across), graph.node("Mul", row, down))
        x = graph.node("Transpose", x, perm=[0, 2, 3, 1])
        x = graph.reshape(x, 0, 0, 0, len(head.anchors), 5 + head.classes)
        box = graph.multi_formula(centre_and_size, *self._halves(x, 4), cell, cells, head.anchors)
        logits = graph.slice(x, 4, 5)
        if self.rules.softmax:
            share = graph.reduce("Max", graph.node("Softmax", logits, axis=4), [4])
        else:
            share = graph.formula(sigmoid, graph.reduce("Max", logits, [4]))
        score = graph.formula(_score, graph.slice(x, 4, 4, 5), share)
        label = graph.cast(graph.node("ArgMax", logits, axis=4))
        return graph.reshape(graph.node("Concat", label, score, *box, axis=4), 0, -1, 6)
