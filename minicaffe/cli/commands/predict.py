"""Run a trained net on images or arrays, and print or draw what it finds.

Examples:
    minicaffe predict deploy.prototxt -weights model.caffemodel --mean 104,117,123 cat.jpg
    minicaffe predict ssd.prototxt -weights ssd.caffemodel --labels voc photos/ -o boxes/
    minicaffe predict run/ cat.jpg --json
"""

import argparse
import json
from typing import TYPE_CHECKING

from minicaffe.cli import flags, output

if TYPE_CHECKING:
    from minicaffe.inference.results import Prediction, Result


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser, phase=None)
    flags.add_then_flag(parser)
    flags.add_sample_flags(parser)
    text = "the blob to read; default: the net's output"
    parser.add_argument("--blob", metavar="NAME", help=text)
    text = 'a file with a class name on each line, or "voc" for PASCAL VOC; default: the net\'s'
    parser.add_argument("--labels", metavar="FILE", help=text)
    text = "the most results for a sample; default: 5 classes, or all labels or boxes"
    parser.add_argument("--top", type=flags.positive, metavar="K", help=text)
    text = "list every class above the threshold; the default after a Sigmoid or multi-label loss"
    flags.add_switch(parser, "multi-label", text, default=None)
    text = "list only scores above this; default: 0.5 for boxes and probabilities, 0 for margins"
    parser.add_argument("--threshold", type=float, help=text)
    kinds = ("classes", "labels", "values", "boxes", "mask", "image")
    text = "how to read the output; values lists it in order, as it is; default: as the net tells"
    parser.add_argument("--kind", choices=kinds, help=text)
    text = "draw the boxes, or write the mask or image: a picture's file, or a folder for several"
    parser.add_argument("-o", "--output", metavar="PATH", help=text)
    flags.add_switch(parser, "overwrite", "replace pictures that exist, other than the inputs")
    flags.add_switch(parser, "json", "print JSON instead of a table")
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from minicaffe.inference.predict import predict

    inputs = flags.input_paths(args)
    flags.use_device(args)
    with output.tracking("Predicting") as progress:
        predictions = predict(
            flags.model_path(args),
            inputs,
            weights=args.weights,
            preprocessing=flags.preprocessing(args),
            labels=args.labels,
            top=args.top,
            threshold=args.threshold,
            multi_label=args.multi_label,
            kind=args.kind,
            blob=args.blob,
            output=args.output,
            overwrite=args.overwrite,
            then=args.then,
            level=args.level,
            stages=args.stage,
            assignments=args.set,
            root=args.root,
            batch_size=args.batch_size,
            progress=progress,
        )
    if args.json:
        print(json.dumps(list(map(_as_json, predictions)), indent=2))
        return
    _print_table(predictions)
    first = predictions[0]
    if first.output:
        count = len(predictions)
        output.say(f"Wrote {first.output if count == 1 else f'{count} pictures in {args.output}'}")
    elif first.kind in ("mask", "image"):
        output.say(f"-o FOLDER writes each image file's {first.kind}; extract saves an array's.")
    elif first.kind == "values" and first.results:
        output.say("These are the outputs in order. If they are classes' scores, add --top 5.")


def _as_json(prediction: "Prediction") -> dict[str, object]:
    extras = {
        "values": [value.score for value in prediction.values],
        "size": prediction.size,
        "output": prediction.output and str(prediction.output),
    }
    return {
        "input": prediction.input,
        "kind": prediction.kind,
        "results": list(map(_entry, prediction.results)),
        **{key: value for key, value in extras.items() if value},
    }


def _entry(result: "Result") -> dict[str, object]:
    entry = {"class": result.index, "label": result.label, "score": result.score}
    return entry if result.box is None else {**entry, "box": result.box}


def _print_table(predictions: "list[Prediction]") -> None:
    kind = predictions[0].kind
    if kind == "image":
        sizes = [(prediction.input, *prediction.size) for prediction in predictions]
        output.print_table(["input", "result's height", "width"], sizes)
        return
    header = {
        "boxes": ["label", "score", "left", "top", "right", "bottom"],
        "mask": ["label", "share"],
        "values": ["output", "value"],
    }.get(kind, ["label", "score"])
    digits, rows = ".6g" if kind == "values" else ".4f", []
    for prediction in predictions:
        listed = prediction.values or prediction.results
        for index, result in enumerate(listed):
            name = "" if index else prediction.input
            corners = [f"{x:.4g}" for x in result.box or ()]
            rows.append([name, result.label, f"{result.score:{digits}}", *corners])
        if not listed:
            rows.append([prediction.input, "(none)", *[""] * len(header[1:])])
    output.print_table(["input", *header], rows, "ll" + "r" * len(header[1:]))
