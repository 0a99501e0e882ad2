"""The loops of the permutohedral lattice; see lattice.py. P pixels have D features each."""

from functools import partial

import numpy as np

from minicaffe.host import host_kernel


@host_kernel
def locate(points: np.ndarray, corners: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> None:
    """Find the simplex round each of the float32 `points`. All arrays are (P, D + 1).

    Its first corner is the nearest point of the plane whose coordinates are multiples of D + 1.
    `ranks` orders the offsets from there, largest first, and the gaps between the ordered offsets
    are the barycentric `weights` of the corners.
    """
    size = points.shape[1]
    inverse = np.float32(1 / size)
    offsets, ordered = np.empty(size, np.float32), np.empty(size, np.float32)
    for p in range(len(points)):
        excess = 0
        for i in range(size):
            steps = int(np.rint(points[p, i] * inverse))
            corners[p, i] = steps * size
            offsets[i] = points[p, i] - np.float32(steps * size)
            excess += steps
        for i in range(size):
            rank = excess
            for j in range(size):
                rank += offsets[j] >= offsets[i] if j < i else offsets[j] > offsets[i]
            # Rounding may leave the plane. The coordinates that it moved furthest go back.
            shift = size if rank < 0 else -size if rank >= size else 0
            corners[p, i] += shift
            ranks[p, i] = rank + shift
            ordered[rank + shift] = (points[p, i] - np.float32(corners[p, i])) * inverse
        weights[p, 0] = 1 - ordered[0] + ordered[size - 1]
        for k in range(1, size):
            weights[p, k] = ordered[size - 1 - k] - ordered[size - k]


@partial(host_kernel, allocates=False)
def _slot(table: np.ndarray, keys: np.ndarray, key: np.ndarray) -> int:
    """Where `key` is in a hash table of rows of `keys`, or else where it belongs."""
    mixed = np.uint64(0)
    for i in range(len(key)):
        mixed = (mixed + np.uint64(key[i])) * np.uint64(0x9E3779B97F4A7C15)
    at = int(np.int64(mixed >> np.uint64(32))) & (len(table) - 1)
    while table[at]:
        same = True
        for i in range(len(key)):
            same &= keys[table[at], i] == key[i]
        if same:
            break
        at = (at + 1) & (len(table) - 1)
    return at


@host_kernel
def connect(corners: np.ndarray, ranks: np.ndarray, vertices: np.ndarray) -> np.ndarray:
    """Number the simplices' corners from 1 into `vertices` (P, D + 1), and return each one's two
    neighbours along each direction, as (D + 1, vertices + 1, 2). Vertex 0 stands for none."""
    size = corners.shape[1]
    keys, key = np.empty((vertices.size + 1, size), np.int32), np.empty(size, np.int32)
    table = np.zeros(4 << int(np.log2(vertices.size)), np.int32)  # under half full
    count = 0
    for p in range(len(corners)):
        for k in range(size):
            for i in range(size):
                key[i] = corners[p, i] + k - size * (ranks[p, i] >= size - k)
            at = _slot(table, keys, key)
            if not table[at]:
                count += 1
                table[at] = count
                for i in range(size):
                    keys[count, i] = key[i]
            vertices[p, k] = table[at]
    neighbours = np.zeros((size, count + 1, 2), np.uint32)
    for direction in range(size):
        for v in range(1, count + 1):
            for i in range(size):
                key[i] = keys[v, i] - 1 + size * (i == direction)
            other = table[_slot(table, keys, key)]
            if other:
                neighbours[direction, v, 0] = other
                neighbours[direction, other, 1] = v
    return neighbours


@host_kernel
def splat(x: np.ndarray, vertices: np.ndarray, weights: np.ndarray, values: np.ndarray) -> None:
    """Add each pixel of `x` (C, P) to `values` (vertices + 1, C or more) at its corners."""
    pixel = np.zeros(values.shape[1], values.dtype)
    for p in range(x.shape[1]):
        for c in range(len(x)):
            pixel[c] = x[c, p]
        for k in range(vertices.shape[1]):
            v, weight = vertices[p, k], weights[p, k]
            for c in range(len(pixel)):
                values[v, c] += weight * pixel[c]


@host_kernel
def blur(values: np.ndarray, neighbours: np.ndarray, out: np.ndarray) -> None:
    """Filter with (1/2, 1, 1/2) along the direction of `neighbours` (vertices + 1, 2)."""
    half = values.dtype.type(0.5)
    for v in range(len(values)):
        before, after = neighbours[v, 0], neighbours[v, 1]
        for c in range(values.shape[1]):
            out[v, c] = values[v, c] + half * (values[before, c] + values[after, c])


@host_kernel
def sample(values: np.ndarray, vertices: np.ndarray, weights: np.ndarray, y: np.ndarray) -> None:
    """The transpose of `splat`: overwrite `y` (C, P) with a mix of each pixel's corners."""
    pixel = np.zeros(values.shape[1], values.dtype)
    for p in range(y.shape[1]):
        for k in range(vertices.shape[1]):
            v, weight = vertices[p, k], weights[p, k]
            for c in range(len(pixel)):
                pixel[c] += weight * values[v, c]
        for c in range(len(y)):
            y[c, p], pixel[c] = pixel[c], 0
