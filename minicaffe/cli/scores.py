"""How `train` and `test` show what a net scored."""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING

from minicaffe.cli import flags
from minicaffe.cli.output import print_table, say, width_of
from minicaffe.errors import NetError
from minicaffe.reports.text import plain

if TYPE_CHECKING:
    import numpy as np

    from minicaffe.solver.confusion import Confusion
    from minicaffe.solver.detection import Detections
    from minicaffe.solver.figures import Evaluation
    from minicaffe.solver.metrics import Precision

NO_MATRIX = "--confusion needs a test net that gives each sample one class, and labels for it"
_MOST_ROWS, _WORST, _WIDEST = 50, 10, 120
_KINDS = {
    "TEST": "test {}",
    "SYNTHETIC": "synthetic test {}",
    "TRAINING": "training {}; --test-data scores unseen ones",
    "VALIDATION": "held-out {}, which also chose the weights; --test-data scores unseen ones",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_switch(parser, "json", "print the results as JSON")
    text = "draw the confusion matrix, as .png, .svg or .pdf"
    parser.add_argument("--confusion", metavar="FILE", help=text)


def check_flags(args: argparse.Namespace) -> None:
    """Fail before the work, not after it."""
    if args.confusion:
        from minicaffe.reports.confusion import check_picture

        check_picture(args.confusion)


def reserving_stdout(args: argparse.Namespace) -> AbstractContextManager[object]:
    """Under --json, send what users' layers print to stderr."""
    return redirect_stdout(sys.stderr) if args.json else nullcontext()


def write_picture(args: argparse.Namespace, evaluation: "Evaluation") -> None:
    if args.confusion:
        from minicaffe.reports.confusion import draw_confusion

        if not (found := evaluation.confusion):
            raise NetError(NO_MATRIX)
        draw_confusion(found, evaluation.names(found.classes), args.confusion)
        if not args.json:
            say(f"Wrote {args.confusion}")


def print_json(results: dict[str, object]) -> None:
    print(json.dumps(results, allow_nan=False))


def print_evaluation(evaluation: "Evaluation") -> None:
    """Print the classes' figures, and last the one figure that sums them up."""
    kind = _KINDS[evaluation.records.name]
    if evaluation.detections:
        for name, boxes in reversed([*evaluation.detections.items()]):
            if len(evaluation.detections) > 1:
                say(f'Output "{name}"')
            _print_detections(boxes, evaluation.detected_names(boxes), kind)
    elif ranked := evaluation.precision:
        _print_precision(ranked, evaluation.names(len(ranked.by_class)), kind)
    elif counts := evaluation.confusion:
        _print_confusion(counts, evaluation.names(counts.classes), kind)
    elif not math.isnan(evaluation.loss):
        say(f"loss = {evaluation.loss:g} ({kind.format('samples')})")


def _print_detections(found: "Detections", names: list[str], kind: str) -> None:
    counts = {"truth": found.truth, "detected": found.detected, "correct": found.correct}
    _print_classes(names, counts, {"AP": found.by_class})
    notes = [found.ap_version, f"{found.truth.sum()} {kind.format('boxes')}"]
    if empty := int((found.truth == 0).sum()):
        notes.append(f"classes with no truth, counted as 0: {empty}")
    say(f"mAP = {_figure(found.mean)} ({'; '.join(notes)})")


def _print_precision(found: "Precision", names: list[str], kind: str) -> None:
    counts = {
        "positives": found.positives,
        "negatives": found.negatives,
        "left out": found.left_out,
    }
    _print_classes(names, counts, {"AP": found.by_class})
    notes = [f"{found.samples} {kind.format('samples')}"]
    for sign, labels in (("positive", found.positives), ("negative", found.negatives)):
        if empty := int((labels == 0).sum()):
            notes.append(f"classes with no {sign} sample, left out: {empty}")
    if (share := found.left_out.mean() / found.samples) > 0.5:
        notes.append(f"{share:.0%} of the labels are left out; for -1/+1 labels, use signed_labels")
    say(f"mAP = {_figure(found.mean)} ({'; '.join(notes)})")


def _print_confusion(found: "Confusion", names: list[str], kind: str) -> None:
    counts = {"labelled": found.labelled, "predicted": found.predicted, "correct": found.correct}
    shares = {"precision": found.precision, "recall": found.recall}
    _print_classes(names, counts, shares | ({"IoU": found.iou} if found.of_pixels else {}))
    if found.classes <= _MOST_ROWS and (lines := _matrix_lines(found.matrix().tolist(), names)):
        say("\n".join(["", "A row for each label, and a column for each prediction:", *lines, ""]))
    elif mistakes := [(pair, n) for pair, n in found.pairs.most_common() if pair[0] != pair[1]]:
        say("\nThe commonest mistakes:")
        rows = [(names[true], names[chosen], n) for (true, chosen), n in mistakes[:_WORST]]
        print_table(("label", "prediction", "count"), rows, "llr")
        say()
    note = f"{found.correct.sum()} of {found.labelled.sum()} {kind.format('labels')}"
    left_out = f"; {found.left_out} left out" if found.left_out else ""
    say(f"accuracy = {_figure(found.accuracy)} ({note}{left_out})")
    if found.of_pixels:
        counted = sum(not math.isnan(value) for value in found.iou)
        say(f"mIoU = {_figure(found.mean_iou)} (the mean IoU of {counted} classes)")


def _print_classes(
    names: list[str], counts: dict[str, "np.ndarray"], shares: dict[str, "np.ndarray"]
) -> None:
    """A row for each class, or of many classes for those whose last share is lowest."""
    shown: Sequence[int] = range(len(names))
    if len(names) > _MOST_ROWS:
        title, last = [*shares.items()][-1]
        shown = last.argsort(kind="stable")[:_WORST].tolist()
        say(f"The {_WORST} of {len(names)} classes with the lowest {title}; --json has them all:")
    rows = [
        [names[i], *(c[i] for c in counts.values()), *(_figure(s[i]) for s in shares.values())]
        for i in shown
    ]
    print_table(("class", *counts, *shares), rows)


def _matrix_lines(counts: list[list[int]], names: list[str]) -> list[str] | None:
    """With names over the columns if they fit, or else the rows' numbers. None if neither does."""
    names = [plain(name).replace("\n", "\\n") for name in names]
    numbers = [str(index) for index in range(len(names))]
    numbered = [
        name if name == f"class {number}" else f"{number:>2} {name[:24]}"
        for number, name in zip(numbers, names, strict=True)
    ]
    cells = [[str(count or ".") for count in row] for row in counts]
    for heads, sides, gap, room in ((names, names, 2, 80), (numbers, numbered, 1, _WIDEST)):
        side = max(map(width_of, sides))
        widths = [max(map(width_of, column)) + gap for column in zip(heads, *cells, strict=True)]
        if side + sum(widths) <= room:
            return [
                first
                + " " * (side - width_of(first))
                + "".join(" " * (w - width_of(c)) + c for c, w in zip(row, widths, strict=True))
                for first, row in zip(["", *sides], [heads, *cells], strict=True)
            ]
    return None


def _figure(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.4f}"
