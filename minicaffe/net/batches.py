"""Running more samples than fit in one batch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.blob import Blob
from minicaffe.errors import NetError

Arrays = dict[str, np.ndarray]


class Runnable(Protocol):
    """As much of a Net as this needs. `backward` is called only if it is asked for."""

    inputs: list[str]

    @property
    def blobs(self) -> Mapping[str, Blob]: ...

    @property
    def forward(self) -> Callable[..., Arrays]: ...

    @property
    def backward(self) -> Callable[..., Arrays]: ...


def run_all(
    net: Runnable,
    blobs: Iterable[str] | None,
    diffs: Iterable[str] | None,
    given: Mapping[str, ArrayLike],
    backward: bool,
) -> tuple[Arrays, Arrays]:
    """Cut the arrays into the net's batches, pad the last with zeros, and join the results."""
    arrays = {name: np.asarray(array) for name, array in given.items()}
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise NetError(f"expected arrays with the same number of samples, found {lengths}")
    total = max(lengths.values())
    size = next(iter(net.blobs.values())).shape[0]
    blobs, diffs = list(blobs or ()), list(diffs or ())
    results: tuple[dict[str, list[np.ndarray]], ...] = (defaultdict(list), defaultdict(list))
    for start in range(0, total, size):
        used = min(size, total - start)
        batch = {}
        for name, array in arrays.items():
            padding = [(0, size - used)] + [(0, 0)] * (array.ndim - 1)
            batch[name] = np.pad(array[start : start + used], padding)
        seeds = {name: batch.pop(name) for name in arrays if backward and name not in net.inputs}
        passes = [net.forward(blobs, None, None, **batch)]
        if backward:
            passes.append(net.backward(diffs, None, None, **seeds))
        for found, collected in zip(passes, results, strict=False):
            for name, view in found.items():
                rows = np.atleast_1d(view)
                collected[name].append(rows[: used if len(rows) == size else None].copy())
    values, gradients = ({k: np.concatenate(v) for k, v in r.items()} for r in results)
    return values, gradients
