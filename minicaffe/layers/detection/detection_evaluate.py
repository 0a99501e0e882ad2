"""DetectionEvaluate: which detections are right, as rows for mean average precision."""

import logging

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import DataError
from minicaffe.layers.base import Blobs, OpsLayer, Reads, Role, describe, require
from minicaffe.layers.data.source import source_of
from minicaffe.layers.detection.image_sizes import check_resize, in_pixels, read_sizes
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb

logger = logging.getLogger(__name__)

_IMAGE, _CLASS, _SCORE, _BOX, _DIFFICULT = 0, 1, 2, slice(3, 7), 7


@register_layer("DetectionEvaluate")
class DetectionEvaluate(OpsLayer):
    """Match detections (1, 1, D, 7) with truth (1, 1, G, 8), giving (1, 1, rows, 5).

    First come rows (-1, class, truth count, -1, -1) for each class but the background. Then, by
    image, class and falling score, each detection gives (image, class, score, tp, fp). It takes
    the truth box of its class with the greatest IoU, and is true if that reaches
    `overlap_threshold` (0.5) and no better detection has the box. Without `evaluate_difficult_gt`,
    difficult boxes are not counted, and a hit on one is neither true nor false.

    With a `name_size_file`, boxes are limited to the image and measured in its pixels, both ends
    included, after `resize_param` is undone. An image's line is its record's number in the data
    layer. If the truth comes from elsewhere, the layer counts images itself, and takes each batch
    to end at the highest image number in either bottom. The layer runs on the host.
    """

    role = Role.METRIC
    bottom_count = (2, 2)
    backward_reads = Reads.NOTHING
    traced = False  # its top's shape follows the detections
    no_gradient_bottoms = (0, 1)
    param_blocks = ("detection_evaluate_param",)
    settings: pb.DetectionEvaluateParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        classes = np.arange(settings.num_classes)
        self.classes = classes[classes != settings.background_label_id]
        require(
            self.classes.size,
            "detection_evaluate_param needs num_classes, with a class besides the background",
        )
        require(
            0 < settings.overlap_threshold <= 1,
            f"overlap_threshold is {settings.overlap_threshold:g}; give one above 0, up to 1",
        )
        check_resize(settings.resize_param)
        source = source_of(bottom[1])
        # Any other data layer holds whole batches of boxes as its records.
        self.source = source if source and source.mixes_records else None
        self.images_seen = 0
        self.sizes: list[tuple[int, int]] = []
        if settings.name_size_file and not self.context.dry:
            self.sizes = read_sizes(self.resolve_path(settings.name_size_file))
            if self.source and self.source.record_count not in (None, len(self.sizes)):
                logger.warning(
                    'Layer "%s": the data has %d images and "%s" lists %d, so their sizes may be '
                    "wrong. Give this data's own name_size_file, or none.",
                    *(self.layer_param.name, self.source.record_count),
                    *(settings.name_size_file, len(self.sizes)),
                )

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for blob, what, columns in zip(bottom, ("detections", "truth boxes"), (7, 8), strict=True):
            require(
                blob.shape[-1:] == (columns,),
                f"expected {what} as rows of {columns} numbers, and found {describe(blob)}; the "
                "bottoms are DetectionOutput's top and then AnnotatedData's label",
            )
        top[0].reshape(1, 1, len(self.classes), 5)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        found, truth = (blob.read().reshape(-1, blob.shape[-1]) for blob in bottom)
        found = found[found[:, _IMAGE] != -1]
        truth = truth[np.logical_and.accumulate(truth[:, _IMAGE] != -1)]
        last = max(self._last_image(found, bottom[0]), self._last_image(truth, bottom[1]))
        found = found[found[:, _CLASS] != -1]
        self._check_classes(found, bottom[0])
        self._check_classes(truth, bottom[1])
        counts = np.bincount(
            truth[self._counted(truth), _CLASS].astype(int), minlength=self.settings.num_classes
        )
        rows = [np.full((len(self.classes), 5), -1.0)]
        rows[0][:, 1], rows[0][:, 2] = self.classes, counts[self.classes]
        for image in np.unique(found[:, _IMAGE]):
            own = (each[each[:, _IMAGE] == image] for each in (found, truth))
            with np.errstate(all="ignore"):  # A diverged net's boxes overlap nothing.
                rows.append(self._match(int(image), *own))
        self.images_seen += max(last, 0) + 1
        top[0].bind(np.concatenate(rows)[None, None])

    def _last_image(self, rows: np.ndarray, blob: Blob) -> int:
        images = rows[:, _IMAGE]
        bad = images[~((images >= 0) & (images < 2**24) & (images == np.floor(images)))]
        if bad.size:
            raise DataError(
                f"each row of {describe(blob)} must start with its image's number in the batch, "
                f"or -1; found {bad[0]:g}"
            )
        return int(images.max(initial=-1))

    def _check_classes(self, rows: np.ndarray, blob: Blob) -> None:
        if (bad := np.setdiff1d(rows[:, _CLASS], self.classes)).size:
            raise DataError(
                f"{describe(blob)} has a box of class {bad[0]:g}; classes must be whole numbers "
                f"below num_classes, {self.settings.num_classes}, other than background_label_id, "
                f"{self.settings.background_label_id}. Correct those fields, or the labels"
            )

    def _counted(self, truth: np.ndarray) -> np.ndarray:
        return (truth[:, _DIFFICULT] == 0) | self.settings.evaluate_difficult_gt

    def _match(self, image: int, found: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """One image's rows."""
        # Detections of a class that the image lacks keep their order.
        rank = np.where(np.isin(found[:, _CLASS], truth[:, _CLASS]), -found[:, _SCORE], 0)
        found = found[np.lexsort((rank, found[:, _CLASS]))]
        true, false = np.zeros(len(found), bool), np.ones(len(found), bool)
        if len(truth):
            boxes = [found[:, _BOX], truth[:, _BOX]]
            if self.sizes:
                record = self.source.record_at(image) if self.source else self.images_seen + image
                height, width = self.sizes[record % len(self.sizes)]
                boxes = [in_pixels(b, height, width, self.settings.resize_param) for b in boxes]
            overlaps = _overlaps(boxes[0], boxes[1], pixel=int(bool(self.sizes)))
            overlaps[found[:, _CLASS, None] != truth[:, _CLASS]] = 0
            taken = overlaps.argmax(axis=1)
            hit = overlaps.max(axis=1) >= self.settings.overlap_threshold
            counted = self._counted(truth)[taken]
            claims = np.flatnonzero(hit & counted)
            true[claims[np.unique(taken[claims], return_index=True)[1]]] = True
            false = ~true & (counted | ~hit)
        return np.column_stack([found[:, :3], true, false])

    def saved_state(self) -> dict[str, np.ndarray]:
        return {"images": np.array([self.images_seen], np.int64)}

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        self.images_seen = int(state["images"].item())

    def reset_state(self) -> None:
        self.images_seen = 0


def _overlaps(first: np.ndarray, second: np.ndarray, pixel: int) -> np.ndarray:
    """The IoU of (A, 4) boxes with (B, 4), as (A, B). Every width and height gains `pixel`."""

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.where(high >= low, high - low + pixel, 0).prod(axis=-1)

    (low, high), (other_low, other_high) = np.split(first[:, None], 2, -1), np.split(second, 2, -1)
    shared = area(np.maximum(low, other_low), np.minimum(high, other_high))
    return np.nan_to_num(shared / (area(low, high) + area(other_low, other_high) - shared))
