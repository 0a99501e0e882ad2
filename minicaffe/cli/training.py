"""The work of `minicaffe train`: from flags to a solver, and the run as a person sees it."""

import argparse
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minicaffe.cli import common, launch, output, scoring, signals
from minicaffe.errors import NetError, SolverError
from minicaffe.layers.base import TEST
from minicaffe.layers.registry import type_problem
from minicaffe.net import weights as stored
from minicaffe.net.rewrite import feed_from
from minicaffe.schema import Message, is_solver, pb, read_net, read_solver, set_field
from minicaffe.solver import get_solver, metrics, report, snapshots
from minicaffe.solver.load import TRAIN_NET_FIELDS
from minicaffe.solver.settings import asks_for_gpu

logger = logging.getLogger(__name__)

DEFAULTS = (
    *("type=SGD", "base_lr=0.001", "lr_policy=poly", "power=1", "max_iter=1000"),
    *("momentum=0.9", "weight_decay=0.0005", "display=100"),
)
_SYNTHETIC = (
    "This run trains on a synthetic sample; its figures say nothing about pictures.\n"
    "For real features, add --data train.h5 --test-data val.h5: .h5 or .npz files\n"
    'with the arrays "fc7" and "label", which `minicaffe extract` makes.'
)


class Training:
    """A solver built from the flags, alone or as one worker of several."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.leader = launch.rank() == 0
        self.samples: list[str] = []  # for each net, in order, what its data is
        self.fit_test_iter = False  # the solver does not know the size of the test data
        param, source = self._settings()
        workers = launch.take_device(args, asks_for_gpu(param))
        self.solver = get_solver(param, source=source, edit=self._feed, workers=workers)
        if not self.solver.net.losses:
            raise NetError(
                f"{self.solver.net.context.source or source}: the net has no loss, so there is "
                "nothing to train. Give the training net rather than the deploy file."
            )
        if self.fit_test_iter and not self._is_set("test_iter"):
            for index, net in enumerate(self.solver.test_nets):
                if whole := metrics.batches_per_pass(net):
                    self.solver.param.test_iter[index] = whole[0]

    def _is_set(self, field: str) -> bool:
        return any(text.partition("=")[0].strip() == field for text in self.args.set)

    def _settings(self) -> tuple[Message, Path]:
        args = self.args
        named = [name for name in (args.file, args.solver) if name] or [args.model]
        if len(named) != 1 or not named[0]:
            raise SolverError("name one solver or net, such as: train models/fc8voc.prototxt")
        if args.snapshot and args.weights:
            raise SolverError("give -snapshot to resume or -weights to fine-tune, but not both")
        param, source = self._read(common.find_model(named[0]))
        for assignment in args.set:
            set_field(param, assignment)
        if not param.HasField("max_iter"):
            raise SolverError(f"{source}: max_iter is missing; add it, or give --set max_iter=N")
        if args.weights or args.snapshot:
            param.weights[:] = args.weights
        if args.gpu:
            param.ClearField("solver_mode")  # The flag has the last word.
        if args.test_data and not param.test_iter:
            if not (param.HasField("net") or param.HasField("net_param")):
                raise SolverError(f"{source}: --test-data needs a test net; add test_net or net")
            self._add_test(param)
        if param.test_iter and not param.test_interval and self.fit_test_iter:
            param.test_interval = max(param.max_iter, 1)
        if args.level is not None:
            param.train_state.level = args.level
        param.train_state.stage.extend(args.stage)
        return param, source

    def _add_test(self, param: Message) -> None:
        param.test_iter.append(1)
        param.test_initialization = False
        self.fit_test_iter = True

    def _read(self, path: Path) -> tuple[Message, Path]:
        if is_solver(path):
            return read_solver(path, type_problem=type_problem), path
        beside = path.with_name(f"{path.stem}_solver.prototxt")
        if beside.exists():
            self._tell("Using the solver %s", beside)
            param = read_solver(beside, type_problem=type_problem)
            alone = param.HasField("train_net") or param.HasField("train_net_param")
            for field in TRAIN_NET_FIELDS:
                param.ClearField(field)
            setattr(param, "train_net" if alone else "net", str(path))
            return param, beside
        layers = read_net(path, type_problem=type_problem).layer
        param = pb.SolverParameter(net=str(path), snapshot_prefix=path.stem)
        for assignment in DEFAULTS:
            set_field(param, assignment)
        if any(text.replace(" ", "") in ("type=AdaGrad", "type=RMSProp") for text in self.args.set):
            param.ClearField("momentum")
        self._tell("There is no %s. The defaults, which --set changes:", beside)
        self._tell("    %s", " ".join(DEFAULTS))
        rules = [rule for layer in layers if not layer.bottom for rule in layer.include]
        if any(rule.HasField("phase") and rule.phase == TEST for rule in rules):
            self._add_test(param)
        return param, path

    def _tell(self, message: str, *values: object) -> None:
        if self.leader:
            logger.info(message, *values)

    def _feed(self, definition: Message) -> None:
        """Point a net at the data flags. The solver builds the training net first."""
        training, synthetic = not self.samples, scoring.reads_sample(definition)
        path = self.args.data if training else self.args.test_data
        samples = "synthetic test samples" if synthetic and not path else "test samples"
        if not training and (synthetic or scoring.lacks_data(definition)):
            if not path and self.args.data:
                path, samples = self.args.data, "training samples; --test-data scores unseen ones"
                logger.warning("There is no --test-data, so tests run on the training data.")
            self.fit_test_iter |= bool(path)
        self.samples.append(samples)
        if path:
            feed_from(definition, path, definition.state.phase)
        elif scoring.lacks_data(definition):
            raise NetError(
                f"the {'training' if training else 'test'} net has Input or MemoryData layers, "
                f"and nothing fills them. Give {'--data' if training else '--test-data'} FILE, "
                "an .h5 or .npz with an array for each top."
            )
        elif training and synthetic:
            self._tell(_SYNTHETIC)

    def run(self) -> None:
        solver, args = self.solver, self.args
        if args.snapshot:
            solver.restore(args.snapshot)
        if self.leader:
            snapshots.prepare(solver)  # A signal can ask for one, whatever the solver says.
        effects = {"SIGINT": args.sigint_effect, "SIGHUP": args.sighup_effect, "SIGTERM": "stop"}
        with signals.handling(solver.workers or solver, **effects), self._showing_progress():
            solver.solve()
        if solver.workers:
            solver.workers.leave()
        if self.leader:
            self._conclude()

    @contextmanager
    def _showing_progress(self) -> Iterator[None]:
        solver = self.solver
        if not (self.leader and output.on_terminal()):
            yield
            return
        shown, due = solver.iter, 0.0

        def show(now: bool = False) -> None:
            nonlocal shown, due
            if now or time.monotonic() >= due:
                note = f"loss {solver.smoothed_loss:<8.4g} lr {solver.last_rate:<9.3g}"
                advance(solver.iter - shown, note)
                shown, due = solver.iter, time.monotonic() + 0.1

        with (
            output.hiding(report.routine.name),
            output.progress("Training", solver.param.max_iter, solver.iter) as advance,
        ):
            solver.after_step.append(show)
            yield
            show(now=True)

    def _conclude(self) -> None:
        solver = self.solver
        iteration, weights = solver.saved or (None, None)
        if solver.iter < solver.param.max_iter:
            state = snapshots.paths(solver, solver.iter)[1]
            output.say(f"Stopped at iteration {solver.iter}. To carry on, add: -snapshot {state}")
        elif not solver.stop_requested:
            scored = [n for n in solver.test_nets if metrics.multi_label_loss(n) is not None]
            if scored and weights and iteration == solver.iter:
                # Caffe's closing forward pass has moved BatchNorm's statistics since.
                stored.load(solver.net, weights, resuming=True)
            for index, net in enumerate(solver.test_nets):
                scoring.print_precision(net, solver.param.test_iter[index], self.samples[index + 1])
        if iteration == solver.iter:
            output.say(f"Weights saved to {weights}")
        else:
            output.say("The final weights were not saved, because snapshot_after_train is false.")
