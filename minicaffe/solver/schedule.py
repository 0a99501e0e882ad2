"""One iteration of a solver, as a pass."""

from collections.abc import Callable
from functools import partial
from itertools import takewhile

from minicaffe.net import Net
from minicaffe.net.step import Step
from minicaffe.program import Call, Pass
from minicaffe.solver.losses import Losses
from minicaffe.solver.parallel import Workers
from minicaffe.solver.update import Updater

Callback = Callable[[], object]


def iteration(
    net: Net,
    losses: Losses,
    updater: Updater,
    callbacks: list[tuple[Callback, Callback]],
    workers: Workers | None,
) -> Pass:
    """Clear the diffs, add up the gradients of `iter_size` batches, and update."""
    steps, batches = len(net.steps), updater.param.iter_size
    forward, backward = (list(net.passes.calls(way, 0, steps)) for way in ("forward", "backward"))
    start = [Call(losses.start, traced=True), net.passes.clearing()]
    if callbacks:
        start += [Call(partial(_call_each, callbacks, 0)), *forward]
    else:
        # Data layers go first, so that the clearing joins the program that first adds to the diffs.
        reading = len(list(takewhile(_only_brings_data, zip(forward, net.steps, strict=False))))
        start = [*forward[:reading], *start, *forward[reading:]]
    add_loss = Call(partial(losses.add_batch, 1 / batches), traced=True)
    last_backward = workers.with_averaging(backward, net) if workers else backward
    calls = [*start, *[add_loss, *backward, *forward] * (batches - 1), add_loss, *last_backward]
    if updater.follows_loss:
        calls.append(Call(partial(_note_loss, losses, updater, workers)))
    if callbacks:
        calls.append(Call(partial(_call_each, callbacks, 1)))
    # The settings are read after the last call that could change them.
    last_untraced = max((i for i, call in enumerate(calls) if not call.traced), default=-1)
    calls.insert(last_untraced + 1, Call(updater.read_settings))
    calls += [Call(partial(updater.apply, batches), True), Call(losses.store, traced=True)]
    return Pass(calls, net.passes.ops)


def _note_loss(losses: Losses, updater: Updater, workers: Workers | None) -> None:
    """Every worker notes the same mean, and so comes to the same rate."""
    everyone = workers.gather(losses.latest()) if workers else [losses.latest()]
    updater.note_loss(sum(everyone) / len(everyone))


def _call_each(callbacks: list[tuple[Callback, Callback]], moment: int) -> None:
    for pair in callbacks:
        pair[moment]()


def _only_brings_data(pair: tuple[Call, Step]) -> bool:
    call, step = pair
    return call.owner is step and not (step.bottom or step.layer.blobs)
