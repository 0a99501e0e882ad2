"""Teach a trained classifier the classes of your own pictures.

A fifth of PHOTOS is held out to choose the best weights. DIR gets ordinary Caffe files.

Examples:
    minicaffe finetune deploy.prototxt -weights model.caffemodel --mean 104,117,123 photos/ -o run
    minicaffe finetune deploy.prototxt -weights model.caffemodel list.txt --head-only -o run
"""

import argparse

from minicaffe.cli import flags, output, scores
from minicaffe.errors import DataError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_model_name(parser)
    text = "a folder with a subfolder for each class, or a labelled image list"
    add("inputs", nargs="*", metavar="PHOTOS", help=text)
    add("--data", action="append", default=[], metavar="PHOTOS", help="the same as PHOTOS")
    flags.add_weights_flag(parser)
    flags.add_folder_flags(parser)
    add("--test-data", metavar="PHOTOS", help="score on these, which do not affect the choice")
    flags.add_labels_flag(parser)
    add("--freeze", metavar="LAYER", help="keep the weights of the layers up to this one")
    flags.add_switch(parser, "head-only", "freeze everything but the new head")
    flags.add_switch(parser, "mirror", "flip training pictures at random; not for writing")
    text = "default: by the number of pictures"
    add("--epochs", type=flags.positive, metavar="N", help=text)
    add("--batch-size", type=flags.positive, metavar="N", help=text)
    flags.add_set_flag(parser, "a field of the solver or the new net")
    scores.add_flags(parser)
    flags.add_preprocessing_flags(parser)
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from minicaffe.recipes.finetune import finetune
    from minicaffe.solver.report import progress_logger

    if len(photos := flags.input_paths(args)) != 1:
        raise DataError(
            f"expected one folder of classes or one image list after the net, found {len(photos)}"
        )
    scores.check_flags(args)
    flags.use_device(args)
    with (
        scores.reserving_stdout(args),
        output.hiding(progress_logger.name),
        output.tracking("Fine-tuning") as progress,
    ):
        done = finetune(
            flags.model_path(args),
            photos[0],
            args.output,
            weights=args.weights,
            preprocessing=flags.preprocessing(args),
            test_data=args.test_data,
            labels=args.labels,
            freeze=args.freeze,
            head_only=args.head_only,
            mirror=args.mirror,
            epochs=args.epochs,
            batch_size=args.batch_size,
            assignments=args.set,
            overwrite=args.overwrite,
            progress=progress,
        )
    if args.json:
        scores.print_json(done.as_json())
    else:
        scores.print_evaluation(done.evaluation)
        output.say(f"The best weights, of iteration {done.iteration}, are saved in {done.folder}")
    scores.write_picture(args, done.evaluation)
