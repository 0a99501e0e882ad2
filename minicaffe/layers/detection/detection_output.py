"""DetectionOutput: SSD's decoding of boxes, and non-maximum suppression."""

from math import prod

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.detection.detection_graph import DetectionGraph
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb

# The readings that have fields of their own. OpenCV's also serve the default one.
_DIALECT_FIELDS = {
    "refinedet": ("objectness_score",),
    "textboxes++": ("use_polygon",),
    "yolo": ("side", "num_box", "coords", "nms_threshold", "biases", "label_map_file"),
    "opencv": ("normalized_bbox", "clip"),
}


@register_layer("DetectionOutput")
class DetectionOutput(OpsLayer):
    """Rows (image, class, score, x1, y1, x2, y2) as (1, 1, D, 7), by image, class, best score.

    The bottoms are offsets (N, K, L, 4), scores (N, K, num_classes) and K priors as PriorBox makes
    them. L is 1 with `share_location`, and else num_classes. With t the offsets times the
    variances, and a prior of size s and centre c, `code_type` gives the box as prior + t (CORNER),
    prior + t·s (CORNER_SIZE), or centre c + t[:2]·s and size s·exp(t[2:]) (CENTER_SIZE).

    For each class but the background, the `top_k` best boxes above `confidence_threshold` are
    taken in turn, and dropped if their IoU with an accepted one exceeds `nms_threshold`. Each
    acceptance multiplies a threshold above 0.5 by `eta`. An image keeps its `keep_top_k` best.
    If the whole batch has no detection, each image gets a row of its index and six -1s.

    OpenCV's `clip` limits boxes to the image. Its `normalized_bbox: false` counts in pixels, both
    ends included, and then `clip` needs the image as a fourth bottom. The layer runs on the host.
    """

    bottom_count = (3, 5)
    backward_reads = Reads.NOTHING
    traced = False  # its top's shape follows what it finds
    no_gradient_bottoms = (0, 1, 2, 3, 4)
    # SSD draws its preview with the second.
    param_blocks = ("detection_output_param", "transform_param")
    settings: pb.DetectionOutputParameter
    most_bottoms = 4
    own_fields: tuple[str, ...] = _DIALECT_FIELDS["opencv"]
    width = 4
    """The offsets of one box."""

    def _refuse_other_readings(self, bottom: Blobs) -> None:
        given = {field.name for field, _ in self.settings.ListFields()} - {*self.own_fields}
        for dialect, fields in _DIALECT_FIELDS.items():
            for name in fields:
                advice = "move it into nms_param" if name == "nms_threshold" else "remove it"
                require(
                    name not in given,
                    f'{name} belongs to dialect "{dialect}"; choose that dialect, or {advice}',
                )
        require(
            len(bottom) <= self.most_bottoms,
            f"it takes at most {self.most_bottoms} bottoms, and has {len(bottom)}; five need "
            'dialect "refinedet"',
        )

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._refuse_other_readings(bottom)
        settings, nms = self.settings, self.settings.nms_param
        background = 0 <= settings.background_label_id < settings.num_classes
        require(
            settings.num_classes > background,
            "detection_output_param needs num_classes, with a class besides the background",
        )
        require(
            nms.nms_threshold >= 0, f"nms_threshold is {nms.nms_threshold:g}; it must be 0 or more"
        )
        require(0 < nms.eta <= 1, f"eta is {nms.eta:g}; it must be above 0 and at most 1")
        self.top_k: int = nms.top_k if nms.HasField("top_k") else -1
        given = settings.HasField("confidence_threshold")
        self.threshold: float = settings.confidence_threshold if given else -np.inf

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        settings, (offsets, scores, priors) = self.settings, bottom[:3]
        planes = 1 if settings.variance_encoded_in_target else 2
        require(
            len(priors.shape) >= 3
            and priors.count
            and planes <= priors.shape[1] <= 2
            and prod(priors.shape[2:]) % 4 == 0,
            f"the third bottom must be priors, 1x2x(4 for each box), and is {describe(priors)}",
        )
        require(
            offsets.shape and offsets.shape[:1] == scores.shape[:1],
            f"offsets {describe(offsets)} and scores {describe(scores)} differ in batch size",
        )
        count, classes = prod(priors.shape[2:]) // 4, settings.num_classes
        sets = 1 if settings.share_location else classes
        require(
            prod(offsets.shape[1:]) == count * sets * self.width,
            f"{describe(priors)} holds {count} priors, and {describe(offsets)} has offsets for "
            f"{prod(offsets.shape[1:]) / (sets * self.width):.10g}, at {sets * self.width} each. "
            "Each PriorBox must make as many boxes a cell as its convolution predicts. For the "
            'denser priors of FaceBoxes or TextBoxes, choose dialect "faceboxes" or "textboxes"; '
            'with "textboxes++" a box has 12 offsets, or 9 with use_polygon: false',
        )
        require(
            prod(scores.shape[1:]) == count * classes,
            f"num_classes is {classes}, and {describe(scores)} has "
            f"{prod(scores.shape[1:]) / count:.10g} scores for each of the {count} priors",
        )
        self.bounds = np.array([-np.inf, np.inf, np.inf], np.float32)
        if settings.clip and settings.normalized_bbox:
            self.bounds[:] = 0, 1, 1
        elif settings.clip:
            require(
                len(bottom) == 4 and len(bottom[3].shape) == 4,
                "to clip boxes in pixels it needs the N×C×H×W image as a fourth bottom",
            )
            self.bounds[:] = 0, bottom[3].shape[3] - 1, bottom[3].shape[2] - 1
        images = offsets.shape[0]
        self.shapes = [(images, count, sets, self.width), (images, count, classes), (-1, count, 4)]
        top[0].reshape(1, 1, 1, 3 + self.width)

    def read_image(self, bottom: Blobs, image: int) -> list[np.ndarray]:
        """One image's offsets, scores, priors and variances."""
        offsets, scores, priors = (
            blob.read().reshape(shape) for blob, shape in zip(bottom, self.shapes, strict=False)
        )
        encoded = self.settings.variance_encoded_in_target
        variances = np.ones_like(priors[0]) if encoded else priors[1]
        arrays = (offsets[image], scores[image], priors[0], variances)
        return [np.ascontiguousarray(array, np.float32) for array in arrays]

    def detect_in(self, arrays: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The rows for what `read_image` gives, and the prior of each."""
        from minicaffe.layers.detection.box_kernels import detect_priors

        settings, nms = self.settings, self.settings.nms_param
        offsets, scores, priors, variances = arrays
        pixel = np.float32(not settings.normalized_bbox)
        decoding = (priors, variances, settings.code_type, pixel, self.bounds)
        limits = np.array([self.threshold, nms.nms_threshold, nms.eta], np.float32)
        choosing = (settings.background_label_id, self.top_k, limits, len(scores))
        return detect_priors(scores, offsets, *decoding, *choosing)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        images, most, columns = bottom[0].shape[0], self.settings.keep_top_k, 3 + self.width
        found = [np.empty((0, columns), np.float32)]
        for image in range(images):
            rows = self.detect_in(self.read_image(bottom, image))[0]
            if 0 <= most < len(rows):
                rows = rows[np.sort(np.argsort(-rows[:, 2], kind="stable")[:most])]
            rows[:, 0] = image
            found.append(rows)
        rows = np.concatenate(found)
        if not len(rows):
            rows = np.full((images, columns), -1, np.float32)
            rows[:, 0] = np.arange(images)
        top[0].reshape(1, 1, *rows.shape)
        top[0].data = rows

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [DetectionGraph(graph, self.settings, self.top_k, self.threshold).build(inputs)]
