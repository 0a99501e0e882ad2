"""What a test found, and its form as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from typing import NamedTuple

import numpy as np

from minicaffe.solver.confusion import Confusion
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
    """The mean of each output."""
    loss: float
    """NaN for a net without one."""
    precision: Precision | None = None
    """Only a multi-label net has one."""
    confusion: Confusion | None = None
    """Only a net that gives each sample or position one class has one."""
    class_names: Sequence[str] = ()
    records: Records = Records.TEST

    @property
    def figure(self) -> Figure:
        if self.precision:
            return Figure("mAP", self.precision.mean, True)
        if self.confusion:
            return Figure("accuracy", self.confusion.accuracy, True)
        return Figure("loss", self.loss, False)

    def names(self, count: int) -> list[str]:
        """The classes' names, or their numbers unless the net has just so many names."""
        known = len(self.class_names) == count
        return [*self.class_names] if known else [f"class {index}" for index in range(count)]

    def as_json(self) -> dict[str, object]:
        """Plain values, with None for NaN. The figure comes first, under its own name."""
        found: dict[str, object] = {self.figure.name: _plain(self.figure.value)}
        found |= {"loss": _plain(self.loss), "data": self.records.name.lower()}
        if ranked := self.precision:
            found["samples"] = ranked.samples
            found["classes"] = self._by_class(
                AP=ranked.by_class,
                positives=ranked.positives,
                negatives=ranked.negatives,
                left_out=ranked.left_out,
            )
        elif counts := self.confusion:
            found |= {"samples": int(counts.labelled.sum()), "left_out": counts.left_out}
            found["classes"] = self._by_class(
                precision=counts.precision,
                recall=counts.recall,
                labelled=counts.labelled,
                predicted=counts.predicted,
                correct=counts.correct,
            )
            small = counts.classes <= _LARGEST_MATRIX
            found["confusion"] = counts.matrix().tolist() if small else None
        found["outputs"] = {
            name: _plain(values.item()) if values.size == 1 else [*map(_plain, values.tolist())]
            for name, values in self.outputs.items()
        }
        return found

    def _by_class(self, **columns: np.ndarray) -> list[dict[str, object]]:
        rows = [*zip(*(column.tolist() for column in columns.values()), strict=True)]
        return [
            {"name": name, **dict(zip(columns, map(_plain, row), strict=True))}
            for name, row in zip(self.names(len(rows)), rows, strict=True)
        ]


def _plain(value: float) -> float | None:
    return value if isfinite(value) else None
