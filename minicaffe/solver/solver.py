"""The training loop."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from minicaffe import runtime
from minicaffe.errors import NumericError, SolverError
from minicaffe.files import PathLike
from minicaffe.layers.base import Context
from minicaffe.net import Net
from minicaffe.net.dialects import default_dialect
from minicaffe.net.stored_forms import require_settled
from minicaffe.ops import Slot
from minicaffe.program import Pass
from minicaffe.schema import SolverSource, pb, source_path
from minicaffe.solver import report, settings, snapshots, streams
from minicaffe.solver.diagnosis import diagnose
from minicaffe.solver.earlier import Earlier
from minicaffe.solver.epoch import Epoch
from minicaffe.solver.evaluation import Evaluation, assess
from minicaffe.solver.learning import obstacles
from minicaffe.solver.load import read_settings, weight_files
from minicaffe.solver.losses import Losses
from minicaffe.solver.parallel import Workers
from minicaffe.solver.rates import rate_at
from minicaffe.solver.report import progress_logger
from minicaffe.solver.results_log import log_test
from minicaffe.solver.schedule import Callback, iteration
from minicaffe.solver.update import BrokenUpdate, Updater

logger = logging.getLogger(__name__)

CHECK_EVERY = 64  # iterations between looks at a device's checks, each of which waits for it


class Solver:
    """Trains the net of a solver file, its text, or a SolverParameter message.

    `edit` may rewrite each net's definition, whose `state` is complete, before it is built.
    `source` is the file that a message came from. With `workers`, this solver is one of several
    that average their gradients. `dialect` is as for a Net.

    Attributes:
        net, test_nets: the nets. Test nets share the trained weights from the first step on.
        param: the settings. The rate, momentum, decay and clipping may be changed at any time.
        whole_tests: for test nets that score each record once, in place of `test_iter` batches,
            their index and their epoch.
        saved: the iteration and the weights file of the latest snapshot, if there is one.
        earlier: its `folder` holds the snapshots of earlier runs whose names this one has taken.
        stop_requested, snapshot_requested: set one, from a signal handler or another thread, to
            have it done when the current iteration ends.
        tested: the iteration of the latest tests, and what each test net scored.
        notes: whatever else a snapshot is to keep, and `restore` to bring back.
        after_step, after_test: functions to call after each iteration, and each round of tests.
    """

    type: str | None = None
    """The update rule. A subclass has its own, whatever the file says, as in pycaffe."""

    def __init__(
        self,
        solver_file: SolverSource,
        *,
        context: Context | None = None,
        edit: settings.Edit | None = None,
        source: Path | None = None,
        workers: Workers | None = None,
        fused: bool = True,
        dialect: str | None = None,
    ) -> None:
        self.param = param = read_settings(solver_file)
        self.source = source = source or source_path(solver_file)
        if self.type and param.HasField("type") and param.type != self.type:
            logger.warning(
                '%sSolver ignores type "%s", as in Caffe; get_solver would honour it.',
                *(self.type, param.type),
            )
        self.type = param.type = self.type or param.type
        settings.check(param, str(source or "The solver"))
        undecided = context is None and workers is None and runtime.default_device.ops.on_host
        if undecided and settings.asks_for_gpu(param):
            runtime.set_device(param.device_id)
        self.context = context = replace(context or Context(), source=source, iteration=Slot())
        self.workers = workers
        if workers:
            context.rank, context.world = workers.rank, workers.world
        if param.random_seed >= 0:
            context.random.seed(param.random_seed + context.rank)
        with default_dialect(dialect):
            self.net, *self.test_nets = settings.build_nets(param, context, edit, fused)
        for path in weight_files(param, source):
            self._load_weights(path)
        self.updater = Updater(self.net, param)
        self.losses = Losses(self.net, param.average_loss)
        self.whole_tests: dict[int, Epoch] = {}
        self.earlier = Earlier()
        self.saved: tuple[int, Path] | None = None
        self.stop_requested = self.snapshot_requested = False
        self.tested: tuple[int, list[Evaluation]] = -1, []
        self.notes: dict[str, bytes] = {}
        self.after_step: list[Callback] = []
        self.after_test: list[Callback] = []
        self.callbacks: list[tuple[Callback, Callback]] = []
        self._prepared = self._resumed = False
        self._random = context.random
        self._displayed = time.perf_counter(), 0
        self._iteration = Pass([], self.net.passes.ops)
        self._planned_for: object = None
        if workers:
            workers.join(self)
        if param.debug_info:
            report.log_magnitudes(self.net, partial(_display_due, param, context.iteration))

    def __reduce__(self) -> NoReturn:
        raise SolverError(
            "a Solver cannot be copied or pickled; take a snapshot, and restore it into another"
        )

    def _load_weights(self, path: Path) -> None:
        self.net.copy_from(path)
        trained = set(self.net.params)
        for net in self.test_nets:
            if not trained.issuperset(net.params):
                net.copy_from(path)
        self.share_weights(*self.test_nets)

    def share_weights(self, *nets: Net) -> None:
        """Make other nets use the training net's weights."""
        for net in nets:
            net.share_with(self.net)

    @property
    def iter(self) -> int:
        """The number of updates made."""
        return int(self.context.iteration.value)

    @iter.setter
    def iter(self, count: int) -> None:
        self.context.iteration.value = count

    @property
    def lr(self) -> float:
        """The rate of the next update."""
        return rate_at(self.param, self.iter, self.updater.drops)[0]

    @property
    def last_rate(self) -> float:
        """The rate of the latest update."""
        return self.updater.last_rate

    @property
    def smoothed_loss(self) -> float:
        """The mean loss of the last `average_loss` iterations."""
        return self.losses.mean()

    def add_callback(self, on_start: Callback, on_gradients_ready: Callback) -> None:
        """Call one function before each iteration's passes, and one before its update."""
        self.callbacks.append((on_start, on_gradients_ready))

    def solve(self, resume_file: PathLike | None = None) -> None:
        """Train up to `max_iter`, then snapshot, and display and test if those are due."""
        param, leader = self.param, self.context.rank == 0
        if resume_file is not None:
            self.restore(resume_file)
        if param.snapshot_after_train and leader:
            snapshots.prepare(self)
        if leader:
            progress_logger.info("Solving %s", self.net.name)
            progress_logger.info("Learning Rate Policy: %s", param.lr_policy)
        self.step(param.max_iter - self.iter)
        stopped = self.stop_requested
        if (stopped or param.snapshot_after_train) and not self._just_saved():
            self.snapshot()
        if leader and not stopped:
            self._close()
        if leader:
            logger.info("Optimization stopped early." if stopped else "Optimization Done.")

    def _just_saved(self) -> bool:
        return self.saved is not None and self.saved[0] == self.iter

    def _close(self) -> None:
        # A training pass would move BatchNorm's statistics from those that are to be scored.
        trains = not settings.only_scores(self.param)
        if trains and _display_due(self.param, self.context.iteration):
            with self._diagnosing(self.net):
                self.net.run_forward()
                self.losses.start()
                self.losses.add_batch(1.0)
                self.losses.store()
            self.losses.advance()
            progress_logger.info("Iteration %d, loss = %g", self.iter, self.smoothed_loss)
        if self.param.test_interval and self.iter % self.param.test_interval == 0:
            self.test_all()

    def step(self, iters: int) -> None:
        """Run so many iterations, whatever `max_iter` says, with their tests and snapshots."""
        with self.net.guard:
            if not self._prepared:
                self._prepare()
            if not self._resumed:
                self.losses.restart()
            self._resumed = False
            self._follow_thread()
            self._loop(self.iter + iters)
            self._wait_for_device()

    def _loop(self, stop: int) -> None:
        param, count = self.param, self.context.iteration
        test_every = param.test_interval if self.test_nets else 0
        display_every = param.display if self.context.rank == 0 else 0
        snapshot_every = param.snapshot
        while (now := int(count.value)) < stop and not self.stop_requested:
            if test_every and now % test_every == 0 and (now or param.test_initialization):
                self.test_all()
                if self.stop_requested:
                    break
            try:
                self._planned_iteration().run()
            except NumericError as error:
                raise self._explained(error, self.net) from None
            self.losses.advance()
            if now % CHECK_EVERY == 0:
                self._wait_for_device()
            if display_every and now % display_every == 0:
                self._display()
            count.value = now + 1
            for callback in self.after_step:
                callback()
            if self.snapshot_requested or (snapshot_every and self.iter % snapshot_every == 0):
                self.snapshot_requested = False
                self.snapshot()

    def _prepare(self) -> None:
        if not settings.only_scores(self.param):
            require_settled(self.net.steps)
        for obstacle in obstacles(self.net, self.param) if self.context.rank == 0 else ():
            logger.warning("%s", obstacle)
        if self.param.snapshot and self.context.rank == 0 and not settings.only_scores(self.param):
            snapshots.prepare(self)
        self.share_weights(*self.test_nets)
        self._displayed = time.perf_counter(), self.iter
        self._prepared = True

    def _follow_thread(self) -> None:
        """Keep a seeded run repeatable when it moves to a thread that nobody has seeded."""
        before, self._random = self._random, self.context.random
        if before.is_seeded and not self._random.is_seeded:
            self._random.load_state(before.state())

    def _planned_iteration(self) -> Pass:
        passes = self.net.passes
        passes.follow_device()
        wanted = (
            passes.revision,
            self.param.iter_size,
            not self.callbacks,
            self.updater.follows_loss,
        )
        if wanted != self._planned_for:
            self._iteration.wait()
            parts = self.net, self.losses, self.updater, self.callbacks, self.workers
            self._iteration, self._planned_for = iteration(*parts), wanted
        return self._iteration

    def _wait_for_device(self) -> None:
        """Raise any fault that a device has yet to report."""
        if not self.net.passes.provider.on_host:
            with self._diagnosing(self.net):
                self._iteration.wait()

    def apply_update(self) -> None:
        """Update the weights from the diffs as they stand, and count an iteration."""
        with self.net.guard, self._diagnosing(self.net):
            self.net.passes.follow_device()
            if self.updater.follows_loss:
                self.updater.note_loss(self.net.loss())
            self.updater.read_settings()
            self.updater.apply(self.param.iter_size)
        self.iter += 1

    def _display(self) -> None:
        if not progress_logger.isEnabledFor(logging.INFO):
            return
        loss = self.smoothed_loss
        (then, first), now = self._displayed, time.perf_counter()
        self._displayed = now, self.iter
        progress_logger.info(
            "Iteration %d (%g iter/s, %gs/%d iters), loss = %g",
            *(self.iter, (self.iter - first) / (now - then), now - then, self.param.display, loss),
        )
        report.log_outputs(progress_logger, "Train", self.net, report.outputs(self.net))
        progress_logger.info("Iteration %d, lr = %g", self.iter, self.last_rate)

    def test_all(self) -> None:
        """Run each test net for its `test_iter` batches or its epoch, and log the mean outputs."""
        self._wait_for_device()
        self.share_weights(*self.test_nets)
        before = streams.capture(self.context.random, self.test_nets)
        found = []
        for index, net in enumerate(self.test_nets):
            logger.info("Iteration %d, Testing net (#%d)", self.iter, index)
            extent = self.whole_tests.get(index, self.param.test_iter[index])
            with self._diagnosing(net):
                found.append(
                    assess(net, extent, param=self.param, interrupted=lambda: self.stop_requested)
                )
            if self.stop_requested:
                # A resumed run repeats these tests, and must find their data where it was.
                streams.restore(self.context.random, self.test_nets, before)
                logger.info("Test interrupted.")
                return
            log_test(logger, net, found[-1], self.param)
        self.tested = self.iter, found
        for callback in self.after_test:
            callback()

    def snapshot(self) -> None:
        """Write <prefix>_iter_<iter>.caffemodel and .solverstate. Every worker must call it."""
        self._wait_for_device()
        with self._diagnosing(self.net):
            mine = streams.capture(self.context.random, [self.net, *self.test_nets])
            everyone = self.workers.gather(mine) if self.workers else [mine]
            self.saved = self.iter, snapshots.save(self, everyone)

    def restore(self, state_file: PathLike) -> None:
        """Carry on from a .solverstate and the weights that were saved with it."""
        snapshots.restore(self, Path(state_file))
        self._prepare()
        self._resumed, self._random = True, self.context.random

    @contextmanager
    def _diagnosing(self, net: Net) -> Iterator[None]:
        try:
            yield
        except NumericError as error:
            raise self._explained(error, net) from None

    def _explained(self, error: NumericError, net: Net) -> NumericError:
        cause = diagnose(net, trained=self.iter > 0, updated=isinstance(error, BrokenUpdate))
        self.updater.clear_fault()
        kept = f'The last snapshot is "{self.saved[1]}"' if self.saved else "Nothing was saved"
        found = str(error).rstrip(".")
        return NumericError(f"Stopped at iteration {self.iter}: {found}.\n{cause}\n{kept}.")


def _display_due(param: pb.SolverParameter, iteration: Slot) -> bool:
    return bool(param.display) and iteration.value % param.display == 0


class SGDSolver(Solver):
    type = "SGD"


class NesterovSolver(SGDSolver):
    type = "Nesterov"


class AdaGradSolver(SGDSolver):
    type = "AdaGrad"


class RMSPropSolver(SGDSolver):
    type = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    type = "AdaDelta"


class AdamSolver(SGDSolver):
    type = "Adam"


_CLASSES = {kind.type: kind for kind in SGDSolver.__subclasses__()}


def get_solver(
    solver_file: SolverSource,
    *,
    context: Context | None = None,
    edit: settings.Edit | None = None,
    source: Path | None = None,
    workers: Workers | None = None,
    fused: bool = True,
    dialect: str | None = None,
) -> Solver:
    """The solver of the type that the file names. The arguments are those of `Solver`."""
    param, source = read_settings(solver_file), source or source_path(solver_file)
    kind = _CLASSES.get(param.type, SGDSolver if param.type == "SGD" else Solver)
    return kind(
        param,
        context=context,
        edit=edit,
        source=source,
        workers=workers,
        fused=fused,
        dialect=dialect,
    )
