"""The private random streams of data layers, addressed by position.

A stream that is asked for an earlier position replays itself from its seed. That is how a
seed and a position are all that a snapshot has to keep.
"""

import numpy as np

from minicaffe.random import Random

_BLOCK = 2**20


def generator_at(seed: int, position: int) -> np.random.Generator:
    """A stream for one record alone, for steps whose number of draws varies."""
    return np.random.default_rng(np.array([seed, position], "<u8").view("<u4"))


class Draws:
    """`width` 32-bit values for each record."""

    def __init__(self, seed: int, width: int) -> None:
        self._seed, self._width = seed, width
        self._random, self._position = Random(seed), 0

    def take(self, position: int, count: int) -> np.ndarray:
        """The values of `count` records, as (count, width)."""
        if not self._width:
            return np.empty((count, 0), np.uint32)
        if position < self._position:
            self._random, self._position = Random(self._seed), 0
        for start in range(self._position, position, _BLOCK):
            self._random.integers(min(_BLOCK, position - start) * self._width)
        self._position = position + count
        return self._random.integers(count * self._width).reshape(count, -1)


class Order:
    """Which record comes at each position. With a seed, each epoch shuffles the one before."""

    def __init__(self, count: int, seed: int | None, skip: int = 0) -> None:
        self._count, self._seed, self._skip = count, seed, skip
        self._restart()

    def _restart(self) -> None:
        self._random, self._epoch = Random(self._seed or 0), -1
        self._order = np.arange(self._count)

    def take(self, position: int, count: int) -> np.ndarray:
        epochs, indices = np.divmod(np.arange(count) + position + self._skip, self._count)
        if self._seed is None:
            return indices
        if epochs[0] < self._epoch:
            self._restart()
        for epoch in range(epochs[0], epochs[-1] + 1):
            while self._epoch < epoch:
                self._random.shuffle(self._order)
                self._epoch += 1
            indices[epochs == epoch] = self._order[indices[epochs == epoch]]
        return indices
