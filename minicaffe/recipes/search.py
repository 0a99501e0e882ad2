"""Which settings to try next, given how the earlier ones did."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from minicaffe.data.dataset import Dataset
from minicaffe.errors import FormatError, LimitError
from minicaffe.recipes.plan import Plan

Settings = dict[str, str]
Judge = Callable[[Settings], float]
"""Higher is better. It remembers, so asking again costs nothing."""

MOST_COMBINATIONS = 1000
_MOST_ROUNDS = 3


def parse_choices(texts: Iterable[str]) -> dict[str, list[str]]:
    """Read each FIELD=A,B,C. A value that is itself a list goes in square brackets."""
    choices: dict[str, list[str]] = {}
    for text in texts:
        name, _, listed = (part.strip() for part in text.partition("="))
        values = [value.strip() for value in re.findall(r"(?:\[[^\]]*\]|[^,])+", listed)]
        if not name or not values:
            raise FormatError(f'Expected FIELD=A,B,C, such as base_lr=0.01,0.001, found "{text}".')
        choices.setdefault(name, []).extend(values)
    return choices


class Candidate(NamedTuple):
    shown: Settings
    """Its settings as the user sees them."""
    plan: Plan
    dataset: Callable[[], Dataset]
    """Called only if it has not been tried yet."""


class Grid:
    """Every combination of some values. Of equals, the first wins."""

    def __init__(
        self, plan: Plan, dataset: Dataset, choices: Mapping[str, Sequence[object]]
    ) -> None:
        self._plan, self._dataset = plan, dataset
        self._choices = {name: list(map(_written, values)) for name, values in choices.items()}
        self.trials = count = prod(map(len, choices.values()))
        if not 0 < count <= MOST_COMBINATIONS:
            raise LimitError(
                f"Those values make {count:,} combinations; there must be from 1 to "
                f"{MOST_COMBINATIONS:,}."
            )
        for name, values in self._choices.items():  # A mistake should not wait for its turn.
            plan.changed(f"{name}={value}" for value in values)

    def search(self, judge: Judge) -> Settings:
        combinations = product(*self._choices.values())
        return max(
            (dict(zip(self._choices, each, strict=True)) for each in combinations), key=judge
        )

    def candidate(self, settings: Settings) -> Candidate:
        return Candidate(settings, self.whole(settings), lambda: self._dataset)

    def whole(self, settings: Settings) -> Plan:
        return self._plan.changed(map("=".join, settings.items()))


def _written(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


class Axis(NamedTuple):
    """One setting's values. If they are `ordered`, neighbours behave alike."""

    values: Sequence[str]
    start: str
    ordered: bool = False


def climb(axes: Mapping[str, Axis], judge: Judge) -> Settings:
    """Improve one setting at a time, until no such change helps."""
    best = {name: axis.start for name, axis in axes.items()}
    for _ in range(_MOST_ROUNDS):
        before = best
        for name, axis in axes.items():
            best = _best_along(best, name, axis, judge)
        if best == before:
            break
    return best


def _best_along(best: Settings, name: str, axis: Axis, judge: Judge) -> Settings:
    """An ordered axis is followed for as long as the next value is better."""
    while True:
        at = axis.values.index(best[name])
        rivals = axis.values[max(at - 1, 0) : at + 2] if axis.ordered else axis.values
        better = max([best, *({**best, name: value} for value in rivals)], key=judge)
        if better is best:
            return best
        best = better
