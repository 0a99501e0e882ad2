"""What `train` and `test` share: where a net's data comes from, and the multi-label scores."""

import math
from pathlib import Path

from minicaffe.cli.common import print_table, progress, say
from minicaffe.net import Net
from minicaffe.net.definition import is_included
from minicaffe.schema import Message
from minicaffe.solver import metrics

_SAMPLE = {f"synthetic_{kind}{part}.txt" for kind in ("", "single_") for part in ("train", "test")}


def _active(definition: Message) -> list[Message]:
    return [layer for layer in definition.layer if is_included(layer, definition.state)]


def reads_sample(definition: Message) -> bool:
    """Whether the net reads the examples' synthetic sample."""
    return any(Path(layer.hdf5_data_param.source).name in _SAMPLE for layer in _active(definition))


def lacks_data(definition: Message) -> bool:
    """Whether the net has layers that wait for a program to fill them."""
    return any(layer.type in ("Input", "MemoryData") for layer in _active(definition))


def print_precision(net: Net, batches: int, what: str) -> None:
    """Print a multi-label net's AP for each class and their mean. `what` describes its samples."""
    if metrics.multi_label_loss(net) is None:
        return
    total, _ = metrics.batches_per_pass(net) or (batches, 0)
    with progress("Scoring", total) as advance:
        found = metrics.score_multi_label(net, batches, advance)
    if found is None:
        return
    rows = zip(found.positives.tolist(), found.by_class.tolist(), strict=True)
    print_table(
        ("class", "positives", "AP"),
        [(f"class {index}", count, _figure(ap)) for index, (count, ap) in enumerate(rows)],
    )
    empty = int((found.positives == 0).sum())
    note = f"; classes with no positive sample, left out: {empty}" if empty else ""
    say(f"mAP = {_figure(found.mean)} ({found.samples} {what}{note})")


def _figure(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.4f}"
