"""Convert a trained net to ONNX, to int8 ONNX, or to a caffemodel with BatchNorm folded.

The result is checked against the net before it is written. ONNX needs the [onnx] extra.

Examples:
    minicaffe export deploy.prototxt -weights model.caffemodel -o model.onnx
    minicaffe export train_val.prototxt -weights model.caffemodel --shape 1,3,32,32 -o model.onnx
    minicaffe export run/
    minicaffe export deploy.prototxt -weights model.caffemodel -o folded.caffemodel
    minicaffe export run/ --int8 --data photos/ -o int8.onnx
"""

import argparse
import json
from collections import Counter
from typing import TYPE_CHECKING

from minicaffe.cli import flags, output
from minicaffe.errors import ExportError
from minicaffe.outputs import ONNX

if TYPE_CHECKING:
    import onnx

_FOR_INT8 = (
    *("data", "root", "min_agreement"),
    *("mean", "scale", "std", "channels", "size", "resize", "antialias"),
)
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
    text = "an .onnx file, or a .caffemodel, which gets a .prototxt beside it; default for a run's "
    text += "folder: best.onnx or best.int8.onnx in it"
    parser.add_argument("-o", "--output", metavar="FILE", help=text)
    flags.add_switch(parser, "overwrite", "replace the file if it exists")
    text = "the outputs, separated by commas; default: the net's"
    flags.add_list_flag(parser, "blobs", "NAME", text)
    flags.add_shape_flag(parser, "an input's shape, in place of the prototxt's")
    flags.add_switch(parser, "static", "fix the batch, height and width")
    flags.add_switch(parser, "int8", "quantise to 8 bits, calibrating and checking on --data")
    text = "samples for --int8: images, folders or lists of them, arrays or tables"
    parser.add_argument("--data", nargs="+", action="extend", default=[], metavar="FILE", help=text)
    text = "what a list's names are relative to"
    parser.add_argument("--root", default="", metavar="DIR", help=text)
    text = "write no int8 model that agrees less with the float net, from 0 to 1; default 0.8"
    parser.add_argument("--min-agreement", type=float, metavar="SHARE", help=text)
    flags.add_preprocessing_flags(parser)


def run(args: argparse.Namespace) -> None:
    if args.int8:
        _int8(args)
    elif given := [name for name in _FOR_INT8 if getattr(args, name) not in (None, False, "", [])]:
        flag = given[0].replace("_", "-")
        raise ExportError(f"--{flag} concerns the samples of --int8; add --int8, or leave it out")
    elif (args.output or "").lower().endswith(".caffemodel"):
        _folded(args)
    else:
        _onnx(args)


def _folded(args: argparse.Namespace) -> None:
    from minicaffe.export.from_files import export_folded, prototxt_beside

    with output.progress("Folding and checking", None):
        folded = export_folded(
            flags.model(args),
            args.output,
            outputs=args.blobs,
            shapes=dict(args.shape),
            overwrite=args.overwrite,
        )
    counts = Counter(spec.type for spec in folded.replaced)
    listed = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    output.say(f"Folded {listed}." if counts else "No layer can be folded.")
    written = f"{prototxt_beside(args.output)} and {args.output}"
    output.say(f"Wrote {written}, which give the same outputs as the net.")


def _int8(args: argparse.Namespace) -> None:
    from minicaffe.export.from_files import default_path
    from minicaffe.inference.quantise import LEAST_AGREEMENT, quantise

    path = args.output or default_path(flags.model_path(args)).with_suffix(".int8.onnx")
    with output.tracking("Quantising and checking") as progress:
        result = quantise(
            flags.model(args),
            args.data,
            path,
            preprocessing=flags.preprocessing(args),
            root=args.root,
            outputs=args.blobs,
            shapes=dict(args.shape),
            dynamic=not args.static,
            min_agreement=LEAST_AGREEMENT if args.min_agreement is None else args.min_agreement,
            overwrite=args.overwrite,
            progress=progress,
        )
    costs = ("float32", result.float32), ("int8", result.int8)
    rows = [(name, f"{cost.bytes:,}", f"{cost.seconds * 1000:.2f}") for name, cost in costs]
    output.print_table(("model", "size (bytes)", "time of a run (ms)"), rows)
    if result.left_float:
        output.say(f"For accuracy, the first {result.left_float} product layer(s) stay float32.")
    output.say(
        f"Calibrated on {len(result.calibrated)} samples. "
        f"Agreement with the float net on {len(result.held_out)} others:"
    )
    shares = [(each.blob, each.measure, f"{each.share:.1%}") for each in result.agreements]
    output.print_table(("blob", "measure", "agreement"), shares, "llr")
    _describe(result.model, f"Wrote {path}. It takes inputs prepared as the samples were.")


def _onnx(args: argparse.Namespace) -> None:
    from minicaffe.export.from_files import default_path, export_model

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
    _describe(exported, f"Wrote {args.output}. ONNX Runtime gives the same outputs as the net.")


def _describe(exported: "onnx.ModelProto", verdict: str) -> None:
    from minicaffe.export.metadata import PREPROCESSING

    graph = exported.graph
    ends = [*(("input", end) for end in graph.input), *(("output", end) for end in graph.output)]
    rows = [(kind, end.name, _dims(end)) for kind, end in ends]
    output.print_table(("", "blob", "shape"), rows, "lll")
    output.say(verdict)
    notes = {entry.key: entry.value for entry in exported.metadata_props}
    for name, steps in json.loads(notes.get(PREPROCESSING, "{}")).items():
        told = [_STEPS[step].format(value) for step, value in steps.items()]
        output.say(f'Before it runs, prepare "{name}": {", then ".join(told)}.')
    if PREPROCESSING in notes:
        output.say("Pictures start as BGR pixels of 0 to 255. The file's metadata has these steps.")


def _dims(end: "onnx.ValueInfoProto") -> str:
    dims = end.type.tensor_type.shape.dim
    return " x ".join(str(dim.dim_param or dim.dim_value or "?") for dim in dims) or "scalar"
