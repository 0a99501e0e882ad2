"""Train a net, from a solver or from the net's own file.

For a net, the solver is <name>_solver.prototxt beside it; without one, the defaults are printed.

Examples:
    minicaffe train models/fc8voc.prototxt
    minicaffe train models/fc8voc.prototxt --data train.h5 --test-data val.h5 --set max_iter=2000
    minicaffe train -solver lenet_solver.prototxt -snapshot lenet_iter_5000.solverstate
"""

import argparse
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from minicaffe.cli import flags, launch, output
from minicaffe.data.examples import find_model
from minicaffe.errors import SolverError

if TYPE_CHECKING:
    from minicaffe.solver import Solver
    from minicaffe.solver.parallel import Workers
    from minicaffe.solver.training import Training

_EFFECTS = ("stop", "snapshot", "none")
_REDRAW_SECONDS = 0.1


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a solver or a net")
    add("--solver", metavar="FILE", help="the same as FILE")
    add("--model", help=argparse.SUPPRESS)
    flags.add_weights_flag(parser)
    add("--snapshot", metavar="FILE", help="a .solverstate to resume from")
    add("--data", metavar="FILE", help=flags.DATA_HELP)
    add("--test-data", metavar="FILE", help="the same for the test nets")
    flags.add_labels_flag(parser)
    flags.add_set_flag(parser, "a solver's field, or a layer's")
    add("--sigint-effect", choices=_EFFECTS, default="stop", help="default stop")
    add("--sighup-effect", choices=_EFFECTS, default="snapshot", help="default snapshot")
    flags.add_state_flags(parser)
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from minicaffe.solver import snapshots
    from minicaffe.solver.settings import asks_for_gpu

    launch.spread_over_gpus(args.gpu, args.argv)
    launch.quiet_followers()
    training = _training(args)
    if args.gpu:
        training.param.ClearField("solver_mode")  # The flag has the last word.
    args.gpu, args.threads = launch.own_share(args.gpu, args.threads, asks_for_gpu(training.param))
    flags.use_device(args)
    solver = training.build(launch.meet_workers())
    leader = launch.rank() == 0
    if leader:
        snapshots.prepare(solver)  # A signal can ask for one, whatever the solver says.
    effects = {"SIGINT": args.sigint_effect, "SIGHUP": args.sighup_effect, "SIGTERM": "stop"}
    with _handling_signals(solver.workers or solver, effects), _showing_progress(solver, leader):
        solver.solve()
    if solver.workers:
        solver.workers.leave()
    if leader:
        _conclude(training, solver)


def _training(args: argparse.Namespace) -> "Training":
    from minicaffe.solver.training import Training, TrainingOptions

    named = [name for name in (args.file, args.solver) if name] or [args.model]
    if len(named) != 1 or not named[0]:
        raise SolverError("name one solver or net, such as: train models/fc8voc.prototxt")
    options = TrainingOptions(
        weights=args.weights,
        snapshot=args.snapshot,
        data=args.data,
        test_data=args.test_data,
        labels=args.labels,
        assignments=args.set,
        level=args.level,
        stages=args.stage,
    )
    return Training(find_model(named[0]), options)


@contextmanager
def _handling_signals(solver: "Solver | Workers", effects: dict[str, str]) -> Iterator[None]:
    """Give each signal named its effect. To stop also snapshots. The library never does this."""

    def handle(number: int, frame: object) -> None:
        effect = effects[signal.Signals(number).name]
        solver.stop_requested |= effect == "stop"
        solver.snapshot_requested |= effect == "snapshot"

    numbers = [number for number in signal.Signals if number.name in effects]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _showing_progress(solver: "Solver", leader: bool) -> Iterator[None]:
    from minicaffe.solver.report import progress_logger

    if not (leader and output.on_terminal()):
        yield
        return
    shown, due = solver.iter, 0.0

    def show(now: bool = False) -> None:
        nonlocal shown, due
        if now or time.monotonic() >= due:
            note = f"loss {solver.smoothed_loss:<8.4g} lr {solver.last_rate:<9.3g}"
            advance(solver.iter - shown, note)
            shown, due = solver.iter, time.monotonic() + _REDRAW_SECONDS

    with (
        output.hiding(progress_logger.name),
        output.progress("Training", solver.param.max_iter, solver.iter) as advance,
    ):
        solver.after_step.append(show)
        yield
        show(now=True)


def _conclude(training: "Training", solver: "Solver") -> None:
    from minicaffe.solver import snapshots

    if solver.iter < solver.param.max_iter:
        state = snapshots.paths(solver, solver.iter)[1]
        output.say(f"Stopped at iteration {solver.iter}. To carry on, add: -snapshot {state}")
    elif not solver.stop_requested:
        with output.tracking("Scoring") as progress:
            scores = training.score(solver, progress)
        for precision, records in scores:
            output.print_precision(precision, records)
    if solver.earlier.folder:
        output.say(f"Earlier snapshots of the same names were moved to {solver.earlier.folder}")
    iteration, weights = solver.saved or (None, None)
    if iteration == solver.iter:
        output.say(f"Weights saved to {weights}")
    else:
        output.say("The final weights were not saved, because snapshot_after_train is false.")
