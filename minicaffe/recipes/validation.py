"""Cross-validation: each record is scored once, by weights that were trained without it."""

from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np

from minicaffe.data.dataset import Dataset
from minicaffe.errors import DataError, NumericError
from minicaffe.layers.base import TRAIN
from minicaffe.net.needs import needs_of
from minicaffe.progress import Progress
from minicaffe.recipes.folds import deal
from minicaffe.recipes.plan import Plan
from minicaffe.recipes.search import Candidate, Settings
from minicaffe.solver.evaluation import Figure, assess
from minicaffe.solver.scoring import whole_or


class Trial(NamedTuple):
    settings: Settings
    figure: Figure
    """The mean over the folds, by their sizes. It is NaN if training diverged."""
    folds: list[float]

    @property
    def merit(self) -> float:
        """Higher is better."""
        value = self.figure.value
        return -inf if isnan(value) else value if self.figure.higher_is_better else -value

    def as_json(self) -> dict[str, object]:
        if isnan(self.figure.value):
            return {"settings": self.settings, "folds": None}
        return {"settings": self.settings, self.figure.name: self.figure.value, "folds": self.folds}


class Validation:
    """Every candidate meets the same folds. About `trials` of them are expected.

    Attributes:
        trials: in the order made.
    """

    def __init__(
        self, plan: Plan, dataset: Dataset, folds: int, trials: int, progress: Progress
    ) -> None:
        if not 2 <= folds <= dataset.count:
            raise DataError(f"folds is {folds}; give from 2 to the {dataset.count} records")
        tops = [top for top in needs_of(plan.definition(TRAIN)).targets if top in dataset.tops]
        labels = dataset.labels(tops[0]) if tops else None
        order, part = deal(np.zeros(dataset.count) if labels is None else labels, folds)
        self._rows = [(order[part != k], order[part == k]) for k in range(folds)]
        self._split: Dataset | None = None  # the data set that `_parts` are of
        self._parts: list[list[Dataset]] = []
        self._progress, self._fits, self._expected = progress, 0, trials * folds
        self._fault = ""
        progress(0, self._expected)
        self.trials: dict[tuple[str, ...], Trial] = {}

    def trial(self, candidate: Candidate) -> Trial:
        key = tuple(candidate.shown.values())
        if key not in self.trials:
            self.trials[key] = self._run(candidate)
        return self.trials[key]

    def _parts_of(self, dataset: Dataset) -> list[list[Dataset]]:
        if dataset is not self._split:
            self._parts.clear()
            self._parts += ([dataset.subset(rows) for rows in pair] for pair in self._rows)
            self._split = dataset
        return self._parts

    def _run(self, candidate: Candidate) -> Trial:
        figures: list[Figure] = []
        try:
            for training, held_out in self._parts_of(candidate.dataset()):
                net = candidate.plan.fed(training, held_out).trained().test_nets[0]
                figures.append(assess(net, whole_or(net)).figure)
                self._fits += 1
                self._progress(min(self._fits, self._expected), self._expected)
        except NumericError as error:
            self._fault = str(error)
            return Trial(candidate.shown, Figure("loss", nan, False), [])
        values, sizes = [each.value for each in figures], [len(rows) for _, rows in self._rows]
        mean = float(np.average(values, weights=sizes))
        return Trial(candidate.shown, figures[0]._replace(value=mean), values)

    def require_success(self, best: Trial) -> None:
        if isnan(best.figure.value) and self._fault:
            raise NumericError(f"No trial could be scored. The last ended so: {self._fault}")
        if isnan(best.figure.value):
            raise DataError(
                f"A fold has no {best.figure.name}, since no class in it has both positives and "
                "negatives. Check the labels, or give fewer --folds."
            )
