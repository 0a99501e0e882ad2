"""Convert a trained net to ONNX, and check the result against it.

The file is written only if ONNX Runtime gives the net's outputs. Needs the [onnx] extra.

Examples:
    minicaffe export deploy.prototxt -weights model.caffemodel -o model.onnx
    minicaffe export train_val.prototxt -weights model.caffemodel --shape 1,3,32,32 -o model.onnx
"""

import argparse
from typing import Any

from minicaffe.cli import common, inference
from minicaffe.cli.common import flag
from minicaffe.errors import NetError


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, dims = text.rpartition("=")
    return name, inference.sizes(dims)


def configure(parser: argparse.ArgumentParser) -> None:
    inference.add_net_flags(parser)
    flag(parser, "output", "-o", required=True, metavar="FILE", help="the .onnx file to write")
    text = "the outputs, separated by commas; default: the net's"
    flag(parser, "blobs", type=common.comma_list, action="extend", default=[], help=text)
    text = "an input's shape, in place of the prototxt's; may be repeated"
    options: dict[str, Any] = {"action": "append", "default": [], "metavar": "[NAME=]N,C,H,W"}
    flag(parser, "shape", type=_shape, help=text, **options)
    flag(parser, "static", action="store_true", help="fix the batch, height and width")
    flag(parser, "overwrite", action="store_true", help="replace the file if it exists")


def run(args: argparse.Namespace) -> None:
    from minicaffe.export import deploy, write_onnx
    from minicaffe.export.checked import require_extra
    from minicaffe.net import rewrite

    require_extra()
    inference.refuse_existing(args)
    part = rewrite.inference_part(inference.read_whole(args), args.blobs)
    inputs, shapes = rewrite.input_names(part, args.blobs), inference.data_shapes(part, args)
    for name, shape in args.shape:
        if not inputs or (name and name not in inputs):
            raise NetError(f"--shape names no input of the net; they are {inputs}")
        shapes[name or inputs[0]] = shape
    deploy.report_transforms(part)
    definition = rewrite.with_inputs(part, shapes, args.blobs)
    deploy.require_exportable(definition)
    with common.progress("Exporting and checking", None):
        net = inference.trained_net(args, definition)
        options = {"outputs": args.blobs, "dynamic": not args.static, "replace": args.overwrite}
        graph = write_onnx(net, args.output, **options).graph
    ends = [*(("input", end) for end in graph.input), *(("output", end) for end in graph.output)]
    rows = [(kind, end.name, _dims(end)) for kind, end in ends]
    common.print_table(("", "blob", "shape"), rows, "lll")
    common.say(f"Wrote {args.output}. ONNX Runtime gives the same outputs as the net.")


def _dims(end: Any) -> str:
    dims = end.type.tensor_type.shape.dim
    return " x ".join(str(dim.dim_param or dim.dim_value or "?") for dim in dims) or "scalar"
