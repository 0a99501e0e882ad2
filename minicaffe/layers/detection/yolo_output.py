"""YOLO's detections: Yolov3DetectionOutput, YoloDetectionOutput and a port's DetectionOutput."""

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.detection.host_math import evaluate, logistic, softmax, survivors
from minicaffe.layers.detection.yolo_graph import Rules, YoloGraph
from minicaffe.layers.detection.yolo_head import Head, anchor_pairs, corners
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb


def _just_below(threshold: float) -> float:
    """To exceed this is to reach the threshold."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


class _YoloOutput(OpsLayer):
    """Rows (image, class + 1, score, x1, y1, x2, y2) as (1, 1, D, 7), by image and falling score.

    The bottoms are heads (see `Head`). Each box is a candidate of its most probable class. Within
    an image, a candidate is dropped if its IoU with an accepted one of any class is at least
    `nms_threshold`. Boxes are not clipped. If the whole batch has no detection, each image gets a
    row of its index and six -1s. The layer runs on the host.
    """

    backward_reads = Reads.NOTHING
    traced = False  # its top's shape follows what it finds

    def configure(
        self, heads: list[Head], least: float, overlap: float, softmax: bool, port: bool = False
    ) -> None:
        require(0 < overlap <= 1, f"nms_threshold is {overlap:g}; it must be above 0 and at most 1")
        self.heads, self.rules = heads, Rules(least, _just_below(overlap), softmax, port)
        self.no_gradient_bottoms = tuple(range(len(heads)))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for head, blob in zip(self.heads, bottom, strict=True):
            head.check(blob)
            require(
                blob.shape[0] == bottom[0].shape[0],
                f"{describe(bottom[0])} and {describe(blob)} differ in batch size",
            )
        top[0].reshape(1, 1, 1, 7)

    def _candidates(self, head: Head, values: np.ndarray) -> np.ndarray:
        """Rows (image, class, score, centre, size), by image, row, column and slot."""
        x = head.view(values.astype(np.float32, copy=False))
        objectness = logistic(x[:, :, 4]).transpose(0, 2, 3, 1)
        n, i, j, slot = np.nonzero(objectness > self.rules.least)  # No score is higher.
        logits = x[n, slot, 5:, i, j]
        share = softmax(logits).max(axis=1) if self.rules.softmax else logistic(logits.max(axis=1))
        scores, boxes = objectness[n, i, j, slot] * share, head.boxes(x)[n, slot, :, i, j]
        rows = np.column_stack([n, logits.argmax(axis=1), scores, boxes]).astype(np.float32)
        return rows[scores > self.rules.least]

    def _suppress(self, rows: np.ndarray) -> np.ndarray:
        boxes = np.hstack(evaluate(corners, rows[:, 3:5], rows[:, 5:]))
        if self.rules.port:
            return rows[survivors(boxes.clip(0, 1), self.rules.overlap)]
        rows[:, 1], rows[:, 3:] = rows[:, 1] + 1, boxes
        rows = rows[np.argsort(-rows[:, 2], kind="stable")]
        return rows[survivors(rows[:, 3:], self.rules.overlap)]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        images, pairs = bottom[0].shape[0], zip(self.heads, bottom, strict=True)
        with np.errstate(invalid="ignore"):  # A score that is NaN passes no threshold.
            rows = np.concatenate([self._candidates(head, blob.read()) for head, blob in pairs])
        if len(rows):
            rows = np.concatenate([self._suppress(rows[rows[:, 0] == n]) for n in range(images)])
        else:
            rows = np.column_stack([np.arange(images), np.full((images, 6), -1)])
        top[0].reshape(1, 1, *rows.shape)
        top[0].data = rows

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [YoloGraph(graph, self.heads, self.rules).build(inputs)]


@register_layer("Yolov3DetectionOutput")
class Yolov3DetectionOutput(_YoloOutput):
    """The score is sigmoid(objectness)·sigmoid(logit), and must exceed `confidence_threshold`.

    Head k takes the k-th of `mask_group_num` equal shares of `mask`, which picks its anchors from
    `biases`. Those are in pixels, of which a cell has `anchors_scale[k]`.
    """

    bottom_count = (1, None)
    param_blocks = ("yolov3_detection_output_param",)
    settings: pb.Yolov3DetectionOutputParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings, groups = self.settings, self.settings.mask_group_num
        require(not settings.gaussian_box, "gaussian_box is not supported")
        require(
            len(bottom) <= min(groups, len(settings.anchors_scale)),
            f"it has {len(bottom)} heads, mask_group_num {groups} and "
            f"{len(settings.anchors_scale)} anchors_scale values; the three must agree",
        )
        share, heads = len(settings.mask) // groups, []
        for k in range(len(bottom)):
            pairs = anchor_pairs(settings.biases, settings.anchors_scale[k])
            mask = settings.mask[k * share : (k + 1) * share]
            heads.append(Head.of(pairs, settings.num_box, settings.num_classes, mask))
        self.configure(heads, settings.confidence_threshold, settings.nms_threshold, softmax=False)


@register_layer("YoloDetectionOutput")
class YoloDetectionOutput(_YoloOutput):
    """The score is sigmoid(objectness)·max softmax(logits), and must reach `confidence_threshold`.

    `biases` are the anchors of one head or two, each in its own cells. `side`, `coords` and
    `label_map_file` change nothing.
    """

    bottom_count = (1, 2)
    param_blocks = ("yolo_detection_output_param",)
    settings: pb.YoloDetectionOutputParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        head = Head.of(anchor_pairs(settings.biases), settings.num_box, settings.num_classes)
        least = _just_below(settings.confidence_threshold)
        self.configure([head] * len(bottom), least, settings.nms_threshold, softmax=True)


@register_layer("DetectionOutput", dialects=["yolo"])
class PortDetectionOutput(_YoloOutput):
    """YoloDetectionOutput as caffe-yolov2 has it, with one head.

    Its rows are (image, class from 0, score, centre x, centre y, width, height). Candidates are
    taken by row, column and slot, not by score, and compared after clipping to the image.
    `num_classes` is 20 by default, and `confidence_threshold` 0.01.
    """

    param_blocks = ("detection_output_param",)
    settings: pb.DetectionOutputParameter
    _FIELDS = ("side", "num_classes", "num_box", "coords", "biases", "label_map_file")

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        for field, _ in settings.ListFields():
            require(
                field.name in (*self._FIELDS, "confidence_threshold", "nms_threshold"),
                f"{field.name} is a setting of SSD's DetectionOutput, not of YOLO's; remove it",
            )
        classes = settings.num_classes if settings.HasField("num_classes") else 20
        head = Head.of(anchor_pairs(settings.biases), settings.num_box, classes)
        given = settings.HasField("confidence_threshold")
        least = _just_below(settings.confidence_threshold if given else 0.01)
        self.configure([head], least, settings.nms_threshold, softmax=True, port=True)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        side = self.settings.side
        require(
            not self.settings.HasField("side") or bottom[0].shape[2:] == (side, side),
            f"side is {side}, and the map is {describe(bottom[0])}; remove side",
        )
