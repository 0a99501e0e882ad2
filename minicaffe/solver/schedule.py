"""One iteration, as a list of calls that is worked out once."""

from functools import partial
from itertools import dropwhile, takewhile
from typing import TYPE_CHECKING

from minicaffe.net.replay import Call, DeviceReplayer, Replayer

if TYPE_CHECKING:
    from minicaffe.solver.solver import Solver


class Schedule:
    """Clear the diffs, add up the gradients of `iter_size` batches, and update."""

    def __init__(self, solver: "Solver") -> None:
        self.solver, self.ops = solver, solver.context.device.ops
        self.rate = self.ops.zeros(())
        net, passes = solver.net, solver.param.iter_size
        net.follow_mode()
        clear = net.clear_param_diffs if solver.callbacks or net.hooks else net.start_gradients
        calls = [Call(clear, replayable=True)]
        calls += [Call(on_start) for on_start, _ in solver.callbacks]
        for index in range(passes):
            calls += net.calls("forward")
            calls.append(Call(partial(solver.losses.add_pass, index, passes), replayable=True))
            calls.append(Call(net.seed_losses, replayable=True))
            backward = net.calls("backward")
            if solver.workers and index == passes - 1:
                backward = solver.workers.with_averaging(backward, net.learnables)
            calls += backward
        if solver.callbacks:
            calls += [Call(on_gradients_ready) for _, on_gradients_ready in solver.callbacks]
            calls.append(Call(self._set_rate))
        else:
            # Host work goes first where it can, so that the rest is one unbroken recording.
            reading = list(takewhile(_only_reads_data, calls[1:]))
            calls[: 1 + len(reading)] = [Call(self._set_rate), *reading, calls[0]]
        calls.append(Call(partial(solver.updater.apply, self.rate), replayable=True))
        kind = Replayer if self.ops.on_host else DeviceReplayer
        rest = dropwhile(lambda call: not call.replayable, calls)
        if self.ops.on_host and not all(call.replayable for call in rest):
            # On the host, clearing a diff is left to the product that first writes it. A recording
            # must hold both, or neither.
            calls = [call._replace(replayable=False) for call in calls]
        replayer = kind(solver.context.device, calls, net.steps)
        self.run, self.check = replayer.run, replayer.check

    def _set_rate(self) -> None:
        if self.ops.on_host:
            self.rate[()] = self.solver.next_rate()
        else:
            self.ops.fill(self.rate, self.solver.next_rate())


def _only_reads_data(call: Call) -> bool:
    return bool(call.steps) and not any(step.bottom or step.layer.blobs for step in call.steps)
