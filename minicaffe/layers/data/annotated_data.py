"""AnnotatedData: pictures and their boxes, augmented as for SSD and YOLO."""

import numpy as np

from minicaffe.data.annotated import Annotated
from minicaffe.data.augmentation import Augmentation
from minicaffe.data.batches import Share
from minicaffe.data.box_batches import YOLO_ROWS, BoxBatches, ssd_labels
from minicaffe.data.transform import Transform
from minicaffe.layers.base import Blobs, require
from minicaffe.layers.data.data import Data
from minicaffe.layers.data.image_source import Producer
from minicaffe.layers.data.source import Portion
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Shape


@register_layer("AnnotatedData")
class AnnotatedData(Data):
    """Each picture is distorted, expanded, sampled, resized, cropped and mirrored, in both phases.

    The labels are (1, 1, G, 8), with rows of image, class, instance, x1, y1, x2, y2 and difficult,
    or one row of -1. With `yolo_data_type: 1` they are (N, 1, 300, 5), with rows of class - 1,
    centre x and y, width and height, and then zeros. Records without a type give (N, 1, 1, 1).
    """

    param_blocks = ("data_param", "annotated_data_param", "transform_param")
    own_transforms = ("distort_param", "expand_param", "noise_param", "emit_constraint")
    mixes_records = True
    _is_detection = True

    @property
    def _lists_boxes(self) -> bool:
        """Whether the labels have a row for each box of the whole batch."""
        return self._is_detection and not self.layer_param.annotated_data_param.yolo_data_type

    def check_transform(self, transform: Transform) -> None:
        form = self.layer_param.annotated_data_param.yolo_data_type
        require(form in (0, 1), f"yolo_data_type must be 0 or 1, found {form}")
        for resizing in transform.resizings:
            require(not resizing.settings.center_object, "center_object does not apply to boxes")
            require(
                self.settings.batch_size < 2
                or all(transform.crop_shape)
                or not (resizing.covers or resizing.settings.multiscale),
                "FIT_SMALL_SIZE and multiscale give pictures of many sizes; "
                "use batch_size 1, or a crop_size",
            )
        weights = [resizing.settings.prob for resizing in transform.resizings]
        require(
            len(weights) < 2 or (min(weights) >= 0 and abs(sum(weights) - 1) <= 0.01),
            "the prob of each resize_param is its share of the batches, so they must add up to "
            f"1; found {', '.join(f'{weight:g}' for weight in weights)}",
        )
        spec, fill = self.layer_param, transform.mean.mean(axis=(1, 2))
        self._augmentation = Augmentation(spec.transform_param, spec.annotated_data_param, fill)

    def open(self, tops: int) -> list[Shape]:
        values, where = self.open_database(is_random=True).read(0, 1)
        first = Annotated(values[0], where(0))
        stated = self.layer_param.annotated_data_param.HasField("anno_type")
        self._is_detection = first.is_detection or stated
        image = first.image(self.transform.color).transpose(2, 0, 1)
        return [self.transform.first_shape(image, lambda: where(0)), self._labels(len(first.boxes))]

    def guess_shapes(self, channels: int = 0, size: Shape = (0, 0)) -> list[Shape]:
        shapes = super().guess_shapes()
        return shapes and [shapes[0], self._labels(1)]

    def _labels(self, boxes: int) -> Shape:
        if self._lists_boxes:
            return (1, max(boxes, 1), 8)
        return (1, YOLO_ROWS, 5) if self._is_detection else (1, 1, 1)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        if self._lists_boxes and top[1:] and top[1].shape[0] != 1:
            top[1].reshape(1, *top[1].shape[1:])

    def producer(self, share: Share) -> Producer:
        settings = self.layer_param.annotated_data_param
        steps = (self.transform, self._augmentation)
        return BoxBatches(
            self.ordered(), *steps, settings, self._is_detection, share, self.seeds[0]
        )

    def cut(self, arrays: list[np.ndarray], portion: Portion) -> list[np.ndarray]:
        if not self._lists_boxes:
            return super().cut(arrays, portion)
        rows = arrays[1][0, 0]
        rows = rows[(rows[:, 0] >= 0) & (rows[:, 0] < portion.records)]
        copies = np.tile(rows, (portion.copies, 1))
        copies[:, 0] += np.arange(portion.copies).repeat(len(rows)) * portion.records
        return [*super().cut(arrays[:1], portion), ssd_labels(copies)]
