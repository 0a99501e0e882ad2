"""Telling what a net's output holds, from the layer that writes it and those that read it."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from minicaffe.errors import NetError, format_shape
from minicaffe.net.roles import LINKS, is_multi_label_loss
from minicaffe.ops import Shape
from minicaffe.schema import pb

Kind = Literal["classes", "labels", "values", "boxes", "mask", "image"]

_CLASSIFYING = {"Softmax", "SoftmaxWithLoss", "HingeLoss", "Accuracy"}
_REGRESSING = {"EuclideanLoss", "SmoothL1Loss", "L1Loss"}
_DETECTING = {"DetectionOutput", "YoloDetectionOutput", "Yolov3DetectionOutput"}


def only_output(part: pb.NetParameter) -> str:
    """The only output, or else the only one that holds boxes or probabilities."""
    unread: dict[str, str] = {}
    for spec in part.layer:
        for name in spec.bottom:
            unread.pop(name, None)
        unread.update(dict.fromkeys(spec.top if spec.bottom else (), spec.type))
    for kinds in (set(unread.values()), _DETECTING, {"Softmax"}):
        if len(chosen := [name for name, kind in unread.items() if kind in kinds]) == 1:
            return chosen[0]
    raise NetError(f"the net's outputs are {list(unread)}; choose a blob with --blob")


@dataclass(frozen=True)
class Output:
    """A blob, the layer that writes it last, and the layers that then read it."""

    name: str
    shape: Shape
    writer: pb.LayerParameter
    readers: list[pb.LayerParameter]

    @property
    def detects(self) -> bool:
        return self.writer.type in _DETECTING

    @property
    def box_classes(self) -> int:
        """How many classes a detector's rows count, the background included."""
        spec = self.writer
        if spec.type == "DetectionOutput":
            return spec.detection_output_param.num_classes or 20  # the YOLO port's default
        is_v2 = spec.type == "YoloDetectionOutput"
        settings = spec.yolo_detection_output_param if is_v2 else spec.yolov3_detection_output_param
        return settings.num_classes + 1

    def box_rows(self, blob: np.ndarray) -> np.ndarray:
        """Rows of image, class, score and corners. TextBoxes++ adds an outline, and the port of
        YOLOv2 gives centres and sizes."""
        rows = blob[0, 0, :, :7]
        if self.writer.dialect != "yolo":
            return rows
        start, centre, size = np.hsplit(rows, [3, 5])
        return np.hstack([start, centre - size / 2, centre + size / 2])

    @property
    def link(self) -> str | None:
        """The function that its loss applies to make probabilities: "Softmax" or "Sigmoid"."""
        return next((LINKS[spec.type] for spec in self.readers if spec.type in LINKS), None)

    @property
    def threshold(self) -> float:
        """The score above which a class is present."""
        if self.writer.HasField("threshold_param") and self.writer.type == "InnerProduct":
            return self.writer.threshold_param.threshold
        probable = self.link or self.detects or self.writer.type in ("Sigmoid", "Softmax")
        return 0.5 if probable else 0.0

    @property
    def is_row(self) -> bool:
        return sum(length > 1 for length in self.shape[1:]) <= 1

    def kind(self, named: bool, multi_label: bool | None) -> Kind | None:
        """None for a row that may be scores or a regressor's values.

        `named` says that the classes have names.
        """
        if self.detects:
            return "boxes"
        types = {self.writer.type, *(spec.type for spec in self.readers)}
        classifies, regresses = types & _CLASSIFYING, types & _REGRESSING
        if not self.is_row:
            return self._map_kind(bool(classifies), bool(regresses), named)
        if multi_label is not None:
            return "labels" if multi_label else "classes"
        if any(is_multi_label_loss(spec, self.shape) for spec in self.readers):
            return "labels"
        if self.writer.type == "ArgMax" or (regresses and not classifies):
            return "values"
        marked = self.writer.type == "InnerProduct" and self.writer.HasField("threshold_param")
        if marked or self.writer.type == "Sigmoid":
            return "labels"
        return "classes" if classifies or named else None

    def _map_kind(self, classifies: bool, regresses: bool, named: bool) -> Kind:
        if len(self.shape) == 4:
            channels, sigmoid = self.shape[1], "Sigmoid" in (self.writer.type, self.link)
            if classifies or self.writer.type == "ArgMax":
                return "mask"
            if not regresses and (named or (sigmoid and channels != 3)):
                return "mask"
            if channels in (1, 3):
                return "image"
            if not self.readers:
                return "mask"
        raise NetError(
            f'blob "{self.name}" is {format_shape(self.shape)}, not a score for each class; choose '
            "another with --blob, list it with --kind values, or save it with minicaffe extract"
        )

    def check(self, kind: Kind) -> None:
        """Refuse a kind that the blob cannot hold."""
        if kind not in get_args(Kind):
            raise NetError(f"kind must be one of {', '.join(get_args(Kind))}, not {kind!r}")
        is_map, detects = len(self.shape) == 4, self.detects
        fits, needed = {
            "boxes": (detects, "the top of a DetectionOutput layer"),
            "mask": (is_map and not detects, "a map of N x classes x H x W"),
            "image": (is_map and not detects and self.shape[1] in (1, 3), "N x 1 or 3 x H x W"),
            "values": (not detects, "a row for each sample"),
        }.get(kind, (self.is_row and not detects, "a score for each class"))
        if not fits:
            raise NetError(
                f'--kind {kind} needs {needed}, and blob "{self.name}" is '
                f"{format_shape(self.shape)}; leave --kind out, or choose another with --blob"
            )
