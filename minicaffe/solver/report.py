"""Caffe's log lines, which other people's parsers read."""

import logging
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from minicaffe.net import Net
from minicaffe.solver.detection import row_blobs

logger = logging.getLogger(__name__)
progress_logger = logging.getLogger("minicaffe.solver.routine")
"""The lines that a progress bar stands in for."""

Outputs = dict[str, np.ndarray]
_FEW = 4


def outputs(net: Net) -> Outputs:
    """All but DetectionEvaluate's rows, which mean something only over a whole test."""
    rows = [blob.name for blob in row_blobs(net)]
    return {name: net.blobs[name].read().reshape(-1) for name in net.outputs if name not in rows}


def output_lines(
    net: Net, values: Outputs, log: logging.Logger
) -> Iterator[tuple[logging.Logger, str]]:
    """A line for each element, such as "loss = 2 (* 0.5 = 1 loss)", and the logger for it.

    That is `log`, unless the output is long enough to flood a terminal.
    """
    for name, elements in values.items():
        weight = net.blob_loss_weights[name] if name in net.outputs else 0
        for value in elements.tolist():
            share = f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
            yield log if elements.size <= _FEW else progress_logger, f"{name} = {value:g}{share}"


def log_outputs(log: logging.Logger, kind: str, net: Net, values: Outputs, first: int = 0) -> None:
    for index, (chosen, line) in enumerate(output_lines(net, values, log), first):
        chosen.info("    %s net output #%d: %s", kind, index, line)


def log_magnitudes(net: Net, due: Callable[[], bool]) -> None:
    """`debug_info`: log the mean magnitude of each blob as it is computed, while `due()`."""
    steps = net.steps  # A hook that held the net would keep it alive.

    def log(direction: str, index: int) -> None:
        step, forward = steps[index], direction == "Forward"
        if not (due() and (forward or step.runs_backward)):
            return
        sent = [b for b, wanted in zip(step.bottom, step.propagate_down, strict=True) if wanted]
        side, field = ("top", "data") if forward else ("bottom", "diff")
        named = [(f"{side} blob {blob.name}", blob) for blob in (step.top if forward else sent)]
        named += [(f"param blob {i}", blob) for i, blob in enumerate(step.layer.blobs)]
        for name, blob in named:
            size = np.abs(getattr(blob, field)).sum() / max(blob.count, 1)
            logger.info("    [%s] Layer %s, %s %s: %g", direction, step.name, name, field, size)

    net.after_forward(partial(log, "Forward"))
    net.after_backward(partial(log, "Backward"))
