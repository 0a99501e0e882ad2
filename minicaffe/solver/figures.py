"""What a test found, and its form as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isfinite
from typing import NamedTuple

import numpy as np

from minicaffe.solver.confusion import Confusion
from minicaffe.solver.detection import Detections
from minicaffe.solver.feeding import Records
from minicaffe.solver.metrics import Precision
from minicaffe.solver.report import Outputs

_LARGEST_MATRIX = 1000  # classes


class Figure(NamedTuple):
    """The one number that ranks weights."""

    name: str
    """One of "mAP", "accuracy" and "loss"."""
    value: float
    higher_is_better: bool

    def beats(self, other: "Figure | None") -> bool:
        """A tie does not, and NaN beats nothing."""
        if other is None or not isfinite(other.value):
            return isfinite(self.value)
        return self.value > other.value if self.higher_is_better else self.value < other.value


@dataclass(frozen=True)
class Evaluation:
    outputs: Outputs
    """The mean of each output, or for DetectionEvaluate's the mAP."""
    loss: float
    """NaN for a net without one."""
    precision: Precision | None = None
    """Only a multi-label net has one."""
    confusion: Confusion | None = None
    """Only a net that gives each sample or position one class has one."""
    class_names: Sequence[str] = ()
    records: Records = Records.TEST
    detections: Mapping[str, Detections] = field(default_factory=dict)
    """What each DetectionEvaluate layer found, by the name of its top."""

    @property
    def detection(self) -> Detections | None:
        """Of several, the first, which is usually that of the usual overlap."""
        return next(iter(self.detections.values()), None)

    @property
    def figure(self) -> Figure:
        if self.detection:
            return Figure("mAP", self.detection.mean, True)
        if self.precision:
            return Figure("mAP", self.precision.mean, True)
        if self.confusion:
            return Figure("accuracy", self.confusion.accuracy, True)
        return Figure("loss", self.loss, False)

    def names(self, count: int) -> list[str]:
        """The classes' names, or their numbers unless the net has just so many names."""
        known = len(self.class_names) == count
        return [*self.class_names] if known else [f"class {index}" for index in range(count)]

    def detected_names(self, found: Detections) -> list[str]:
        """The names of a detector's classes. The net's own names include the background."""
        names = self.names(max(len(found.classes) + 1, found.classes.max(initial=0) + 1))
        return [names[label] for label in found.classes]

    def as_json(self) -> dict[str, object]:
        """Plain values, with None for NaN. The figure comes first, under its own name."""
        found: dict[str, object] = {self.figure.name: _plain(self.figure.value)}
        found |= {"loss": _plain(self.loss), "data": self.records.name.lower()}
        if boxes := self.detection:
            found["ap_version"] = boxes.ap_version
            found["classes"] = _by_class(
                self.detected_names(boxes),
                label=boxes.classes,
                AP=boxes.by_class,
                truth=boxes.truth,
                detected=boxes.detected,
                correct=boxes.correct,
            )
        elif ranked := self.precision:
            found["samples"] = ranked.samples
            found["classes"] = _by_class(
                self.names(len(ranked.by_class)),
                AP=ranked.by_class,
                positives=ranked.positives,
                negatives=ranked.negatives,
                left_out=ranked.left_out,
            )
        elif counts := self.confusion:
            found |= {"samples": int(counts.labelled.sum()), "left_out": counts.left_out}
            if counts.of_pixels:
                found["mIoU"] = _plain(counts.mean_iou)
            found["classes"] = _by_class(
                self.names(counts.classes),
                precision=counts.precision,
                recall=counts.recall,
                labelled=counts.labelled,
                predicted=counts.predicted,
                correct=counts.correct,
                **({"IoU": counts.iou} if counts.of_pixels else {}),
            )
            small = counts.classes <= _LARGEST_MATRIX
            found["confusion"] = counts.matrix().tolist() if small else None
        found["outputs"] = {
            name: _plain(values.item()) if values.size == 1 else [*map(_plain, values.tolist())]
            for name, values in self.outputs.items()
        }
        return found


def _by_class(names: list[str], **columns: np.ndarray) -> list[dict[str, object]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [
        {"name": name, **dict(zip(columns, map(_plain, row), strict=True))}
        for name, row in zip(names, rows, strict=True)
    ]


def _plain(value: float) -> float | None:
    return value if isfinite(value) else None
