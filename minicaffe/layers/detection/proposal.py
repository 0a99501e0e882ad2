"""Proposal: the regions that a region proposal network finds."""

from math import floor, sqrt

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.detection.detection_graph import DECODERS, DetectionGraph
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import formula
from minicaffe.ops.formula import Term, Terms, maximum, minimum, where
from minicaffe.ops.numpy_formula import evaluate
from minicaffe.schema import pb
from minicaffe.schema.limits import MAX_COUNT

_CODES = pb.PriorBoxParameter


def _placed(
    move: Term, growth: Term, cell: Term, low: Term, size: Term, stride: Term, image: Term
) -> Terms:
    """The two corners. All but the stride are (x, y) pairs."""
    low = low + cell * stride
    corners = DECODERS[_CODES.CENTER_SIZE](move, growth, low, low + size, 0)
    return tuple(maximum(minimum(corner, image - 1), 0) for corner in corners)


def _slack(low: Term, high: Term, least: Term, scale: Term) -> Term:
    return high - low + 1 - least * scale


def _unless_small(score: Term, slack: Term) -> Term:
    return where(slack < 0, 0, score)


def _anchor_sizes(settings: pb.ProposalParameter) -> np.ndarray:
    """The width and height of each of a cell's anchors."""
    numbers = (settings.base_size, *settings.ratio, *settings.scale)
    require(
        settings.ratio and settings.scale and all(0 < number < np.inf for number in numbers),
        "proposal_param needs a ratio and a scale, or several; they and base_size must be above 0",
    )
    sizes = []
    for ratio in settings.ratio:
        width = floor(np.float32(settings.base_size / sqrt(ratio)) + 0.5)
        height = floor(np.float32(width * ratio) + 0.5)
        sizes += [(width * scale, height * scale) for scale in settings.scale]
    return np.array(sizes, np.float32)


@register_layer("Proposal")
class Proposal(OpsLayer):
    """Regions (0, x1, y1, x2, y2) as (R, 5), best first, and in a second top their scores (R,).

    The bottoms are one image's scores (1, 2A, H, W), whose last A channels are the foreground's,
    offsets (1, 4A, H, W), and its height, width, vertical scale and horizontal scale.

    With b = `base_size`, each `ratio` r and within it each `scale` s gives an anchor s·w wide and
    s·round(w·r) high, where w = round(b/sqrt(r)). In cell (i, j) it is centred on
    (j, i)·`feat_stride` + b/2. It is decoded as by CENTER_SIZE, and limited to the image. A box
    with a side below `min_size` times the scale gets score 0. Of the `pre_nms_topn` best, those
    whose IoU with a kept one exceeds `nms_thresh` are dropped, and `post_nms_topn` are kept. Sides
    count both ends, and ties go to the earlier cell. The layer runs on the host.

    With under four values for the image, or dialect "opencv", it has OpenCV's form. Only scores
    above 0 count, rows of zeros fill up to `post_nms_topn`, and the scores are (R, 1). OpenCV
    ignores `min_size`; outside its dialect, one that is given drops boxes as in Faster R-CNN.
    """

    bottom_count = (3, 3)
    top_count = (1, 2)
    backward_reads = Reads.NOTHING
    traced = False  # its tops' shapes follow what it finds
    no_gradient_bottoms = (0, 1, 2)
    param_blocks = ("proposal_param",)
    settings: pb.ProposalParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.sizes = _anchor_sizes(settings)
        self.corner = (settings.base_size - self.sizes) / 2
        for name in ("feat_stride", "pre_nms_topn", "post_nms_topn"):
            require(getattr(settings, name), f"{name} must be at least 1, and is 0")
        require(
            settings.nms_thresh >= 0, f"nms_thresh is {settings.nms_thresh:g}; it must be 0 or more"
        )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        settings, (scores, offsets, image), anchors = self.settings, bottom, len(self.sizes)
        size = scores.shape[2:]
        require(
            len(size) == 2
            and all(size)
            and (scores.shape[:2], offsets.shape) == ((1, 2 * anchors), (1, 4 * anchors, *size)),
            f"it takes one image at a time, and its ratios and scales make {anchors} anchors: "
            f"expected scores 1×{2 * anchors}×H×W and offsets 1×{4 * anchors}×H×W, found "
            f"{describe(scores)} and {describe(offsets)}",
        )
        require(
            image.count >= 2,
            f"expected the image's height, width and scale, found {describe(image)}",
        )
        is_opencv = self.layer_param.dialect == "opencv"
        self.pads = is_opencv or image.count < 4
        self.threshold = 0.0 if self.pads else -np.inf
        unlimited = is_opencv or (self.pads and not settings.HasField("min_size"))
        self.least = 0 if unlimited else settings.min_size
        require(
            image.count > 2 or not self.least,
            f"min_size needs the image's scale as a third value in {describe(image)}",
        )
        self.scales = [min(3, image.count - 1), min(2, image.count - 1)]
        self._shape_tops(top, settings.post_nms_topn)

    def _shape_tops(self, top: Blobs, count: int) -> None:
        for blob, row in zip(top, [(5,), (1,) * self.pads], strict=False):
            blob.reshape(count, *row)

    def _candidates(self, bottom: Blobs) -> tuple[np.ndarray, np.ndarray]:
        """The scores (K, 1) and boxes (K, 4), by row, column and anchor."""
        scores, offsets = (blob.read()[0].transpose(1, 2, 0) for blob in bottom[:2])
        offsets, info = offsets.reshape(*scores.shape[:2], -1, 4), bottom[2].read().ravel()
        cell = np.indices(scores.shape[:2])[::-1].transpose(1, 2, 0)[:, :, None]
        image = np.floor(info[1::-1]) if self.pads else info[1::-1]
        anchors = (cell, self.corner, self.sizes, self.settings.feat_stride)
        corners = evaluate(_placed, *np.split(offsets, 2, axis=3), *anchors, image)
        scores = scores[..., len(self.sizes) :]
        if self.least:
            [slack] = evaluate(_slack, *corners, self.least, info[self.scales])
            [scores] = evaluate(_unless_small, scores, slack.min(axis=3))
        return scores.reshape(-1, 1).astype(np.float32), np.concatenate(corners, 3).reshape(-1, 4)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        from minicaffe.layers.detection.box_kernels import detect_priors

        settings, (scores, boxes) = (
            self.settings,
            map(np.ascontiguousarray, self._candidates(bottom)),
        )
        # The boxes are final, so they serve as priors that move by nothing.
        still, bounds = np.zeros_like(boxes), np.array([-np.inf, np.inf, np.inf], np.float32)
        decoding = (still[:, None], boxes, still, _CODES.CORNER, np.float32(1), bounds)
        limits = np.array([self.threshold, settings.nms_thresh, 1], np.float32)
        choosing = (-1, settings.pre_nms_topn, limits, settings.post_nms_topn)
        rows = detect_priors(scores, *decoding, *choosing)[0]
        if self.pads:
            rows = np.pad(rows, [(0, settings.post_nms_topn - len(rows)), (0, 0)])
        self._shape_tops(top, len(rows))
        for blob, columns in zip(top, ([0, 3, 4, 5, 6], [2]), strict=False):
            blob.data = rows[:, columns].reshape(blob.shape)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        for blob, wanted in zip(bottom, propagate_down, strict=True):
            if wanted:
                self.ops.fill(blob.grad)

    def _onnx_candidates(self, graph: Graph, inputs: list[str]) -> tuple[str, str]:
        anchors, size = len(self.sizes), graph.shape(inputs[0], 2)
        scores, offsets = (graph.node("Transpose", x, perm=[0, 2, 3, 1]) for x in inputs[:2])
        offsets, info = graph.reshape(offsets, size, anchors, 4), graph.reshape(inputs[2], -1)
        column = graph.reshape(graph.cast(graph.count_up(inputs[0], 3)), 1, -1, 1, 1)
        row = graph.reshape(graph.cast(graph.count_up(inputs[0], 2)), -1, 1, 1, 1)
        cell = graph.node("Where", [True, False], column, row)
        image = graph.node("Gather", info, [1, 0])
        image = graph.formula(formula.floor, image) if self.pads else image
        halves = (graph.slice(offsets, 3, start, start + 2) for start in (0, 2))
        layout = (cell, self.corner, self.sizes, self.settings.feat_stride)
        corners = graph.multi_formula(_placed, *halves, *layout, image)
        scores = graph.slice(scores, 3, anchors)
        if self.least:
            scales = graph.node("Gather", info, self.scales)
            slack = graph.formula(_slack, *corners, self.least, scales)
            scores = graph.formula(_unless_small, scores, graph.reduce("Min", slack, [3], False))
        return scores, graph.reshape(graph.node("Concat", *corners, axis=3), 1, 1, -1)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        graph.fix_batch()
        settings, (scores, boxes) = self.settings, self._onnx_candidates(graph, inputs)
        detector = pb.DetectionOutputParameter(
            num_classes=1,
            background_label_id=-1,
            variance_encoded_in_target=True,
            normalized_bbox=False,
            keep_top_k=settings.post_nms_topn,
            nms_param=pb.NonMaximumSuppressionParameter(nms_threshold=settings.nms_thresh),
        )
        still = graph.node("Expand", [0.0], graph.shape(boxes))
        most = min(settings.pre_nms_topn, MAX_COUNT)
        rows = DetectionGraph(graph, detector, most, self.threshold).build([still, scores, boxes])
        rows = graph.reshape(rows, -1, 7)
        if self.pads:  # The row of -1 that stands for no detection becomes zeros too.
            missing = graph.node("Sub", settings.post_nms_topn, graph.shape(rows, 0, 1))
            rows = graph.node("Pad", graph.node("Relu", rows), graph.vector(0, 0, missing, 0))
        columns = ([0, 3, 4, 5, 6], [2] if self.pads else 2)
        return [graph.node("Gather", rows, each, axis=1) for each in columns[: len(top)]]
