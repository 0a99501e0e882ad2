"""Run a trained net on images or arrays, and print classes, labels or boxes.

Examples:
    minicaffe predict deploy.prototxt -weights model.caffemodel --mean 104,117,123 cat.jpg
    minicaffe predict ssd.prototxt -weights ssd.caffemodel --labels voc --json photos/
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
    text = "the scores or boxes; default: the net's output"
    parser.add_argument("--blob", metavar="NAME", help=text)
    text = 'a file with a class name on each line, or "voc" for those of PASCAL VOC'
    parser.add_argument("--labels", metavar="FILE", help=text)
    text = "the most results for a sample; default: 5 classes, or all labels or boxes"
    parser.add_argument("--top", type=flags.positive, metavar="K", help=text)
    text = "list every class above the threshold; the default after a Sigmoid or multi-label loss"
    flags.add_switch(parser, "multi-label", text, default=None)
    text = "list only scores above this; default: 0.5 for boxes and probabilities, 0 for margins"
    parser.add_argument("--threshold", type=float, help=text)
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
            blob=args.blob,
            then=args.then,
            level=args.level,
            stages=args.stage,
            assignments=args.set,
            root=args.root,
            batch_size=args.batch_size,
            progress=progress,
        )
    if args.json:
        entries = [{"input": p.input, "results": list(map(_entry, p.results))} for p in predictions]
        print(json.dumps(entries, indent=2))
    else:
        _print_table(predictions)


def _entry(result: "Result") -> dict[str, object]:
    entry = {"class": result.index, "label": result.label, "score": result.score}
    return entry if result.box is None else {**entry, "box": result.box}


def _print_table(predictions: "list[Prediction]") -> None:
    figures = ["score"]
    if predictions[0].kind == "boxes":
        figures += ["left", "top", "right", "bottom"]
    rows = []
    for prediction in predictions:
        for index, result in enumerate(prediction.results):
            name = "" if index else prediction.input
            corners = [f"{x:.4g}" for x in result.box or ()]
            rows.append([name, result.label, f"{result.score:.4f}", *corners])
        if not prediction.results:
            rows.append([prediction.input, "(none)", *[""] * len(figures)])
    output.print_table(["input", "label", *figures], rows, "ll" + "r" * len(figures))
