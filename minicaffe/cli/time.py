"""Time each layer's forward and backward pass.

Layers that run as one pass, such as BatchNorm, Scale and ReLU, share a row. GFLOP/s counts the
multiply-adds of the plain algorithm, so Winograd convolution can exceed the machine's rate.

Example:
    minicaffe time -model deploy.prototxt -iterations 20
"""

import argparse
from collections.abc import Callable
from time import perf_counter

from minicaffe.cli import common


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_flags(parser, phase="TRAIN")
    common.flag(parser, "iterations", type=common.positive, default=50, help="default 50")
    common.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    common.use_device(args)
    net = common.load_net(args)
    ops, units = net.context.device.ops, net.units()

    def timed(work: Callable[[], None]) -> float:
        start = perf_counter()
        work()
        ops.synchronize()
        return perf_counter() - start

    net.run_forward()  # compiles, and allocates
    net.run_backward()
    seconds = np.zeros((len(units), 2))
    with common.progress("Timing", args.iterations) as advance:
        for _ in range(args.iterations):
            net.clear_param_diffs()
            seconds[:, 0] += [timed(unit.forward) for unit in units]
            seconds[::-1, 1] += [timed(unit.backward) for unit in reversed(units)]
            advance()
    seconds /= args.iterations

    rows = []
    for unit, times in zip(units, seconds, strict=True):
        steps = unit.steps
        row = [" + ".join(step.name for step in steps), " + ".join(step.type for step in steps)]
        counts = np.sum([step.multiply_adds() for step in steps], axis=0)
        for time, count in zip(times, counts, strict=True):
            row += [f"{time * 1e3:.3f}", f"{2e-9 * count / time:.0f}" if count else ""]
        rows.append(row)
    common.print_table(["layer", "type", "forward ms", "GFLOP/s", "backward ms", "GFLOP/s"], rows)
    forward, backward = seconds.sum(axis=0) * 1e3
    common.say(f"Average Forward pass: {forward:.6g} ms.")
    common.say(f"Average Backward pass: {backward:.6g} ms.")
    common.say(f"Average Forward-Backward: {forward + backward:.6g} ms.")
    if not any(step.runs_backward for step in net.steps):
        common.say("The net has no loss, so nothing ran backward; force_backward: true would.")
