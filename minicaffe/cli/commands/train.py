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
from functools import partial
from typing import TYPE_CHECKING

from minicaffe.cli import flags, launch, output, scores
from minicaffe.data.examples import find_model
from minicaffe.errors import SolverError

if TYPE_CHECKING:
    from minicaffe.schema import pb
    from minicaffe.solver import Solver
    from minicaffe.solver.parallel import Workers
    from minicaffe.solver.runs import Trained
    from minicaffe.solver.training import TrainingOptions

_EFFECTS = ("stop", "snapshot", "none")
_REDRAW_SECONDS = 0.1


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="a solver, a net, or a run's folder")
    add("--solver", metavar="FILE", help="the same as FILE")
    add("--model", help=argparse.SUPPRESS)
    flags.add_weights_flag(parser)
    add("--snapshot", metavar="FILE", help="a .solverstate to resume from")
    add("--data", metavar="FILE", help=flags.DATA_HELP)
    add("--test-data", metavar="FILE", help="the same for the test nets")
    flags.add_labels_flag(parser)
    flags.add_set_flag(parser, "a solver's field, or a layer's")
    flags.add_switch(parser, "keep-best", "keep the weights that test best, as PREFIX_best")
    scores.add_flags(parser)
    add("--sigint-effect", choices=_EFFECTS, default="stop", help="default stop")
    add("--sighup-effect", choices=_EFFECTS, default="snapshot", help="default snapshot")
    flags.add_state_flags(parser)
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    with launch.spread_over_gpus(args.gpu, args.argv):
        _train(args)


def _train(args: argparse.Namespace) -> None:
    from minicaffe.solver.runs import run_training

    launch.quiet_followers()
    named = [name for name in (args.file, args.solver) if name] or [args.model]
    if len(named) != 1 or not named[0]:
        raise SolverError("name one solver or net, such as: train models/fc8voc.prototxt")
    scores.check_flags(args)
    with scores.reserving_stdout(args), output.tracking("Scoring") as progress:
        trained = run_training(
            find_model(named[0]),
            _options(args),
            set_up=partial(_set_up, args),
            watching=partial(_watching, args),
            progress=progress,
        )
    if launch.rank() == 0:
        if args.json:
            scores.print_json(trained.as_json())
        else:
            _conclude(trained)
        if trained.evaluation:
            scores.write_picture(args, trained.evaluation)


def _options(args: argparse.Namespace) -> "TrainingOptions":
    from minicaffe.solver.training import TrainingOptions

    return TrainingOptions(
        weights=args.weights,
        snapshot=args.snapshot,
        data=args.data,
        test_data=args.test_data,
        labels=args.labels,
        assignments=args.set,
        level=args.level,
        stages=args.stage,
        keep_best=args.keep_best,
    )


def _set_up(args: argparse.Namespace, param: "pb.SolverParameter") -> "Workers | None":
    from minicaffe.solver.settings import asks_for_gpu

    if args.gpu:
        param.ClearField("solver_mode")  # The flag has the last word.
    args.gpu, args.threads = launch.own_share(args.gpu, args.threads, asks_for_gpu(param))
    flags.use_device(args)
    return launch.meet_workers()


@contextmanager
def _watching(args: argparse.Namespace, solver: "Solver") -> Iterator[None]:
    from minicaffe.solver.tally import Tally

    leader = launch.rank() == 0
    if leader and args.confusion and not any(Tally(net).confusion for net in solver.test_nets[:1]):
        raise SolverError(scores.NO_MATRIX)
    effects = {"SIGINT": args.sigint_effect, "SIGHUP": args.sighup_effect, "SIGTERM": "stop"}
    with _handling_signals(solver.workers or solver, effects), _showing_progress(solver, leader):
        yield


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


def _conclude(trained: "Trained") -> None:
    if trained.stopped:
        state = trained.state
        output.say(f"Stopped at iteration {trained.iteration}. To carry on, add: -snapshot {state}")
    for index, evaluation in enumerate(trained.evaluations):
        if len(trained.evaluations) > 1:
            output.say(f"Test net #{index}")
        scores.print_evaluation(evaluation)
    if trained.earlier:
        output.say(f"An earlier run's files of the same names were moved to {trained.earlier}")
    if trained.log:
        output.say(f"Log saved to {trained.log}")
    if best := trained.best:
        figure = f"{best.figure.name}, {best.figure.value:.4f} at iteration {best.iteration}"
        output.say(f"Weights with the best {figure}, saved to {best.weights}")
    if trained.weights:
        output.say(f"Weights saved to {trained.weights}")
    elif trained.log:
        output.say("The final weights were not saved, because snapshot_after_train is false.")
