"""How far two versions of a net agree on an output, by a measure that suits what it holds."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from minicaffe.inference.kinds import Output

_SAME_PLACE = 0.5  # intersection over union
_SAME_SCORE = 0.2


class Agreement(NamedTuple):
    blob: str
    measure: str
    """"top class", "labels", "boxes" or "values"."""
    share: float
    """From 0 to 1."""
    decides: bool
    """It is the measure that the blob is judged by."""


class Comparison:
    """Takes one output of both nets, a sample at a time. `named`: its classes have names."""

    def __init__(self, output: Output, named: bool) -> None:
        self._output, writer = output, output.writer
        kind = output.kind(named, None) if output.is_row and output.shape[1:] else None
        self._axis = writer.softmax_param.axis if writer.type == "Softmax" else 1
        self._is_index = writer.type == "ArgMax" and not writer.argmax_param.out_max_val
        if output.is_row and writer.type != "Softmax" and output.shape[1:]:
            self._axis += int(np.argmax(output.shape[1:]))
        has_choice = len(output.shape) > 1 and output.shape[self._axis] > 1
        is_softmax = "Softmax" in (writer.type, output.link)
        self._classifies = self._is_index or (has_choice and (is_softmax or kind == "classes"))
        # A bare row may be scores or a regressor's values, so both measures are taken.
        self._chooses = self._classifies or (has_choice and output.is_row and kind is None)
        self._has_labels = kind == "labels"
        self._choices = Counter[tuple[int, int]]()
        self._is_map = False
        self._labels = np.zeros(2, int)  # in both, and in either
        self._boxes: list[tuple[float, bool]] = []  # each one's score, and if the other net has it
        self._error = 0.0
        self._moments: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(1))

    def add(self, expected: np.ndarray, found: np.ndarray) -> None:
        if self._output.detects:
            first, second = (self._output.box_rows(x) for x in (expected, found))
            self._boxes += _matches(first, second) + _matches(second, first)
            return
        rows = np.atleast_2d(expected).swapaxes(0, 1).astype(np.float64)
        if rows.size:
            rows = rows.reshape(len(rows), -1)
            sums = np.stack([np.ones_like(rows).sum(1), rows.sum(1), np.square(rows).sum(1)])
            self._moments[len(rows)] = self._moments[len(rows)] + sums
        if expected.shape != found.shape or not np.isfinite(found).all():
            self._error = np.inf
            return
        self._error += np.square(found - expected, dtype=np.float64).sum()
        if self._chooses:
            a, b = (x if self._is_index else x.argmax(self._axis) for x in (expected, found))
            self._is_map |= a.size > 1
            self._choices.update(zip(a.ravel().tolist(), b.ravel().tolist(), strict=True))
        if self._has_labels:
            a, b = expected > self._output.threshold, found > self._output.threshold
            self._labels += (a & b).sum(), (a | b).sum()

    @property
    def has_one_class(self) -> bool:
        """Whether the first net classifies, and has always chosen alike."""
        return self._classifies and len({first for first, _ in self._choices}) == 1

    def agreements(self) -> list[Agreement]:
        """The one that decides comes first."""
        shares = {}
        if self._output.detects:
            level = min(0.5, max((score for score, _ in self._boxes), default=0) / 2)
            sure = [matched for score, matched in self._boxes if score >= level]
            shares["boxes"] = sum(sure) / len(sure) if sure else 1.0
        elif self._error == np.inf:
            shares["values"] = 0.0
        else:
            if self._classifies:
                shares["top class"] = self._same_choices()
            if self._labels[1]:
                shares["labels"] = self._labels[0] / self._labels[1]
            if not self._is_index:
                shares["values"] = self._same_values()
            if self._chooses and not self._classifies:
                shares["top class"] = self._same_choices()
        return [
            Agreement(self._output.name, measure, float(share), index == 0)
            for index, (measure, share) in enumerate(shares.items())
        ]

    def _same_choices(self) -> float:
        """In a map, places where both give the commonest class, its background, do not count."""
        counts = self._choices.copy()
        if self._is_map and len({first for first, _ in counts}) > 1:
            del counts[max((p for p in counts if p[0] == p[1]), key=counts.__getitem__, default=())]
        return sum(n for (a, b), n in counts.items() if a == b) / counts.total()

    def _same_values(self) -> float:
        """1 less the RMS error over the values' deviation from their channel's mean, since an
        offset that all samples share would hide any error."""
        spread = sum((xx - x * x / n).sum() for n, x, xx in self._moments.values())
        if self._error == 0:
            return 1.0
        return 1 - (self._error / spread) ** 0.5 if spread > self._error else 0.0


def _matches(rows: np.ndarray, others: np.ndarray) -> list[tuple[float, bool]]:
    """Each box's score, and whether one of the others has its class, place and about its score."""
    a, b = rows[rows[:, 2] > 0][:, None], others[others[:, 2] > 0][None]
    sides = np.minimum(a[..., 5:], b[..., 5:]) - np.maximum(a[..., 3:5], b[..., 3:5])
    shared = sides.clip(0).prod(-1)
    union = sum((x[..., 5:] - x[..., 3:5]).clip(0).prod(-1) for x in (a, b)) - shared
    alike = (a[..., :2] == b[..., :2]).all(-1) & (abs(a[..., 2] - b[..., 2]) <= _SAME_SCORE)
    matched = (alike & (shared >= _SAME_PLACE * union)).any(1)
    return list(zip(a[:, 0, 2].tolist(), matched.tolist(), strict=True))
