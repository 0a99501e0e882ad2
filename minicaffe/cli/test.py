"""Score a trained net on its test data.

Examples:
    minicaffe test models/fc8voc.prototxt -weights fc8voc_iter_1000.caffemodel --data val.h5
    minicaffe test -model lenet_train_test.prototxt -weights lenet.caffemodel -iterations 100
"""

import argparse
import logging
from collections.abc import Generator
from contextlib import closing

from minicaffe.cli import common, output
from minicaffe.cli.common import flag
from minicaffe.errors import NetError, NumericError

logger = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_flags(parser)
    text = "batches to average over; default 50, or enough to cover --data"
    flag(parser, "iterations", type=common.positive, metavar="N", help=text)
    text = "an .h5 or .npz with an array for each data top"
    flag(parser, "data", metavar="FILE", help=text)
    flag(parser, "test-data", dest="data", metavar="FILE", help="the same as --data")
    common.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from minicaffe.cli import scoring
    from minicaffe.layers.registry import type_problem
    from minicaffe.net.rewrite import feed_from
    from minicaffe.schema import pb, read_net
    from minicaffe.solver import metrics, report
    from minicaffe.solver.diagnosis import diagnose

    common.use_device(args)
    definition = read_net(common.model_path(args), type_problem=type_problem)
    definition.state.phase, definition.state.level = pb.Phase.Value(args.phase), args.level or 0
    definition.state.stage.extend(args.stage)
    synthetic = not args.data and scoring.reads_sample(definition)
    if args.data:
        feed_from(definition, args.data, definition.state.phase)
    elif scoring.lacks_data(definition):
        raise NetError("the net has Input or MemoryData layers; fill them with --data FILE")
    elif synthetic:
        logger.info("This test reads a synthetic sample. --data FILE scores real features.")
    net = common.load_net(args, trained=True, definition=definition)
    whole = metrics.batches_per_pass(net) if args.data else None
    count = args.iterations or (whole[0] if whole else 50)

    def batches() -> Generator[int, None, None]:
        with output.hiding(report.routine.name), output.progress("Testing", count) as advance:
            for index in range(count):
                yield index
                for name, values in report.outputs(net).items():
                    for value in values.tolist():
                        report.routine.info("Batch %d, %s = %g", index, name, value)
                advance()

    logger.info("Running for %d iterations.", count)
    try:
        with closing(batches()) as indices:
            means, loss = report.mean_outputs(net, indices)
    except NumericError as error:
        cause = diagnose(net, trained=False, updated=False)
        raise NumericError(f"{str(error).rstrip('.')}. {cause}") from None
    logger.info("Loss: %g", loss)
    for line in report.output_lines(net, means):
        logger.info("%s", line)
    scoring.print_precision(net, count, "synthetic test samples" if synthetic else "test samples")
