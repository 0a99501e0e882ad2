"""Convert a trained net to ONNX, and check the result against it.

The file is written only if ONNX Runtime gives the net's outputs. Needs the [onnx] extra.

Examples:
    minicaffe export deploy.prototxt -weights model.caffemodel -o model.onnx
    minicaffe export train_val.prototxt -weights model.caffemodel --shape 1,3,32,32 -o model.onnx
"""

import argparse
from typing import TYPE_CHECKING

from minicaffe.cli import flags, output
from minicaffe.outputs import ONNX

if TYPE_CHECKING:
    import onnx


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser, phase=None)
    flags.add_then_flag(parser)
    flags.add_output_flags(parser, "the .onnx file to write")
    text = "the outputs, separated by commas; default: the net's"
    flags.add_list_flag(parser, "blobs", "NAME", text)
    flags.add_shape_flag(parser, "an input's shape, in place of the prototxt's")
    flags.add_switch(parser, "static", "fix the batch, height and width")


def run(args: argparse.Namespace) -> None:
    from minicaffe.export.from_files import export_model

    flags.check_output(args, ONNX)
    with output.progress("Exporting and checking", None):
        graph = export_model(
            flags.model(args),
            args.output,
            outputs=args.blobs,
            shapes=dict(args.shape),
            dynamic=not args.static,
            replace=args.overwrite,
        ).graph
    ends = [*(("input", end) for end in graph.input), *(("output", end) for end in graph.output)]
    rows = [(kind, end.name, _dims(end)) for kind, end in ends]
    output.print_table(("", "blob", "shape"), rows, "lll")
    output.say(f"Wrote {args.output}. ONNX Runtime gives the same outputs as the net.")


def _dims(end: "onnx.ValueInfoProto") -> str:
    dims = end.type.tensor_type.shape.dim
    return " x ".join(str(dim.dim_param or dim.dim_value or "?") for dim in dims) or "scalar"
