"""The operations that have a Triton kernel, and a slower form in PyTorch's own calls."""

import logging
import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from minicaffe.errors import DeviceError
from minicaffe.ops.array import Shape, Variadic, Window
from minicaffe.ops.formula import multiply, trace
from minicaffe.ops.torch import elementwise, windows

logger = logging.getLogger(__name__)

_OLDEST_CARD = 7  # For an older one, Triton's compiler may abort the process rather than raise.


class Primitives(NamedTuple):
    map: Variadic[None]
    max_pool: Callable[[Tensor, Tensor, Tensor | None, Window], None]
    gather: Callable[[Tensor, Tensor, Tensor], None]
    scatter: Callable[[Tensor, Tensor, Tensor, bool], None]


def _choices(index: Tensor, count: int, shape: Shape) -> tuple[Tensor, Tensor]:
    """Which indices are in range, and all of them made safe to use."""
    valid = (index >= 0) & (index < count)
    safe = torch.where(valid, index, 0).long()
    return valid[..., None].expand(shape), safe[..., None].expand(shape)


def _gather(x: Tensor, index: Tensor, out: Tensor) -> None:
    valid, choice = _choices(index, x.shape[1], out.shape)
    out.copy_(torch.where(valid, x.gather(1, choice), 0))


def _scatter(x: Tensor, index: Tensor, out: Tensor, accumulate: bool) -> None:
    valid, choice = _choices(index, out.shape[1], x.shape)
    if accumulate:
        out.scatter_add_(1, choice, torch.where(valid, x, 0))
        return
    order = torch.arange(x.shape[1], device=x.device)[:, None].expand(x.shape)
    last = torch.full(out.shape, -1, device=x.device)
    last.scatter_reduce_(1, choice, torch.where(valid, order, -1), "amax")
    out.copy_(torch.where(last >= 0, x.gather(1, last.clamp(min=0)), out))


PLAIN = Primitives(elementwise.run, windows.max_pool, _gather, _scatter)


@cache
def primitives_for(device: torch.device) -> Primitives:
    """Triton's, if a trial kernel gives the right answer on the device or in the interpreter."""
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        return PLAIN
    try:
        return _proved_triton(device)
    except Exception as error:  # It needs a C compiler, Python's headers and a cache folder.
        logger.warning(
            "Going on without Triton, with the same results but more slowly: %s", first_line(error)
        )
        return PLAIN


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _proved_triton(device: torch.device) -> Primitives:
    cuda = device.type == "cuda"
    if cuda and (found := torch.cuda.get_device_capability(device))[0] < _OLDEST_CARD:
        raise DeviceError(
            f"it needs compute capability {_OLDEST_CARD}.0, and {device} has {found[0]}.{found[1]}"
        )
    from minicaffe.ops.torch import fused, indexing

    x, total = torch.ones(3, device=device), torch.zeros(1, device=device)
    with torch.cuda.device(device if cuda else -1):
        fused.run(trace(multiply, 2), (x, 2.0), (), (total,), ())
    if total.item() != 6:
        raise DeviceError(f"its trial kernel gave {total.item():g} for 2 + 2 + 2")
    return Primitives(fused.run, indexing.max_pool, indexing.gather, indexing.scatter)
