"""Convert a trained net to ONNX, and check the result against it.

The file is written only if ONNX Runtime gives the net's outputs. Needs the [onnx] extra.

Examples:
    minicaffe export deploy.prototxt -weights model.caffemodel -o model.onnx
    minicaffe export train_val.prototxt -weights model.caffemodel --shape 1,3,32,32 -o model.onnx
    minicaffe export run/
"""

import argparse
import json
from typing import TYPE_CHECKING

from minicaffe.cli import flags, output
from minicaffe.outputs import ONNX

if TYPE_CHECKING:
    import onnx

_STEPS = {
    "resize": "resize to {0[0]} x {0[1]}",
    "mean": "subtract {}",
    "mean_file": 'subtract the mean image "{}"',
    "crop": "crop the central {0} x {0}",
    "scale": "multiply by {}",
}


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser, phase=None)
    flags.add_then_flag(parser)
    text = "the .onnx file to write; default for a run's folder: best.onnx in it"
    parser.add_argument("-o", "--output", metavar="FILE", help=text)
    flags.add_switch(parser, "overwrite", "replace the file if it exists")
    text = "the outputs, separated by commas; default: the net's"
    flags.add_list_flag(parser, "blobs", "NAME", text)
    flags.add_shape_flag(parser, "an input's shape, in place of the prototxt's")
    flags.add_switch(parser, "static", "fix the batch, height and width")


def run(args: argparse.Namespace) -> None:
    from minicaffe.export.from_files import default_path, export_model
    from minicaffe.export.metadata import PREPROCESSING

    args.output = args.output or default_path(flags.model_path(args))
    flags.check_output(args, ONNX)
    with output.progress("Exporting and checking", None):
        exported = export_model(
            flags.model(args),
            args.output,
            outputs=args.blobs,
            shapes=dict(args.shape),
            dynamic=not args.static,
            replace=args.overwrite,
        )
    graph = exported.graph
    ends = [*(("input", end) for end in graph.input), *(("output", end) for end in graph.output)]
    rows = [(kind, end.name, _dims(end)) for kind, end in ends]
    output.print_table(("", "blob", "shape"), rows, "lll")
    output.say(f"Wrote {args.output}. ONNX Runtime gives the same outputs as the net.")
    notes = {entry.key: entry.value for entry in exported.metadata_props}
    for name, steps in json.loads(notes.get(PREPROCESSING, "{}")).items():
        told = [_STEPS[step].format(value) for step, value in steps.items()]
        output.say(f'Before it runs, prepare "{name}": {", then ".join(told)}.')
    if PREPROCESSING in notes:
        output.say("Pictures start as BGR pixels of 0 to 255. The file's metadata has these steps.")


def _dims(end: "onnx.ValueInfoProto") -> str:
    dims = end.type.tensor_type.shape.dim
    return " x ".join(str(dim.dim_param or dim.dim_value or "?") for dim in dims) or "scalar"
