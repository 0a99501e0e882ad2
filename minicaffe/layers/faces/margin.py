"""What the margin layers share: the score of each sample's own class, and a schedule."""

from collections.abc import Callable
from math import isfinite

import numpy as np

from minicaffe.errors import NetError
from minicaffe.layers.base import TRAIN, Blobs, describe, require
from minicaffe.layers.shape.select import Indexed
from minicaffe.ops import Array, Slot


class Schedule:
    """A number that follows the count of forward passes, from `count` on.

    The count is kept apart from its layer, whose program any new attribute would discard. It never
    lags behind the solver's `iteration`, which is all that a snapshot tells if it comes from Caffe
    or from another number of workers.
    """

    def __init__(self, value_at: Callable[[int], float], count: int, iteration: Slot) -> None:
        self.value_at, self.count, self.iteration = value_at, count, iteration

    def value(self) -> float:
        try:
            value = self.value_at(self.count)
        except (ValueError, OverflowError):
            value = np.nan
        if not isfinite(value):
            raise NetError(
                f"its schedule has no finite value at pass {self.count}; choose a gamma and a "
                "power for which (1 + gamma·t)^power is a real number throughout the run"
            )
        return value

    def advance(self, out: np.ndarray) -> None:
        self.count = max(self.count, int(self.iteration.value))
        out[...] = self.value()
        self.count += 1


class Margin(Indexed):
    """A layer that changes one score in each row of its top: that of the label, its second bottom.

    Those scores are gathered and scattered, so the work on them does not grow with the classes.
    A `schedule` moves in TRAIN only, so that the same weights always get the same test scores.
    """

    bottom_count = (2, 2)
    no_gradient_bottoms = (1,)
    schedule: Schedule | None = None

    def size(self, bottom: Blobs, top: Blobs, samples: int, classes: int) -> None:
        require(
            bottom[1].count == samples,
            f"expected {samples} class indices for {describe(bottom[0])}, and labels "
            f"{describe(bottom[1])} hold {bottom[1].count} values",
        )
        self.samples, self.classes = samples, classes
        self.faults, self.scheduled = self.ops.zeros(()), self.ops.zeros((1,))
        self.labels, self.own, self.spare = self.ops.zeros((3, samples, 1))
        for blob in top[1:]:
            blob.reshape(1)

    def begin(self, bottom: Blobs, top: Blobs) -> None:
        """Check and keep the labels, and put this pass's number in `scheduled` and a second top."""
        self.check(bottom[1], self.classes, "the number of classes")
        self.ops.copy(bottom[1].value.reshape(self.samples, 1), self.labels)
        if self.schedule and self.phase == TRAIN:
            self.ops.host(self.schedule.advance, out=self.scheduled)
        else:
            self.ops.fill(self.scheduled, self.schedule.value() if self.schedule else self.fixed())
        for blob in top[1:]:
            self.ops.copy(self.scheduled, blob.value)

    def fixed(self) -> float:
        """The number of a layer without a schedule."""
        return 0.0

    def take(self, scores: Array, out: Array) -> None:
        """out[n] = scores[n, label[n]]."""
        rows = scores.reshape(self.samples, self.classes, 1)
        self.ops.gather(rows, self.labels, out.reshape(self.samples, 1, 1))

    def put(self, values: Array, scores: Array) -> None:
        """scores[n, label[n]] = values[n]."""
        rows = scores.reshape(self.samples, self.classes, 1)
        self.ops.scatter(values.reshape(self.samples, 1, 1), self.labels, rows, accumulate=False)

    def saved_state(self) -> dict[str, np.ndarray]:
        if self.schedule and self.phase == TRAIN:
            return {"count": np.array(self.schedule.count)}
        return {}

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        if self.schedule and "count" in state:
            self.schedule.count = int(state["count"])
