"""Run a trained net on images or arrays, and print classes, labels or boxes.

Examples:
    minicaffe predict deploy.prototxt -weights model.caffemodel --mean 104,117,123 cat.jpg
    minicaffe predict ssd.prototxt -weights ssd.caffemodel --labels voc --json photos/
"""

import argparse
import json
from typing import TYPE_CHECKING, Any

from minicaffe.cli import common, inference
from minicaffe.cli.common import flag
from minicaffe.errors import DataError, NetError, NumericError, format_shape

if TYPE_CHECKING:
    import numpy as np

    from minicaffe.cli.samples import Batch
    from minicaffe.schema import Message

Found = list[dict[str, Any]]

_MULTI_LABEL_LOSSES = ("HingeLossMultiLabel", "SigmoidCrossEntropyLoss")


def configure(parser: argparse.ArgumentParser) -> None:
    inference.add_net_flags(parser)
    inference.add_sample_flags(parser)
    flag(parser, "blob", metavar="NAME", help="the scores or boxes; default: the net's output")
    text = 'a file with a class name on each line, or "voc" for those of PASCAL VOC'
    flag(parser, "labels", metavar="FILE", help=text)
    text = "the most results for a sample; default: 5 classes, or all labels or boxes"
    flag(parser, "top", type=common.positive, metavar="K", help=text)
    text = "list every class above the threshold; the default after a Sigmoid or multi-label loss"
    flag(parser, "multi-label", action="store_true", default=None, help=text)
    text = "list only scores above this; default: 0.5 for boxes and probabilities, 0 for margins"
    flag(parser, "threshold", type=float, help=text)
    flag(parser, "json", action="store_true", help="print JSON instead of a table")


def _output(part: "Message") -> str:
    """The only output, or else the only one that holds boxes or probabilities."""
    unread: dict[str, str] = {}
    for spec in part.layer:
        for name in spec.bottom:
            unread.pop(name, None)
        unread.update(dict.fromkeys(spec.top if spec.bottom else (), spec.type))
    for kinds in (set(unread.values()), {"DetectionOutput"}, {"Softmax"}):
        if len(chosen := [name for name, kind in unread.items() if kind in kinds]) == 1:
            return chosen[0]
    raise NetError(f"the net's outputs are {list(unread)}; choose a blob with --blob")


def _class_names(source: str | None, classes: int, background: bool) -> list[str]:
    from minicaffe.data.lists import numbered_lines
    from minicaffe.data.voc import CLASSES

    if source is None:
        return list(map(str, range(classes)))
    if source == "voc":
        names = ["background"] * (classes == len(CLASSES) + 1) + list(CLASSES)
    else:
        names = [line for _, line in numbered_lines(source, "labels file")]
    if len(names) != classes:
        counted = ", the background included" if background else ""
        raise DataError(
            f'"{source}" names {len(names)} classes, and the net has {classes}{counted}'
        )
    return names


def _number(value: Any) -> float:
    """A float32, without the digits that widening it would add."""
    return float(f"{value:.7g}")


def _classes(scores: "np.ndarray", names: list[str], threshold: float, most: int | None) -> Found:
    best = (-scores).argsort(kind="stable")[:most]
    chosen = best[scores[best] > threshold].tolist()
    return [{"class": i, "label": names[i], "score": _number(scores[i])} for i in chosen]


def _boxes(
    rows: "np.ndarray", names: list[str], threshold: float, most: int | None, size: Any
) -> Found:
    """`size` is the height and width by which the corners are multiplied."""
    rows = rows[(rows[:, 1] >= 0) & (rows[:, 2] > threshold)]
    found = []
    for _, index, score, *box in rows[(-rows[:, 2]).argsort(kind="stable")[:most]]:
        corners = [_number(x * n) for x, n in zip(box, size[::-1] * 2, strict=True)]
        entry = {"class": int(index), "label": names[int(index)], "score": _number(score)}
        found.append({**entry, "box": corners})
    return found


class _Reader:
    """Turns a blob into each sample's results, by the layer that wrote it."""

    def __init__(
        self, args: argparse.Namespace, whole: "Message", part: "Message", blob: str
    ) -> None:
        self.args, self.blob = args, blob
        self.writer = [spec for spec in part.layer if blob in spec.top][-1]
        self.boxes = self.writer.type == "DetectionOutput"
        multi_label = args.multi_label
        if multi_label is None:
            losses = [s for s in whole.layer if s.type in _MULTI_LABEL_LOSSES and blob in s.bottom]
            multi_label = self.writer.type == "Sigmoid" or bool(losses)
        self.most = args.top or (None if self.boxes or multi_label else 5)
        self.threshold = args.threshold
        if args.threshold is None:
            probable = self.boxes or self.writer.type in ("Sigmoid", "Softmax")
            self.threshold = 0.5 * probable if self.boxes or multi_label else -float("inf")
        self.names: list[str] = []

    def read(self, batch: "Batch") -> list[Found]:
        import numpy as np

        values, count = batch.arrays[self.blob], len(batch.names)
        if not np.isfinite(values).all():
            raise NumericError(
                f'blob "{self.blob}" is NaN or infinite in the batch that starts with '
                f'"{batch.names[0]}"; check the weights and the preprocessing'
            )
        if self.boxes:
            settings, rows = self.writer.detection_output_param, values.reshape(-1, 7)
            self.names = self.names or _class_names(self.args.labels, settings.num_classes, True)
            sizes = batch.sizes if batch.sizes and settings.normalized_bbox else [(1, 1)] * count
            return [
                _boxes(rows[rows[:, 0] == index], self.names, self.threshold, self.most, size)
                for index, size in enumerate(sizes)
            ]
        if values[0].size != max(values.shape[1:], default=1):
            raise NetError(
                f'blob "{self.blob}" is {format_shape(values.shape)}, not a score for each class; '
                "choose another with --blob, or save it with minicaffe extract"
            )
        self.names = self.names or _class_names(self.args.labels, values[0].size, False)
        return [_classes(row.ravel(), self.names, self.threshold, self.most) for row in values]


def _print_table(results: list[tuple[str, Found]], boxes: bool) -> None:
    header = ["input", "label", "score", *["left", "top", "right", "bottom"] * boxes]
    rows = []
    for name, found in results:
        for index, entry in enumerate(found):
            corners = [f"{x:.4g}" for x in entry.get("box", ())]
            rows.append(["" if index else name, entry["label"], f"{entry['score']:.4f}", *corners])
        if not found:
            rows.append([name, "(none)", *[""] * (len(header) - 2)])
    common.print_table(header, rows, "ll" + "r" * (len(header) - 2))


def run(args: argparse.Namespace) -> None:
    from minicaffe.cli.samples import Samples
    from minicaffe.net.rewrite import inference_part

    if not (paths := inference.input_paths(args)):
        raise DataError("name the images or arrays to run the net on, after the net")
    common.use_device(args)
    whole = inference.read_whole(args)
    blob = args.blob or _output(inference_part(whole))
    part = inference_part(whole, [blob])
    reader = _Reader(args, whole, part, blob)
    if reader.boxes and args.resize:
        raise NetError("--resize crops the images, which would misplace the boxes; use --size")
    samples = Samples(args, paths, part, [blob])
    results: list[tuple[str, Found]] = []
    with common.progress("Predicting", samples.count) as advance:
        for batch in samples.run([blob], by_row=not reader.boxes):
            results += zip(batch.names, reader.read(batch), strict=True)
            advance(len(batch.names))
    if args.json:
        print(json.dumps([{"input": name, "results": found} for name, found in results], indent=2))
    else:
        _print_table(results, reader.boxes)
