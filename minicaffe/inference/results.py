"""Reading a net's output as classes, labels, values or boxes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

import numpy as np

from minicaffe.inference.kinds import Kind, Output
from minicaffe.inference.samples import Sample
from minicaffe.ops import Shape

_BEST_CLASSES = 5


@dataclass(frozen=True)
class Result:
    """A class that the net finds in a sample, or one of a regressor's values."""

    index: int
    label: str
    score: float
    """In a mask, the class's share of the pixels."""
    box: tuple[float, ...] | None = None
    """Left, top, right and bottom: in an image's pixels, or for an array as the net gives them."""


@dataclass(frozen=True)
class Prediction:
    """What the net finds in one sample, best first."""

    input: str
    results: list[Result]
    kind: Kind
    """The best of rival "classes", all the "labels" or "boxes" above a threshold, the classes in
    a "mask", a regressor's "values", or an "image"."""
    values: list[Result] = field(default_factory=list)
    """For "values", each number in order. If the net may be a classifier instead, `results` has
    the five largest."""
    size: Shape = ()
    """The height and width of a mask or an image."""
    output: Path | None = None
    """The picture that was written."""


Readings = Iterator[tuple[Prediction, np.ndarray | None]]
"""Each sample's prediction, and the pixels of its mask or image."""


def probabilities(scores: np.ndarray, link: str | None) -> np.ndarray:
    """Apply an `Output.link` to scores whose first axis is the classes."""
    if link == "Sigmoid":
        return np.exp(-np.logaddexp(0, -scores))
    if link == "Softmax":
        raised = np.exp(scores - scores.max(axis=0))
        return raised / raised.sum(axis=0)
    return scores


class Reader:
    """Turns an output into each sample's prediction. A `kind` of None is as in `Output.kind`."""

    def __init__(
        self,
        output: Output,
        kind: Kind | None,
        names: list[str],
        top: int | None,
        threshold: float | None,
    ) -> None:
        self._output, self._kind, self._names = output, kind, names
        usual = output.threshold
        if kind in ("classes", None):
            top, usual = top or _BEST_CLASSES, -inf
        self._top, self._threshold = top, usual if threshold is None else threshold

    def read(self, batch: list[Sample], blob: np.ndarray) -> Readings:
        for index, sample in enumerate(batch):
            if self._kind == "boxes":
                rows = self._output.box_rows(blob)
                boxes = self._boxes(rows[rows[:, 0] == index], sample.size)
                yield Prediction(sample.name, boxes, "boxes"), None
            else:
                yield self._row(sample.name, blob[index].ravel()), None

    def _row(self, name: str, row: np.ndarray) -> Prediction:
        if self._kind in ("values", None):
            values = [self._result(index, value) for index, value in enumerate(row)]
            best = [] if self._kind else [values[index] for index in self._best(row)]
            return Prediction(name, best, "values", values)
        scores = probabilities(row, self._output.link)
        return Prediction(
            name, [self._result(i, scores[i]) for i in self._best(scores)], self._kind
        )

    def _boxes(self, rows: np.ndarray, size: Shape) -> list[Result]:
        normalized = self._output.writer.detection_output_param.normalized_bbox
        height, width = size if size and normalized else (1, 1)
        rows = rows[rows[:, 1] >= 0]
        found = []
        for _, index, score, *box in rows[self._best(rows[:, 2])]:
            corners = [_number(x * n) for x, n in zip(box, (width, height) * 2, strict=True)]
            found.append(self._result(int(index), score, tuple(corners)))
        return found

    def _result(
        self, index: int, score: np.floating, box: tuple[float, ...] | None = None
    ) -> Result:
        name = self._names[index] if index < len(self._names) else str(index)
        return Result(index, name, _number(score), box)

    def _best(self, scores: np.ndarray) -> list[int]:
        best = (-scores).argsort(kind="stable")[: self._top]
        return best[scores[best] > self._threshold].tolist()


def _number(value: np.floating) -> float:
    """A float32, without the digits that widening it would add."""
    return float(f"{value:.7g}")
