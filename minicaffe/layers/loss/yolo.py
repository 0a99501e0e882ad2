"""YOLO's losses: Yolov3 and RegionLoss."""

import logging
from collections.abc import Iterable
from math import prod
from typing import NamedTuple

import numpy as np

from minicaffe.errors import DataError
from minicaffe.layers.base import Blobs, describe, require
from minicaffe.layers.detection.host_math import logistic, softmax
from minicaffe.layers.detection.yolo_head import Head, anchor_pairs
from minicaffe.layers.loss.host_loss import HostLoss
from minicaffe.layers.loss.yolo_log import MatchLog
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb

logger = logging.getLogger(__name__)


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of boxes that have their centre and size along the first axis."""
    high = np.minimum(a[:2] + a[2:] / 2, b[:2] + b[2:] / 2)
    sides = np.maximum(high - np.maximum(a[:2] - a[2:] / 2, b[:2] - b[2:] / 2), 0)
    shared = sides[0] * sides[1]
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


def _shape_iou(sizes: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Of (A, 2) sizes with one, when all have the same centre."""
    shared = np.minimum(sizes, size).prod(axis=1)
    return shared / (sizes.prod(axis=1) + size.prod() - shared)


class _Match(NamedTuple):
    """A truth box, and the channels `x` of a slot that it is assigned to."""

    x: np.ndarray
    label: int
    residuals: np.ndarray
    area: float
    iou: float
    is_first: bool
    """No earlier truth box has taken the slot."""


class _YoloLoss(HostLoss):
    """ΣE²/N for an array of errors E, shaped like the head. The gradient is E/N, which by design
    is not the derivative of that number.

    The bottoms are a head (see `Head`) and, for each image, rows (class from 0, centre x, centre y,
    width, height), which end at the first of width 0. Every box has an objectness error as
    background, unless its IoU with some truth box exceeds `thresh`. Then each truth box in turn
    overwrites the errors of the slots assigned to it, in the cell of its centre. Its residuals R
    are s(tx), s(ty), tw and th, less the values that would give the truth box. Here s is the
    sigmoid, and s' its derivative.
    """

    settings: pb.Yolov3Parameter | pb.RegionLossParameter
    head: Head
    log: MatchLog

    def background(self, objectness: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def slots(self, size: np.ndarray, predicted: np.ndarray) -> Iterable[int]:
        """The slots for a truth box, given its size and the (A, 2) predicted ones, in cells."""
        raise NotImplementedError

    def assign(self, match: _Match, errors: np.ndarray) -> float:
        """Overwrite a slot's errors, and return the probability of the true class."""
        raise NotImplementedError

    def gradient(self, x: np.ndarray, errors: np.ndarray) -> np.ndarray:
        return errors

    def report_unused(self, *names: str) -> None:
        if names:
            message = 'Layer "%s": as in the YOLO fork, these settings have no effect: %s.'
            logger.warning(message, self.layer_param.name, ", ".join(names))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        self.head.check(bottom[0])
        images, shape = bottom[0].shape[0], bottom[1].shape
        require(
            shape[:1] == (images,) and prod(shape[1:]) % 5 == 0 and shape[3:] in ((), (5,), (1,)),
            f"expected rows of 5 values for each of {images} images, and found "
            f"{describe(bottom[1])}; AnnotatedData gives those with yolo_data_type: 1",
        )

    def costs(self, bottom: Blobs) -> tuple[float, int]:
        x = self.head.view(self.finite(bottom, 0))
        boxes, objectness = self.head.boxes(x), logistic(x[:, :, 4])
        errors = np.zeros_like(x)
        errors[:, :, 4] = self.background(objectness)
        matches: list[tuple[float, float, float]] = []
        for n, rows in enumerate(self.finite(bottom, 1)):
            truth = self._truth(rows.reshape(-1, 5), n)
            for row in truth:
                near = _iou(boxes[n].swapaxes(0, 1), row[1:, None, None, None])
                errors[n, :, 4][near > self.settings.thresh] = 0
            matches += self._assign_all(truth, x[n], boxes[n], errors[n])
        self.log.add(float(objectness.sum()) / max(objectness.size, 1), matches)
        self.gradients = {0: (x.shape, [((), self.gradient(x, errors))])}
        return float(np.square(errors).sum(dtype=np.float64)), len(matches)

    def _truth(self, rows: np.ndarray, image: int) -> np.ndarray:
        rows = rows[np.logical_and.accumulate(rows[:, 3] != 0)]
        last = self.head.classes - 1
        for index, (label, x, y, width, height) in enumerate(rows.tolist()):
            if not (0 <= label <= last and label == int(label)):
                raise DataError(
                    f"box {index} of image {image} has class {label:g}, but the classes are "
                    f"0..{last}, with no background; check the label map and num_class"
                )
            if not (0 <= x <= 1 and 0 <= y <= 1 and width > 0 and height > 0):
                raise DataError(
                    f"box {index} of image {image} has the centre ({x:g}, {y:g}) and the size "
                    f"({width:g}, {height:g}); give fractions of the image, and sizes above 0"
                )
        return rows

    def _assign_all(
        self, truth: np.ndarray, x: np.ndarray, boxes: np.ndarray, errors: np.ndarray
    ) -> list[tuple[float, float, float]]:
        """Fill in one image's errors, and return its matches as the log takes them."""
        cells = np.array(x.shape[:1:-1], x.dtype)
        taken: set[tuple[int, int, int]] = set()
        found = []
        for row in truth:
            centre, size = row[1:3] * cells, row[3:] * cells
            cell = np.minimum(np.floor(centre), cells - 1)
            j, i = map(int, cell)
            for slot in self.slots(size, boxes[:, 2:, i, j] * cells):
                own, iou = x[slot, :, i, j], float(_iou(boxes[slot, :, i, j], row[1:]))
                shifts = logistic(own[:2]) - (centre - cell)
                residuals = np.append(shifts, own[2:4] - np.log(size / self.head.anchors[slot]))
                is_first = (slot, i, j) not in taken
                match = _Match(own, int(row[0]), residuals, row[3] * row[4], iou, is_first)
                share = self.assign(match, errors[slot, :, i, j])
                found.append((float(logistic(own[4])), iou, share))
                taken.add((slot, i, j))
        return found

    def saved_state(self) -> dict[str, np.ndarray]:
        return {"log": self.log.sums.copy()}

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        self.log.sums[:] = state["log"]

    def reset_state(self) -> None:
        self.log.sums[:] = 0


@register_layer("Yolov3")
class Yolov3(_YoloLoss):
    """Slot n has the anchor `mask[n]` of `biases`, in pixels, of which a cell has `anchors_scale`.
    It is assigned if that anchor fits the truth's shape best of all, or with an IoU above
    `iou_thresh` (0.5).

    With o = s(objectness), the errors are o for background, and for a match
    `coord_scale`·(2 − w·h)·R, o − 1, and `class_scale`·(s(logit) − t), where t is one-hot, smoothed
    by `label_smooth_eps` (0.1). A slot that is taken twice keeps both classes.

    `use_logic_gradient` multiplies a match's o − 1 by `object_scale`, and the gradient of each
    channel but tw and th by its s'. `noobject_scale` and `side` change nothing, nor do
    `iou_normalizer`, `max_delta` and `accumulate`, which belong to the IoU losses.
    """

    param_blocks = ("yolov3_param",)
    settings: pb.Yolov3Parameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        require(
            settings.iou_loss == pb.Yolov3Parameter.MSE,
            "of the values of iou_loss only MSE is supported; remove it to train with that",
        )
        require(not settings.use_focal_loss, "use_focal_loss is not supported; remove it")
        self.pairs = anchor_pairs(settings.biases, settings.anchors_scale)
        self.head = Head.of(self.pairs, settings.num, settings.num_class, settings.mask)
        self.mask, self.log = np.array(settings.mask[: settings.num]), MatchLog(16)
        unused = {
            "object_scale": settings.object_scale != 1 and not settings.use_logic_gradient,
            "noobject_scale": settings.HasField("noobject_scale") and settings.noobject_scale != 1,
        }
        self.report_unused(*(name for name, given in unused.items() if given))

    def background(self, objectness: np.ndarray) -> np.ndarray:
        return objectness

    def slots(self, size: np.ndarray, predicted: np.ndarray) -> Iterable[int]:
        fits = _shape_iou(self.pairs, size)
        good = (self.mask == fits.argmax()) | (fits[self.mask] > self.settings.iou_thresh)
        return map(int, np.flatnonzero(good))

    def assign(self, match: _Match, errors: np.ndarray) -> float:
        settings, shares, label = self.settings, logistic(match.x[5:]), match.label
        errors[:4] = settings.coord_scale * (2 - match.area) * match.residuals
        errors[4] = logistic(match.x[4]) - 1
        if settings.use_logic_gradient:
            errors[4] *= settings.object_scale
        low = settings.label_smooth_eps / 2
        if match.is_first:
            errors[5:] = settings.class_scale * (shares - low)
        errors[5 + label] = settings.class_scale * (shares[label] - (1 - low))
        return float(shares[label])

    def gradient(self, x: np.ndarray, errors: np.ndarray) -> np.ndarray:
        if not self.settings.use_logic_gradient:
            return errors
        slopes = _slope(logistic(x))
        slopes[:, :, 2:4] = 1
        return errors * slopes


@register_layer("RegionLoss")
class RegionLoss(_YoloLoss):
    """YOLOv2's loss. `biases` are in cells. A truth box is assigned the one slot whose anchor fits
    its shape best, or with `bias_match: 0`, whose predicted size does.

    With o = s(objectness), the errors are `noobject_scale`·o²·(1 − o) for background, and for a
    match `coord_scale`·R, with the first two times their s', `object_scale`·(o − IoU)·o·(1 − o),
    and `class_scale`·(softmax(logits) − one-hot). `rescore: 0` puts 1 for the IoU, and
    multiplies R by 2 − w·h. `side`, `softmax`, `jitter`, `absolute`, `random`, `softmax_tree` and
    `class_map` change nothing.
    """

    param_blocks = ("region_loss_param",)
    settings: pb.RegionLossParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        require(settings.coords == 4, f"coords is {settings.coords}; a box has 4")
        self.head = Head.of(anchor_pairs(settings.biases), settings.num, settings.num_class)
        self.log = MatchLog(10)
        files = ("softmax_tree", "class_map")
        self.report_unused(*(name for name in files if getattr(settings, name)))

    def background(self, objectness: np.ndarray) -> np.ndarray:
        return self.settings.noobject_scale * objectness * _slope(objectness)

    def slots(self, size: np.ndarray, predicted: np.ndarray) -> Iterable[int]:
        sizes = self.head.anchors if self.settings.bias_match else predicted
        return [int(_shape_iou(sizes, size).argmax())]

    def assign(self, match: _Match, errors: np.ndarray) -> float:
        settings, shares, objectness = self.settings, softmax(match.x[5:]), logistic(match.x[4])
        weight, target = (1, match.iou) if settings.rescore else (2 - match.area, 1)
        errors[:4] = settings.coord_scale * weight * match.residuals
        errors[:2] *= _slope(logistic(match.x[:2]))
        errors[4] = settings.object_scale * (objectness - target) * _slope(objectness)
        errors[5:] = settings.class_scale * (shares - (np.arange(len(shares)) == match.label))
        return float(shares[match.label])


def _slope(share: np.ndarray) -> np.ndarray:
    """The sigmoid's derivative, from its value."""
    return share * (1 - share)
