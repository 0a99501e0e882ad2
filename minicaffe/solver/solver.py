"""The training loop."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from minicaffe import runtime
from minicaffe.errors import NumericError, SolverError
from minicaffe.files import PathLike
from minicaffe.layers.base import Context
from minicaffe.net import Net
from minicaffe.schema import source_path
from minicaffe.solver import report, settings, snapshots, streams
from minicaffe.solver.diagnosis import diagnose
from minicaffe.solver.load import read_settings, weight_files
from minicaffe.solver.losses import Losses
from minicaffe.solver.parallel import Workers
from minicaffe.solver.rates import rate_at
from minicaffe.solver.report import routine
from minicaffe.solver.schedule import Schedule
from minicaffe.solver.update import BrokenUpdate, Updater

logger = logging.getLogger(__name__)

Callback = Callable[[], object]


class Solver:
    """Trains the net of a solver file, its text, or a SolverParameter message.

    `edit` may rewrite each net's definition, whose `state` is complete, before it is built.
    `source` is the file that a message came from. With `workers`, this solver is one of several
    that average their gradients.

    Attributes:
        net, test_nets: the nets. Test nets share the trained weights from the first step on.
        iter: the number of updates made.
        param: the settings. `base_lr` may be changed between steps.
        saved: the iteration and the weights file of the latest snapshot, if there is one.
        stop_requested, snapshot_requested: set one, from a signal handler or another thread, to
            have it done when the current iteration ends.
        after_step: functions to call after each iteration.
    """

    type: str | None = None
    """The update rule. A subclass has its own, whatever the file says, as in pycaffe."""

    def __init__(
        self,
        solver_file: Any,
        *,
        context: Context | None = None,
        edit: settings.Edit | None = None,
        source: Path | None = None,
        workers: Workers | None = None,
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
        self.context = context = replace(context or Context(), source=source)
        self.workers = workers
        if workers:
            context.rank, context.world = workers.rank, workers.world
        if param.random_seed >= 0:
            context.random.seed(param.random_seed + context.rank)
        self.net, *self.test_nets = settings.build_nets(param, context, edit)
        for path in weight_files(param, source):
            self._load_weights(path)
        self.updater = Updater(self.net, param)
        self.losses = Losses(self.net, param.average_loss)
        self.iter = self.current_step = 0
        self.last_rate = 0.0
        self.saved: tuple[int, Path] | None = None
        self.stop_requested = self.snapshot_requested = False
        self.after_step: list[Callback] = []
        self.callbacks: list[tuple[Callback, Callback]] = []
        self._prepared = self._resumed = False
        self._random = context.random
        self._displayed = time.perf_counter(), 0
        self._schedule: Schedule | None = None
        self._basis: object = None
        if workers:
            workers.join(self)
        if param.debug_info:
            report.log_magnitudes(self.net, self._display_due)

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
    def lr(self) -> float:
        """The rate of the next update."""
        return rate_at(self.param, self.iter, self.current_step)[0]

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
            routine.info("Solving %s", self.net.name)
            routine.info("Learning Rate Policy: %s", param.lr_policy)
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
        if self._display_due():
            with self._diagnosing(self.net):
                self.net.run_forward()
                self.losses.add_pass(0, 1)
            self.losses.end_iteration()
            routine.info("Iteration %d, loss = %g", self.iter, self.smoothed_loss)
        if self.param.test_interval and self.iter % self.param.test_interval == 0:
            self.test_all()

    def step(self, iters: int) -> None:
        """Run so many iterations, whatever `max_iter` says, with their tests and snapshots."""
        param, stop = self.param, self.iter + iters
        test_every = param.test_interval if self.test_nets else 0
        display_every = param.display if self.context.rank == 0 else 0
        snapshot_every = param.snapshot
        if not self._prepared:
            self._prepare()
        if not self._resumed:
            self.losses.count = 0
        self._resumed = False
        self._follow_thread()
        self._plan()
        while self.iter < stop and not self.stop_requested:
            now = self.iter
            if test_every and now % test_every == 0 and (now or param.test_initialization):
                self.test_all()
                if self.stop_requested:
                    break
            try:
                self.iterate()
            except NumericError as error:
                raise self._explained(error, self.net) from None
            self.losses.end_iteration()
            if display_every and now % display_every == 0:
                self._display()
            self.iter = now + 1
            for callback in self.after_step:
                callback()
                self._plan()
            if self.snapshot_requested or (snapshot_every and self.iter % snapshot_every == 0):
                self.snapshot_requested = False
                self.snapshot()
        self._catch_up()

    def _prepare(self) -> None:
        if self.param.snapshot and self.context.rank == 0:
            snapshots.prepare(self)
        self.share_weights(*self.test_nets)
        self._displayed = time.perf_counter(), self.iter
        self._prepared = True

    def _follow_thread(self) -> None:
        """Keep a seeded run repeatable when it moves to a thread that nobody has seeded."""
        before, self._random = self._random, self.context.random
        if before.is_seeded and not self._random.is_seeded:
            self._random.load_state(before.state())

    def _plan(self) -> None:
        """Work the iteration out anew if anything that it was built from has changed."""
        hooks = sum(map(len, self.net.hooks.values()))
        basis = self.context.device.ops, len(self.callbacks), hooks, self.updater.basis()
        if self._schedule is None or basis != self._basis:
            self._schedule, self._basis = Schedule(self), basis

    def iterate(self) -> None:
        """One iteration's computing, with no logging or counting."""
        assert self._schedule is not None
        self._schedule.run()

    def _catch_up(self) -> None:
        """Raise any fault that a device has yet to report."""
        if self._schedule:
            with self._diagnosing(self.net):
                self._schedule.check()

    def next_rate(self) -> float:
        """Advance the rate policy to this iteration, and return the rate to update with."""
        self.last_rate, self.current_step = rate_at(self.param, self.iter, self.current_step)
        return self.updater.corrected(self.last_rate, self.iter)

    def apply_update(self) -> None:
        """Update the weights from the diffs as they stand, and count an iteration."""
        with self._diagnosing(self.net):
            self.updater.apply(self.next_rate())
        self.iter += 1

    def _display_due(self) -> bool:
        return bool(self.param.display) and self.iter % self.param.display == 0

    def _display(self) -> None:
        if not routine.isEnabledFor(logging.INFO):
            return
        loss = self.smoothed_loss
        (then, first), now = self._displayed, time.perf_counter()
        self._displayed = now, self.iter
        routine.info(
            "Iteration %d (%g iter/s, %gs/%d iters), loss = %g",
            *(self.iter, (self.iter - first) / (now - then), now - then, self.param.display, loss),
        )
        report.log_outputs(routine, "Train", self.net, report.outputs(self.net))
        routine.info("Iteration %d, lr = %g", self.iter, self.last_rate)

    def test_all(self) -> None:
        """Run each test net for its `test_iter` batches, and log the mean outputs."""
        self._catch_up()
        self.share_weights(*self.test_nets)
        before = streams.capture(self.context.random, self.test_nets)
        for index, net in enumerate(self.test_nets):
            logger.info("Iteration %d, Testing net (#%d)", self.iter, index)
            with self._diagnosing(net):
                outputs, loss = report.mean_outputs(net, self._batches(self.param.test_iter[index]))
            if self.stop_requested:
                # A resumed run repeats these tests, and must find their data where it was.
                streams.restore(self.context.random, self.test_nets, before)
                logger.info("Test interrupted.")
                return
            if self.param.test_compute_loss:
                logger.info("Test loss: %g", loss)
            report.log_outputs(logger, "Test", net, outputs)

    def _batches(self, count: int) -> Iterator[int]:
        for index in range(count):
            if self.stop_requested:
                return
            yield index

    def snapshot(self) -> None:
        """Write <prefix>_iter_<iter>.caffemodel and .solverstate. Every worker must call it."""
        self._catch_up()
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
        self.updater.forgive()
        kept = f'The last snapshot is "{self.saved[1]}"' if self.saved else "Nothing was saved"
        found = str(error).rstrip(".")
        return NumericError(f"Stopped at iteration {self.iter}: {found}.\n{cause}\n{kept}.")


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


def get_solver(solver_file: Any, **options: Any) -> Solver:
    """The solver of the type that the file names. `options` are those of `Solver`."""
    param = read_settings(solver_file)
    options.setdefault("source", source_path(solver_file))
    return _CLASSES.get(param.type, SGDSolver if param.type == "SGD" else Solver)(param, **options)
