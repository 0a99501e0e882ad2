"""The Mersenne Twister and the distributions that Caffe draws from it, bit for bit.

`state` is uint32 (625,): the generator's 624 words, then the index of the next one to use.
`out` is one-dimensional and contiguous. The arithmetic must be neither reordered nor fused.
"""

from functools import partial

import numpy as np

from minicaffe.host import host_kernel

# Nothing here allocates, and counting references to the arrays would take a third of the time.
kernel = partial(host_kernel, allocates=False)

WORDS = 624
u32, f32 = np.uint32, np.float32


@kernel
def _mix(word: int, following: int, far: int) -> np.uint32:
    y = u32((word & 0x80000000) | (following & 0x7FFFFFFF))
    return u32(far ^ (y >> 1) ^ (0x9908B0DF if y & 1 else 0))


@kernel
def _twist(state: np.ndarray) -> None:
    """Make the next 624 words. Constant offsets let both loops be vectorised."""
    for i in range(227):
        state[i] = _mix(state[i], state[i + 1], state[i + 397])
    for i in range(396):
        state[i + 227] = _mix(state[i + 227], state[i + 228], state[i])
    state[623] = _mix(state[623], state[0], state[396])
    state[WORDS] = 0


@kernel
def _temper(y: np.uint32) -> np.uint32:
    y = u32(y ^ (y >> 11))
    y = u32(y ^ ((y << 7) & 0x9D2C5680))
    y = u32(y ^ ((y << 15) & 0xEFC60000))
    return u32(y ^ (y >> 18))


@kernel
def _take(state: np.ndarray, most: int) -> slice:
    """Consume 1 to `most` words, not yet tempered. Looping over a block vectorises."""
    if state[WORDS] == WORDS:
        _twist(state)
    start = np.int64(state[WORDS])
    stop = min(start + most, WORDS)
    state[WORDS] = stop
    return slice(start, stop)


@kernel
def _next(state: np.ndarray) -> np.uint32:
    if state[WORDS] == WORDS:
        _twist(state)
    state[WORDS] += 1
    return _temper(state[state[WORDS] - 1])


@kernel
def bernoulli(state: np.ndarray, out: np.ndarray, threshold: np.uint32) -> None:
    """1 where the next integer is at most `threshold`, else 0."""
    done = 0
    while done < out.size:
        words = state[_take(state, out.size - done)]
        part = out[done:]
        for i in range(words.size):
            part[i] = f32(1) if _temper(words[i]) <= threshold else f32(0)
        done += words.size


@kernel
def uniform(state: np.ndarray, out: np.ndarray, low: np.float32, end: np.float32) -> None:
    """Values from `low` up to but excluding `end`. The rare value that rounds up is dropped."""
    done = 0
    while done < out.size:
        words = state[_take(state, out.size - done)]
        part = out[done:]
        dropped = False
        for i in range(words.size):
            value = f32(_temper(words[i])) * f32(2.0**-32) * (end - low) + low
            dropped |= bool(value >= end)
            part[i] = value
        kept = words.size
        if dropped:
            kept = 0
            for i in range(words.size):
                part[kept] = part[i]
                kept += part[i] < end or part[i] <= low
        done += kept


@kernel
def _unit(state: np.ndarray) -> np.float32:
    while True:
        value = f32(_next(state)) * f32(2.0**-32)
        if value < 1:
            return value


@kernel
def _exponential(state: np.ndarray, table: np.ndarray) -> np.float32:
    """A 256-layer ziggurat. `table` holds the layers' edges x and the density y there."""
    xs, ys = table[0], table[1]
    shift = f32(0)
    while True:
        word = _next(state)
        i = word & 255
        x = f32(word >> 8) * f32(2.0**-24) * f32(xs[i])
        if x < xs[i + 1]:
            return shift + x
        if i == 0:
            shift += f32(xs[1])
        elif f32(ys[i]) + _unit(state) * f32(ys[i + 1] - ys[i]) < np.exp(-x):
            return shift + x


@kernel
def _normal_edge(
    state: np.ndarray, i: np.uint32, x: np.float32, table: np.ndarray, tail_table: np.ndarray
) -> np.float32:
    """Settle a draw outside its layer's rectangle. A negative result rejects it."""
    xs, ys = table[0], table[1]
    if i > 0:
        # The density runs between the wedge's chord and its tangent, which settle most points.
        # Leaving them out would change the rounding of one draw in many millions.
        height, inset = _unit(state), f32(xs[i]) - x
        y = f32(ys[i]) + height * f32(ys[i + 1] - ys[i])
        under_chord = f32(xs[i] - xs[i + 1]) * height < inset
        under_tangent = y < f32(ys[i]) + inset * f32(ys[i]) * f32(xs[i])
        under_upper = under_chord if xs[i] >= 1 else under_tangent
        if under_upper and ((under_chord and under_tangent) or y < np.exp(-x * x / f32(2))):
            return x
        return f32(-1)
    while True:
        beyond = _exponential(state, tail_table) / f32(xs[1])
        if f32(2) * _exponential(state, tail_table) > beyond * beyond:
            return beyond + f32(xs[1])


@kernel
def normal(
    state: np.ndarray,
    out: np.ndarray,
    mean: np.float32,
    std: np.float32,
    table: np.ndarray,
    tail_table: np.ndarray,
) -> None:
    """A 128-layer ziggurat. 97% of draws take one word and stay in the inner loop."""
    done = 0
    while done < out.size:
        words = state[_take(state, out.size - done)]
        for used in range(words.size):
            word = _temper(words[used])
            i = (word & 255) >> 1
            sign = f32(np.int32(word & 1) * 2 - 1)
            x = f32(word >> 8) * f32(2.0**-24) * f32(table[0, i])
            inside = x < table[0, i + 1]
            if not inside:
                state[WORDS] -= words.size - used - 1  # Hand back the rest of the block.
                x = _normal_edge(state, i, x, table, tail_table)
            if x >= 0:
                out[np.uint64(done)] = sign * x * std + mean
                done += 1
            if not inside:
                break


@kernel
def shuffle(state: np.ndarray, order: np.ndarray) -> None:
    for i in range(order.size - 1, 0, -1):
        j = i + 1
        while j > i:
            j = int(np.int64(_next(state))) // (2**32 // (i + 1))
        order[i], order[j] = order[j], order[i]
