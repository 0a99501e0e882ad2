"""Trying a captured graph against the calls that it was captured from."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_BINS = 4096
_TOLERANCE = 1e-3
_REPEATS = 3  # further plain runs, to learn how much they differ among themselves
_NOISE_FACTOR = 10


class Trial:
    """Runs a step several times from the state that it has now, and compares what it writes.

    No host work happens in a step, so no random stream or data layer moves.
    """

    def __init__(self, carried: Sequence[Tensor], fresh: Sequence[Tensor]) -> None:
        """The step writes these flat tensors. It overwrites the `fresh` before it reads them."""
        self._carried, self._fresh = carried, fresh
        self._start = [tensor.to("cpu", copy=True) for tensor in carried]

    def _rewind(self) -> None:
        for tensor, start in zip(self._carried, self._start, strict=True):
            tensor.copy_(start)

    def _outcome(self, step: Callable[[], None]) -> list[Tensor]:
        for tensor in self._fresh:  # Else a step that did nothing could pass on the last results.
            tensor.fill_(torch.nan)
        try:
            step()
            return [_folded(tensor) for tensor in (*self._carried, *self._fresh)]
        finally:
            self._rewind()

    def agree(self, replay: Callable[[], None], plain: Callable[[], None]) -> bool:
        """Whether both give the same. The state is left as it was.

        Sums come in no fixed order, and a gradient that should be 0 is then all rounding error.
        So the replay may be as far from a plain run as, within a factor, other plain runs are.
        """
        expected = self._outcome(plain)
        errors = _distances(self._outcome(replay), expected)
        allowed = _TOLERANCE * torch.stack([each.nan_to_num(0, 0, 0).norm() for each in expected])
        for _ in range(_REPEATS):
            if (errors <= allowed).all():
                break
            noise = _distances(self._outcome(plain), expected)
            allowed = allowed.maximum(_NOISE_FACTOR * noise.nan_to_num(0, 0))
        return bool((errors <= allowed).all())


def _folded(flat: Tensor) -> Tensor:
    """A few sums in which every element counts, since there may be no room for a copy."""
    whole = len(flat) - len(flat) % _BINS
    parts = [flat[:whole].view(-1, _BINS).sum(0)] if whole else []
    return torch.cat([*parts, flat[whole:]]).cpu().double()


def _distances(found: list[Tensor], expected: list[Tensor]) -> Tensor:
    """NaN or infinite where one is finite and the other is not."""
    pairs = zip(found, expected, strict=True)
    return torch.stack(
        [torch.where(a.isfinite() | b.isfinite(), a - b, 0).norm() for a, b in pairs]
    )
