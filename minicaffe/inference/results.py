"""Reading a net's output as classes, labels or boxes."""

from dataclasses import dataclass
from math import inf
from typing import Literal

import numpy as np

from minicaffe.data.classes import Labels, names_for
from minicaffe.errors import NetError, NumericError, format_shape
from minicaffe.inference.samples import Sample
from minicaffe.net.roles import is_multi_label_loss
from minicaffe.ops import Shape
from minicaffe.schema import pb

Kind = Literal["classes", "labels", "boxes"]

_BEST_CLASSES = 5
_PROBABILITIES = ("Sigmoid", "Softmax", "DetectionOutput")


@dataclass(frozen=True)
class Result:
    """A class that the net finds in a sample."""

    index: int
    label: str
    score: float
    box: tuple[float, ...] | None = None
    """Left, top, right and bottom: in an image's pixels, or for an array as the net gives them."""


@dataclass(frozen=True)
class Prediction:
    """What the net finds in one sample, best first."""

    input: str
    results: list[Result]
    kind: Kind
    """The best of rival "classes", or all the "labels" or "boxes" above a threshold."""


def only_output(part: pb.NetParameter) -> str:
    """The only output, or else the only one that holds boxes or probabilities."""
    unread: dict[str, str] = {}
    for spec in part.layer:
        for name in spec.bottom:
            unread.pop(name, None)
        unread.update(dict.fromkeys(spec.top if spec.bottom else (), spec.type))
    for kinds in (set(unread.values()), {"DetectionOutput"}, {"Softmax"}):
        if len(chosen := [name for name, kind in unread.items() if kind in kinds]) == 1:
            return chosen[0]
    raise NetError(f"the net's outputs are {list(unread)}; choose a blob with --blob")


def gives_boxes(writer: pb.LayerParameter) -> bool:
    return writer.type == "DetectionOutput"


def kind_of(
    writer: pb.LayerParameter,
    readers: list[pb.LayerParameter],
    shape: Shape,
    multi_label: bool | None,
) -> Kind:
    """What a blob holds, from the layer that writes it and those that read it in training."""
    if gives_boxes(writer):
        return "boxes"
    if multi_label is None:
        trained_so = any(is_multi_label_loss(spec, shape) for spec in readers)
        multi_label = trained_so or writer.type == "Sigmoid"
    return "labels" if multi_label else "classes"


class Reader:
    """Turns the blob that `writer` writes into each sample's prediction."""

    def __init__(
        self,
        blob: str,
        writer: pb.LayerParameter,
        kind: Kind,
        labels: Labels,
        top: int | None,
        threshold: float | None,
    ) -> None:
        self._blob, self._writer, self._kind, self._labels = blob, writer, kind, labels
        self._names: list[str] = []
        if kind == "classes":
            top, usual = top or _BEST_CLASSES, -inf
        else:
            usual = 0.5 if writer.type in _PROBABILITIES else 0.0
        self._top, self._threshold = top, usual if threshold is None else threshold

    def read(self, batch: list[Sample], values: np.ndarray) -> list[Prediction]:
        if not np.isfinite(values).all():
            raise NumericError(
                f'blob "{self._blob}" is NaN or infinite in the batch that starts with '
                f'"{batch[0].name}"; check the weights and the preprocessing'
            )
        if self._kind == "boxes":
            rows = values.reshape(-1, 7)  # sample, class, score, and the corners
            found = [self._boxes(rows[rows[:, 0] == i], s.size) for i, s in enumerate(batch)]
        elif values[0].size == max(values.shape[1:], default=1):
            found = [self._classes(row.ravel()) for row in values]
        else:
            raise NetError(
                f'blob "{self._blob}" is {format_shape(values.shape)}, not a score for each class; '
                "choose another with --blob, or save it with minicaffe extract"
            )
        return [Prediction(s.name, r, self._kind) for s, r in zip(batch, found, strict=True)]

    def _classes(self, scores: np.ndarray) -> list[Result]:
        names = self._class_names(len(scores))
        return [Result(i, names[i], _number(scores[i])) for i in self._best(scores)]

    def _boxes(self, rows: np.ndarray, size: Shape) -> list[Result]:
        settings = self._writer.detection_output_param
        names = self._class_names(settings.num_classes)
        height, width = size if size and settings.normalized_bbox else (1, 1)
        rows = rows[rows[:, 1] >= 0]
        found = []
        for _, index, score, *box in rows[self._best(rows[:, 2])]:
            corners = [_number(x * n) for x, n in zip(box, (width, height) * 2, strict=True)]
            found.append(Result(int(index), names[int(index)], _number(score), tuple(corners)))
        return found

    def _best(self, scores: np.ndarray) -> list[int]:
        best = (-scores).argsort(kind="stable")[: self._top]
        return best[scores[best] > self._threshold].tolist()

    def _class_names(self, count: int) -> list[str]:
        if len(self._names) != count:
            self._names = names_for(self._labels, count, background=self._kind == "boxes")
        return self._names


def _number(value: np.floating) -> float:
    """A float32, without the digits that widening it would add."""
    return float(f"{value:.7g}")
