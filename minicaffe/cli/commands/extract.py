"""Save any blobs of a trained net for a whole data set, with the labels, to HDF5.

Each record is run once, in order. Without INPUT the records are those of the net's data layer;
-phase chooses the layer, and the net runs as in TEST either way.

Examples:
    minicaffe extract vgg16.prototxt -weights vgg16.caffemodel --blobs fc7 train.txt -o train.h5
    minicaffe extract train_val.prototxt -weights model.caffemodel --blobs pool5,fc7 -o val.h5
"""

import argparse

from minicaffe.cli import flags, output
from minicaffe.errors import format_shape
from minicaffe.outputs import HDF5


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser)
    flags.add_then_flag(parser)
    flags.add_sample_flags(parser)
    text = "the blobs to save, separated by commas"
    parser.add_argument(
        "--blobs", "--blob", type=flags.comma_list, action="extend", required=True, help=text
    )
    flags.add_output_flags(parser, "the .h5 file to write")
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from minicaffe.inference.extract import Extraction

    inputs = flags.input_paths(args) or None
    flags.check_output(args, HDF5)
    flags.use_device(args)
    extraction = Extraction(
        flags.model(args), inputs, args.blobs, flags.preprocessing(args), args.root, args.batch_size
    )
    with output.tracking("Extracting") as progress:
        shapes = extraction.write(args.output, args.overwrite, progress)
    listed = ", ".join(f"{name} ({format_shape(shape)})" for name, shape in shapes.items())
    output.say(f"Wrote {args.output}: {listed}")
