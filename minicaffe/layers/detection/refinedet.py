"""RefineDet's DetectionOutput, whose first stage screens the priors and moves them."""

from math import prod

import numpy as np

from minicaffe.layers.base import Blobs, describe, require
from minicaffe.layers.detection.detection_graph import DECODERS, DetectionGraph
from minicaffe.layers.detection.detection_output import DetectionOutput
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, where
from minicaffe.ops.numpy_formula import evaluate


def _screened(score: Term, objectness: Term, least: Term, otherwise: Term) -> Term:
    return where(objectness < least, otherwise, score)


class _RefinedGraph(DetectionGraph):
    def priors(self, inputs: list[str]) -> str:
        priors = super().priors(inputs)
        if len(inputs) < 5:
            return priors
        return self.moved(priors, self.graph.reshape(inputs[4], 0, -1, 1, 4), inputs)


@register_layer("DetectionOutput", dialects=["refinedet"])
class RefineDetOutput(DetectionOutput):
    """SSD's layer with two further, optional bottoms.

    The fourth holds the probabilities (N, K, 2) of nothing and of an object. Where the second is
    below `objectness_score`, a prior scores 1 for class 0 and 0 for the others. The fifth holds
    offsets (N, K, 4), which are decoded like the first bottom's to give each image its own priors.
    """

    most_bottoms = 5
    own_fields = ("objectness_score",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        images, count, classes = self.shapes[1]
        self.background = np.eye(1, classes, dtype=np.float32)
        for blob, width, what in zip(bottom[3:], (2, 4), ("scores", "offsets"), strict=False):
            require(
                blob.shape[:1] == (images,) and prod(blob.shape[1:]) == count * width,
                f"expected the first stage's {what}, {width} for each of {count} priors in a batch "
                f"of {images}, found {describe(blob)}",
            )

    def read_image(self, bottom: Blobs, image: int) -> list[np.ndarray]:
        offsets, scores, priors, variances = super().read_image(bottom, image)
        if len(bottom) > 3:
            objectness = bottom[3].read()[image].reshape(-1, 2)[:, 1:]
            least = self.settings.objectness_score
            [scores] = evaluate(_screened, scores, objectness, least, self.background)
        if len(bottom) > 4:
            moves = bottom[4].read()[image].reshape(-1, 4) * variances
            pairs = (*np.hsplit(moves, 2), *np.hsplit(priors, 2))
            priors = np.hstack(evaluate(DECODERS[self.settings.code_type], *pairs, 0))
        return [offsets, scores, priors, variances]

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        settings, (offsets, scores, *rest) = self.settings, inputs
        if len(inputs) > 3:
            objectness = graph.slice(graph.reshape(inputs[3], 0, -1, 2), 2, 1)
            scores = graph.reshape(scores, 0, -1, settings.num_classes)
            least = settings.objectness_score
            scores = graph.formula(_screened, scores, objectness, least, self.background)
        builder = _RefinedGraph(graph, settings, self.top_k, self.threshold)
        return [builder.build([offsets, scores, *rest])]
