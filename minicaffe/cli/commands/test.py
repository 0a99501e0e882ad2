"""Score a trained net on its test data.

Examples:
    minicaffe test models/fc8voc.prototxt -weights fc8voc_iter_1000.caffemodel --data val.h5
    minicaffe test -model lenet_train_test.prototxt -weights lenet.caffemodel -iterations 100
    minicaffe test run --data val.h5 --confusion confusion.png
"""

import argparse

from minicaffe.cli import flags, output, scores


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser)
    text = "full batches to average over, as in Caffe; default: each record once"
    parser.add_argument("--iterations", type=flags.positive, metavar="N", help=text)
    parser.add_argument("--data", "--test-data", metavar="FILE", help=flags.DATA_HELP)
    text = "how a detector's average precision is found; default Integral"
    versions = ("Integral", "MaxIntegral", "11point")
    parser.add_argument("--ap-version", choices=versions, default="Integral", help=text)
    flags.add_labels_flag(parser)
    scores.add_flags(parser)
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from minicaffe.solver.evaluation import evaluate
    from minicaffe.solver.report import progress_logger

    scores.check_flags(args)
    flags.use_device(args)
    with (
        scores.reserving_stdout(args),
        output.hiding(progress_logger.name),
        output.tracking("Testing") as progress,
    ):
        found = evaluate(
            flags.model(args), args.data, args.iterations, progress, ap_version=args.ap_version
        )
    if args.json:
        scores.print_json(found.as_json())
    else:
        scores.print_evaluation(found)
    scores.write_picture(args, found)
