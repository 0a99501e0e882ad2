"""Caffe's random stream: one seed gives the same weights, masks and shuffles as real Caffe."""

import math
import os
import threading
from collections.abc import Callable, MutableSequence
from functools import cache
from types import ModuleType
from typing import TypeVar

import numpy as np

from minicaffe.errors import FormatError, NetError

T = TypeVar("T")

_WORDS = 624


class Random:
    """A Mersenne Twister with the distributions of Boost 1.72. Unseeded, it starts anywhere."""

    def __init__(self, seed: int | None = None) -> None:
        self._state = np.empty(_WORDS + 1, np.uint32)  # the words, then the next one's index
        self.seed(int.from_bytes(os.urandom(4), "little") if seed is None else seed)
        self.is_seeded = seed is not None

    def seed(self, seed: int) -> None:
        """Restart the stream. As in Caffe, only the low 32 bits count."""
        self._adopt(np.random.RandomState(int(seed) % 2**32))
        self.is_seeded = True

    def state(self) -> np.ndarray:
        """A copy of the stream's position, for `load_state`."""
        return self._state.copy()

    def load_state(self, state: np.ndarray) -> None:
        state = np.asarray(state)
        fits = state.shape == self._state.shape and state.dtype == np.uint32
        # Words that are all zero would stay zero, and no rejection loop would ever end.
        if not fits or state[_WORDS] > _WORDS or not state[1:_WORDS].any():
            raise FormatError("The stored state of a random stream is damaged.")
        self._state[:] = state
        self.is_seeded = True

    def integer(self) -> int:
        """The next 32-bit value."""
        index = int(self._state[_WORDS])
        if index == _WORDS:
            return int(self.integers(1)[0])
        self._state[_WORDS] = index + 1
        y = int(self._state[index])
        y ^= y >> 11
        y ^= (y << 7) & 0x9D2C5680
        y ^= (y << 15) & 0xEFC60000
        return y ^ (y >> 18)

    def integers(self, count: int) -> np.ndarray:
        """The next `count` values, as uint32."""
        generator = self._numpy
        generator.set_state(("MT19937", self._state[:_WORDS], int(self._state[_WORDS]), 0, 0.0))
        values = generator.randint(0, 2**32, count, np.uint32)
        self._adopt(generator)
        return values

    def uniform(self, out: np.ndarray, low: float, high: float) -> None:
        """Fill `out` with values from `low` to `high`, both included."""
        with np.errstate(over="ignore", invalid="ignore"):
            start, end = np.float32(low), np.nextafter(np.float32(high), np.float32(np.inf))
            if not (low <= high and np.isfinite(end - start)):
                raise NetError(
                    f"Uniform values need finite min <= max, found {low:g} and {high:g}."
                )
        self._fill(_kernels().uniform, out, start, end)

    def normal(self, out: np.ndarray, mean: float, std: float) -> None:
        self._fill(_kernels().normal, out, np.float32(mean), np.float32(std), *_ziggurats())

    def bernoulli(self, out: np.ndarray, p: float) -> None:
        """Fill `out` with 1 at probability `p`, and otherwise 0. A `p` of 0 draws nothing."""
        if p <= 0:
            out[...] = 0
        else:
            self._fill(_kernels().bernoulli, out, np.uint32(min(p, 1) * (2**32 - 1)))

    def shuffle(self, items: np.ndarray | MutableSequence[T]) -> None:
        """Shuffle a list, or an array along its first axis, in place."""
        order = np.arange(len(items))
        _kernels().shuffle(self._state, order)
        if isinstance(items, np.ndarray):
            items[:] = items[order]
        else:
            items[:] = [items[index] for index in order.tolist()]

    def _adopt(self, generator: np.random.RandomState) -> None:
        self._numpy = generator
        state = generator.get_state(legacy=False)["state"]
        self._state[:_WORDS], self._state[_WORDS] = state["key"], state["pos"]

    def _fill(self, kernel: Callable[..., None], out: np.ndarray, *arguments: object) -> None:
        direct = out.dtype == np.float32 and out.flags.c_contiguous
        values = out if direct else np.empty(out.shape, np.float32)
        kernel(self._state, values.reshape(-1), *arguments)
        if not direct:
            out[...] = values


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.stream = Random()


_threads = _PerThread()


def thread_stream() -> Random:
    """The calling thread's stream. As in Caffe each has its own, which starts unseeded."""
    return _threads.stream


@cache
def _kernels() -> ModuleType:
    """Importing Numba takes a while, and seeds and integers do without it."""
    from minicaffe.random import kernels

    return kernels


@cache
def _ziggurats() -> tuple[np.ndarray, np.ndarray]:
    """The tables of the normal distribution, and of the exponential one that its tail uses."""
    normal = _ziggurat(
        [3.7130862467403633, 3.4426198558966521],
        128,
        lambda x: math.exp(-x * x / 2),
        lambda y: math.sqrt(-2 * math.log(y)),
    )
    edges = [8.69711747013105, 7.69711747013105]
    return normal, _ziggurat(edges, 256, lambda x: math.exp(-x), lambda y: -math.log(y))


def _ziggurat(
    edges: list[float],
    layers: int,
    density: Callable[[float], float],
    inverse: Callable[[float], float],
) -> np.ndarray:
    """Stack layers of equal area under a density. Returns their edges and heights."""
    area = edges[0] * density(edges[1])
    while len(edges) < layers:
        edges.append(inverse(area / edges[-1] + density(edges[-1])))
    edges.append(0.0)
    return np.array([edges, [0.0, *map(density, edges[1:])]])
