"""Reading the curves of training runs from logs, minicaffe's or Caffe's."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from minicaffe import files
from minicaffe.errors import FileError, FormatError

logger = logging.getLogger(__name__)

_NUMBER = r"(?P<value>[-+]?(?:nan|inf|\d+\.?\d*(?:e[-+]?\d+)?))"
_ITERATION = re.compile(
    r"Iteration (?P<iteration>\d{1,18})(?: \([^()]*\))?, "
    rf"(?:(?P<name>loss|lr) = {_NUMBER}|Testing net(?: \(#(?P<net>\d{{1,6}})\))?)"
)
_OUTPUT = re.compile(
    rf"(?P<side>Train|Test) (?:net output #\d+: (?P<name>.{{1,500}}?) =|(?P<old>score #\d+):) "
    rf"{_NUMBER}(?P<weighted> \(\* )?"
)
_RESUME = re.compile("Resuming from |Restoring previous solver status")


class Curve(NamedTuple):
    side: str
    """"train", "test", "test#1" and so on. The solver's own loss and rate have none."""
    name: str
    element: int = 0


LOSS, RATE = Curve("", "loss"), Curve("", "lr")


@dataclass
class Run:
    """One training run, however often it was stopped and resumed."""

    name: str
    curves: dict[Curve, dict[int, float]] = field(default_factory=dict)
    losses: set[Curve] = field(default_factory=lambda: {LOSS})
    reached: int = -1

    def label(self, curve: Curve) -> str:
        """Such as "test accuracy", or "test accuracy[3]" where a blob has several values."""
        several = curve._replace(element=1) in self.curves
        return f"{curve.side} {curve.name}".strip() + f"[{curve.element}]" * several

    def go_to(self, iteration: int) -> None:
        """Going back to a snapshot undoes whatever came after it."""
        if iteration < self.reached:
            for points in self.curves.values():
                for later in [at for at in points if at > iteration]:
                    del points[later]
        self.reached = iteration

    def add(self, curve: Curve, iteration: int, value: str) -> None:
        self.curves.setdefault(curve, {})[iteration] = float(value)


def read_runs(paths: Iterable[str]) -> list[Run]:
    """The runs in some logs. A log that carries on from the one before it joins that run."""
    runs: list[Run] = []
    for path in (log for given in paths for log in _logs_in(given)):
        if not _read(path, runs):
            raise FormatError(
                f'"{path}" has no line like "Iteration 100, loss = 0.5". The log is '
                "<snapshot_prefix>.log, or for Caffe its stderr (save it with 2> train.log), and "
                "has such lines only if the solver sets display."
            )
    return [run for run in runs if run.curves]


def _logs_in(path: str) -> list[str]:
    """A file itself, or a folder's logs, oldest first."""
    if not os.path.isdir(path):
        return [path]
    if not (logs := sorted(Path(path).glob("*.log"), key=os.path.getmtime)):
        raise FileError(f'The folder "{path}" holds no .log file.')
    return list(map(str, logs))


def _read(path: str, runs: list[Run]) -> int:
    """Add a log to the runs, and return the number of values in it."""
    count, resuming, test_side = 0, False, "test"
    run, seen = None, Counter[Curve]()
    for line in _lines(path):
        if found := _ITERATION.search(line):
            iteration = int(found["iteration"])
            if run is None or found["name"] != "lr":
                run = _run_at(iteration, runs, path, resuming, fresh_file=run is None)
                resuming = False
                seen.clear()
            if found["name"]:
                run.add(Curve("", found["name"]), iteration, found["value"])
                count += 1
            else:
                test_side = f"test#{found['net']}" if int(found["net"] or 0) else "test"
        elif run and (found := _OUTPUT.search(line)):
            side = "train" if found["side"] == "Train" else test_side
            blob = Curve(side, found["name"] or found["old"])
            curve = blob._replace(element=seen[blob])
            seen[blob] += 1
            run.add(curve, run.reached, found["value"])
            count += 1
            if found["weighted"]:
                run.losses.add(curve)
        elif _RESUME.search(line):
            resuming = True
    return count


def _run_at(iteration: int, runs: list[Run], path: str, resuming: bool, fresh_file: bool) -> Run:
    """The run that a line belongs to: the last, unless training has started over."""
    goes_on = runs and (resuming or iteration >= max(runs[-1].reached, fresh_file))
    if not goes_on:
        earlier = sum(run.name == path or run.name.startswith(f"{path} (") for run in runs)
        runs.append(Run(f"{path} ({earlier + 1})" if earlier else path))
    runs[-1].go_to(iteration)
    return runs[-1]


def _lines(path: str) -> Iterator[str]:
    with files.reading(path, "log"), open(path, encoding="utf-8", errors="replace") as log:
        for line in log:
            cut = not line.endswith("\n") and re.search(r"(= |: )[-+.\de]+$", line[-80:])
            if cut and (_ITERATION.search(line) or _OUTPUT.search(line)):
                logger.warning('"%s" ends in a number that may be cut short; it is left out.', path)
            else:
                yield line
