"""Time each layer's forward and backward pass.

Layers that run as one pass, such as BatchNorm, Scale and ReLU, share a row. GFLOP/s counts the
multiply-adds of the plain algorithm, so Winograd convolution can exceed the machine's rate.

Example:
    minicaffe time -model deploy.prototxt -iterations 20
"""

import argparse

from minicaffe.cli import flags, output


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser, phase="TRAIN")
    parser.add_argument("--iterations", type=flags.positive, default=50, help="default 50")
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from minicaffe.net.timing import net_to_time, time_layers

    flags.use_device(args)
    net = net_to_time(flags.model(args))
    with output.progress("Timing", args.iterations) as advance:
        timings = time_layers(net, args.iterations, advance)

    rows = []
    for steps, *times in timings:
        row = [" + ".join(step.name for step in steps), " + ".join(step.type for step in steps)]
        counts = np.sum([step.multiply_adds() for step in steps], axis=0)
        for time, count in zip(times, counts, strict=True):
            row += [f"{time * 1e3:.3f}", f"{2e-9 * count / time:.0f}" if count else ""]
        rows.append(row)
    output.print_table(["layer", "type", "forward ms", "GFLOP/s", "backward ms", "GFLOP/s"], rows)
    forward, backward = np.sum([times for _, *times in timings], axis=0) * 1e3
    output.say(f"Average Forward pass: {forward:.6g} ms.")
    output.say(f"Average Backward pass: {backward:.6g} ms.")
    output.say(f"Average Forward-Backward: {forward + backward:.6g} ms.")
    if not any(step.runs_backward for step in net.steps):
        output.say("The net has no loss, so nothing ran backward; force_backward: true would.")
