"""Choosing a net's settings by cross-validation on its training data."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.data.classes import Labels, read_names
from minicaffe.data.dataset import Data, Dataset
from minicaffe.data.examples import find_model
from minicaffe.data.forms import absolute_source, parts_of
from minicaffe.errors import NetError
from minicaffe.layers.base import TEST, TRAIN
from minicaffe.net import run_folder
from minicaffe.net.feed import open_for
from minicaffe.net.roles import reads_data, takes_samples
from minicaffe.progress import Progress, unwatched
from minicaffe.recipes import folder, linear
from minicaffe.recipes.plan import Plan, reading_of
from minicaffe.recipes.search import Grid
from minicaffe.recipes.validation import Trial, Validation
from minicaffe.schema import pb
from minicaffe.solver.evaluation import Evaluation, evaluate
from minicaffe.solver.training import Training, TrainingOptions

_STORED_DATA = "train.npz"


@dataclass(frozen=True)
class Tuned:
    trials: list[Trial]
    """In the order tried."""
    best: Trial
    folder: Path
    evaluation: Evaluation | None
    """The retrained winner on the test data, if there was any."""

    def as_json(self) -> dict[str, object]:
        """The test data's figures come first, if there was any."""
        tested = self.evaluation.as_json() if self.evaluation else {}
        trials = [trial.as_json() for trial in self.trials]
        return {**tested, "best": self.best.as_json(), "trials": trials, "folder": str(self.folder)}


def tune(
    model: files.PathLike,
    data: Data,
    output: files.PathLike,
    *,
    choices: Mapping[str, Sequence[object]] | None = None,
    assignments: Sequence[str] = (),
    folds: int = 3,
    test_data: Data | None = None,
    labels: Labels = None,
    weights: files.PathLike | Sequence[files.PathLike] = (),
    overwrite: bool = False,
    progress: Progress = unwatched,
) -> Tuned:
    """Cross-validate settings on `data`, retrain the best on all of it, and write a run's folder.

    Args:
        model: the file of a net or a solver, as for `train`.
        choices: the values to try for each FIELD of the solver or LAYER.FIELD of the net, in all
            their combinations. Without any, a linear head gets a search of its own.
        assignments: FIELD=VALUE or LAYER.FIELD=VALUE, for every trial.
        test_data: what to score the winner on. It plays no part in the choice.
        weights: caffemodels that each training starts from.
        progress: told the fits made, and about how many there will be.
    """
    path, output = find_model(model), Path(output)
    starts = files.path_list(weights)
    training = Training(path, TrainingOptions(weights=starts, assignments=assignments))
    plan = Plan.of(training.param, training.source).changed(assignments)
    inputs = [training.source, plan.source, *plan.solver.weights, *_files(data), *_files(test_data)]
    stored = isinstance(data, Mapping) or (isinstance(data, Dataset) and not data.source)
    folder.check_free(output, overwrite, inputs, [_STORED_DATA] * stored)
    if not choices and not linear.head_and_loss(plan):
        raise NetError(
            f"{plan.source}: only a lone InnerProduct and its loss have a search of their own. "
            "Say what to try, such as: --try base_lr=0.01,0.001 --try weight_decay=0.005,0.0005"
        )
    if labels:
        plan.net.class_name[:] = read_names(labels)
    dataset = open_for(plan.definition(TRAIN), _portable(data))
    plan.net.class_name[:] = plan.net.class_name or dataset.class_names
    plan.net.MergeFrom(pb.NetParameter(columns=dataset.columns or None))
    tests = None if test_data is None else open_for(plan.definition(TEST), _portable(test_data))

    space: Grid | linear.LinearSearch
    if choices:
        space = Grid(plan, dataset, choices)
    else:
        space = linear.LinearSearch(plan, dataset, list(assignments))
    validation = Validation(plan, dataset, folds, space.trials, progress)
    chosen = space.search(lambda settings: validation.trial(space.candidate(settings)).merit)
    best, final = validation.trial(space.candidate(chosen)), space.whole(chosen)
    validation.require_success(best)
    if stored:
        dataset = _store(dataset, final, output / _STORED_DATA)
    evaluation = _finish(final, dataset, tests, output)
    return Tuned(list(validation.trials.values()), best, output, evaluation)


def _portable(data: Data) -> Data:
    return absolute_source(data) if isinstance(data, str | os.PathLike) else data


def _files(data: Data | None) -> list[files.PathLike]:
    if not isinstance(data, str | os.PathLike):
        return []
    return [data, *(part.path for part in parts_of(data).values())]


def _store(dataset: Dataset, plan: Plan, path: Path) -> Dataset:
    """Records in memory need a file for the run to be repeated."""
    with files.atomic_path(path) as temporary, temporary.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **dataset.arrays())
    return open_for(plan.definition(TRAIN), path.absolute())


def _finish(plan: Plan, dataset: Dataset, tests: Dataset | None, output: Path) -> Evaluation | None:
    """Train exactly what is then written, so that `train` on the folder repeats it."""
    in_file = tests if tests and tests.source else None
    plan = plan.fed(dataset, in_file)
    for spec in filter(reads_data, plan.layers(TRAIN)):
        if not (settings := reading_of(spec)).HasField("shuffle"):
            settings.shuffle = True  # as the folds were
    solver = plan.trained()
    if in_file is None:
        _await_test_data(plan)
    folder.write(output, plan, solver.net)
    solver.net.save(output / run_folder.WEIGHTS)
    return evaluate(output, tests) if tests else None


def _await_test_data(plan: Plan) -> None:
    """Make the TEST phase read as training does, from a source that is yet to be named."""
    for spec in filter(takes_samples, plan.layers(TEST)):
        plan.net.layer.remove(spec)
    for spec in filter(reads_data, plan.layers(TRAIN)):
        twin = deepcopy(spec)
        for field in ("include", "exclude"):
            twin.ClearField(field)
        twin.include.add(phase=TEST)
        for field in ("source", "shuffle"):
            reading_of(twin).ClearField(field)
        if twin.transform_param.mirror:
            twin.transform_param.mirror = False
        plan.net.layer.insert(list(plan.net.layer).index(spec) + 1, twin)
