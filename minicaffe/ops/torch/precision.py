"""PyTorch's TF32 switches, which are global, and by default let cuDNN round."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

import torch

_switching = threading.Lock()  # or one thread would restore TF32 under another's product


class _Switch(Protocol):
    fp32_precision: str


@contextmanager
def precision(tf32: bool) -> Iterator[None]:
    """Allow or forbid TF32 meanwhile, and leave the host program's settings as they were.

    Where `fp32_precision` exists, reading `allow_tf32` raises if the two disagree.
    """
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    with _switching, ExitStack() as undo:
        if hasattr(cudnn, "conv"):
            for switch in (cudnn.conv, matmul):
                if (switch.fp32_precision == "tf32") != tf32:
                    undo.callback(_restore, switch, switch.fp32_precision)
                    switch.fp32_precision = "tf32" if tf32 else "ieee"
        else:
            for legacy in (cudnn, matmul):
                undo.callback(setattr, legacy, "allow_tf32", legacy.allow_tf32)
                legacy.allow_tf32 = tf32
        yield


def _restore(switch: _Switch, value: str) -> None:
    """A switch at "none" reads as its parent, and must go on following that."""
    switch.fp32_precision = "none"
    if switch.fp32_precision != value:
        switch.fp32_precision = value
