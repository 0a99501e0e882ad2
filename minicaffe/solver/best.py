"""Keeping the weights that have tested best."""

import json
import logging
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from minicaffe import files
from minicaffe.net import weights as stored
from minicaffe.solver.figures import Figure
from minicaffe.solver.settings import snapshot_prefix
from minicaffe.solver.snapshots import checksum_of
from minicaffe.solver.solver import Solver

logger = logging.getLogger(__name__)


class Best(NamedTuple):
    weights: Path
    iteration: int
    figure: Figure


class BestKeeper:
    """Follows a solver's first test net. Snapshots note the best so far, and its file's checksum.

    `resumed` is the state that the solver was restored from, if it was.
    """

    def __init__(self, solver: Solver, resumed: files.PathLike | None) -> None:
        self._solver, self._prefix = solver, snapshot_prefix(solver.param, solver.source)
        self._path = Path(f"{self._prefix}_best.caffemodel")
        self.best: Best | None = None
        if resumed and (note := solver.notes.pop("best", None)):
            self._resume(note, Path(resumed).with_name(self._path.name))
        solver.after_test.append(lambda: self.consider(solver.tested[1][0].figure))

    def consider(self, figure: Figure) -> None:
        """Save the weights as they stand, if their figure is the best so far."""
        bar = self.best.figure if self.best and self.best.figure.name == figure.name else None
        if figure.beats(bar):
            best = Best(self._path, self._solver.iter, figure)
            self._keep(best, lambda path: stored.save(self._solver.net, path))
            logger.info("The best %s so far; saved to %s", figure.name, self._path)

    def _resume(self, note: bytes, beside: Path) -> None:
        """If the file is gone, a later and better one replaced it, which this run comes to anew."""
        try:
            iteration, (name, value, higher), checksum = json.loads(note)
            best = Best(self._path, int(iteration), Figure(str(name), float(value), bool(higher)))
        except (TypeError, ValueError):
            return
        for path in filter(os.path.isfile, (self._path, beside)):
            if checksum_of(path).decode() == checksum:
                self._keep(best, partial(shutil.copyfile, path))
                return
        logger.info("The best weights of iteration %d are gone; choosing afresh.", best.iteration)

    def _keep(self, best: Best, write: Callable[[Path], object]) -> None:
        path, earlier = self._path, self._solver.earlier
        with files.atomic_path(path) as temporary:
            write(temporary)
            checksum = checksum_of(temporary)
            foreign = os.path.isfile(path) and not earlier.owns([path])
            repeated = foreign and checksum_of(path) == checksum
            if foreign and not repeated:
                earlier.keep([path], self._prefix)
        if not repeated:  # A file that was already there stays the earlier run's.
            earlier.claim([path])
        self.best = best
        self._solver.notes["best"] = json.dumps([*best[1:], checksum.decode()]).encode()
