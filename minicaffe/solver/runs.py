"""A whole training run: its log, its best weights and its closing scores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from minicaffe.data.classes import Labels
from minicaffe.data.dataset import Data
from minicaffe.data.examples import find_model
from minicaffe.files import PathLike, path_list
from minicaffe.net.dialects import default_dialect
from minicaffe.progress import Progress, unwatched
from minicaffe.schema import pb
from minicaffe.solver import snapshots
from minicaffe.solver.best import Best, BestKeeper
from minicaffe.solver.figures import Evaluation
from minicaffe.solver.parallel import Workers
from minicaffe.solver.run_log import keeping_log
from minicaffe.solver.settings import only_scores, snapshot_prefix
from minicaffe.solver.solver import Solver
from minicaffe.solver.training import Training, TrainingOptions


@dataclass(frozen=True, kw_only=True)
class Trained:
    iteration: int
    stopped: bool
    """It ended before `max_iter`."""
    evaluations: Sequence[Evaluation] = ()
    """What the last weights score on each test net, unless the run was stopped."""
    weights: Path | None = None
    state: Path | None = None
    """The snapshot of the last iteration, if there is one."""
    best: Best | None = None
    log: Path | None = None
    earlier: Path | None = None
    """The folder that an earlier run's files were moved to."""

    @property
    def evaluation(self) -> Evaluation | None:
        """That of the first test net."""
        return self.evaluations[0] if self.evaluations else None

    def as_json(self) -> dict[str, object]:
        """The first test net's figures, and then the run's."""
        first, *others = [evaluation.as_json() for evaluation in self.evaluations] or [{}]
        paths = {name: getattr(self, name) for name in ("weights", "state", "log", "earlier")}
        best = self.best and {
            self.best.figure.name: self.best.figure.value,
            "iteration": self.best.iteration,
            "weights": str(self.best.weights),
        }
        run = {"iteration": self.iteration, "stopped": self.stopped, "best": best}
        named = {name: path and str(path) for name, path in paths.items()}
        return {**first, "other_tests": others, **run, **named}


def train(
    solver: PathLike,
    data: Data | None = None,
    test_data: Data | None = None,
    *,
    weights: PathLike | Sequence[PathLike] = (),
    snapshot: PathLike | None = None,
    assignments: Sequence[str] = (),
    labels: Labels = None,
    keep_best: bool = False,
    level: int | None = None,
    stages: Sequence[str] = (),
    dialect: str | None = None,
    progress: Progress = unwatched,
) -> Trained:
    """Train from a solver's file, a net's file or a run's folder, as `minicaffe train` does.

    `assignments` are those of --set, such as "max_iter=500". `progress` is told the iterations.
    """
    options = TrainingOptions(
        weights=path_list(weights),
        snapshot=snapshot,
        data=data,
        test_data=test_data,
        assignments=assignments,
        labels=labels,
        level=level,
        stages=stages,
        keep_best=keep_best,
    )
    with default_dialect(dialect):
        return run_training(find_model(solver), options, watching=partial(_reporting, progress))


@contextmanager
def _reporting(progress: Progress, solver: Solver) -> Iterator[None]:
    first, total = solver.iter, solver.param.max_iter - solver.iter

    def report() -> None:
        progress(solver.iter - first, total)

    report()
    solver.after_step.append(report)
    yield


def run_training(
    path: PathLike,
    options: TrainingOptions,
    *,
    set_up: Callable[[pb.SolverParameter], Workers | None] = lambda param: None,
    watching: Callable[[Solver], AbstractContextManager[object]] = nullcontext,
    progress: Progress = unwatched,
) -> Trained:
    """`train`, for a caller that takes part.

    `set_up` sees the settings before anything is built, to choose a device and meet any other
    workers. The iterations run inside `watching(solver)`. `progress` is told of the closing scores.
    """
    with keeping_log() as log:
        training = Training(path, options)
        solver = training.build(set_up(training.param))
        leader, log_path, keeper = solver.context.rank == 0, None, None
        with watching(solver):
            if leader and not only_scores(solver.param):  # The log there is the training's.
                snapshots.prepare(solver)  # A signal can ask for one, whatever the solver says.
                prefix = snapshot_prefix(solver.param, solver.source)
                log_path = log.open(prefix, solver.earlier, append=bool(options.snapshot))
                keeper = BestKeeper(solver, options.snapshot) if options.keep_best else None
            solver.solve()
        if solver.workers:
            solver.workers.leave()
        scores = training.score(solver, progress) if leader and not solver.stop_requested else []
        if keeper and scores and solver.tested[0] != solver.iter:
            keeper.consider(scores[0].figure)
        saved = solver.saved is not None and solver.saved[0] == solver.iter
        weights, state = snapshots.paths(solver, solver.iter) if saved else (None, None)
        return Trained(
            iteration=solver.iter,
            stopped=solver.iter < solver.param.max_iter,
            evaluations=scores,
            weights=weights,
            state=state,
            best=keeper.best if keeper else None,
            log=log_path,
            earlier=solver.earlier.folder,
        )
