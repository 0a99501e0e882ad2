"""Checking that a net has a score for each class of its data."""

import logging
import shlex
from collections.abc import Iterable

import numpy as np

from minicaffe.data.dataset import Dataset
from minicaffe.data.needs import Target
from minicaffe.errors import NetError
from minicaffe.net.needs import Head, heads, needs_of
from minicaffe.schema import pb

logger = logging.getLogger(__name__)


def check_class_count(definition: pb.NetParameter, dataset: Dataset) -> None:
    """Spare outputs get only a warning if the labels are class indices, which may skip some."""
    needs, every = needs_of(definition), heads(definition)
    title = f'"{dataset.source}"' if dataset.source else "the data"
    for top in dict.fromkeys(head.label for head in every if head.label in dataset.tops):
        if (labels := dataset.labels(top)) is None:
            continue
        own, target = [head for head in every if head.label == top], needs.targets[top]
        if target is not Target.CLASS:
            count = labels.shape[1]
            indices = count == 1 and target is Target.CLASSES and labels.max() > 1
            flat = [head for head in own if not head.is_map and not indices]
            _require(flat, count, f'{title} has {count} value(s) of "{top}" for each sample')
        elif labels.shape[1] > 1 or not np.isfinite(labels).all():
            continue
        elif needs.class_names and (dataset.class_names or len(needs.targets) == 1):
            hint = "" if needs.training else " If the data lacks some classes, give --labels FILE."
            _require(
                own, len(needs.class_names), f"there are {len(needs.class_names)} classes", hint
            )
        elif needs.training:
            count = int(labels[labels != needs.ignored].max(initial=0)) + 1
            found = f"{title} has labels up to {count - 1}"
            _require([head for head in own if head.outputs < count], count, found)
            if count > 1 and (spare := [head for head in own if head.outputs > count]):
                logger.warning("%s", _mismatch(spare, count, found))


def _require(own: Iterable[Head], count: int, found: str, hint: str = "") -> None:
    if wrong := [head for head in own if head.outputs != count]:
        raise NetError(_mismatch(wrong, count, found) + hint)


def _mismatch(wrong: list[Head], count: int, found: str) -> str:
    flags = " ".join(f"--set {shlex.quote(f'{head.field}={count}')}" for head in wrong)
    return f"{found}, and the net has {wrong[0].outputs} outputs. To match them, add: {flags}"
