"""The PriorBox of FaceBoxes, and that of TextBoxes."""

import numpy as np

from minicaffe.layers.base import Blobs, require
from minicaffe.layers.detection.prior_box import PriorBox, box_sizes, reaches
from minicaffe.layers.registry import register_layer

_SHIFTS = {32: (-16, -8, 0, 8), 64: (-16, 0)}


@register_layer("PriorBox", dialects=["faceboxes"])
class FaceBoxesPriorBox(PriorBox):
    """SSD's boxes, except for the square of each `min_size` m, which reaches (m − 1)/2 each way.

    That of size 32 is repeated with its centre moved by −16, −8, 0 and 8 pixels on each axis, and
    that of size 64 by −16 and 0; x varies fastest. So sizes 32, 64 and 128 give 21 boxes a cell.
    """

    def cell_boxes(self) -> np.ndarray:
        settings = self.settings
        require(
            not (settings.width or settings.height),
            'dialect "faceboxes" takes min_size, not width and height',
        )
        usual = np.split(reaches(box_sizes(settings)), len(settings.min_size))
        boxes = []
        for side, (_, *others) in zip(map(int, settings.min_size), usual, strict=True):
            square, shifts = reaches([(side - 1, side - 1)])[0], _SHIFTS.get(side, (0,))
            boxes += [np.add(square, (x, y, x, y)) for y in shifts for x in shifts] + others
        return np.array(boxes, np.float32)


@register_layer("PriorBox", dialects=["textboxes"])
class TextBoxesPriorBox(PriorBox):
    """As with `denser_prior_boxes`. Sizes are not truncated, and `clip` is on by default."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        require(
            settings.denser_prior_boxes or not settings.HasField("denser_prior_boxes"),
            'dialect "textboxes" always doubles the boxes; remove "denser_prior_boxes: false"',
        )
        settings.denser_prior_boxes = True
        settings.clip = settings.clip or not settings.HasField("clip")
        super().setup(bottom, top)

    def cell_boxes(self) -> np.ndarray:
        return reaches(box_sizes(self.settings, float))
