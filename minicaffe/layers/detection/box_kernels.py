"""Decoding boxes, and non-maximum suppression. All arithmetic is float32."""

import numpy as np

from minicaffe.host import host_kernel

Array = np.ndarray
CORNER, CENTER_SIZE, CORNER_SIZE = 1, 2, 3  # as PriorBoxParameter.CodeType numbers them
_LOW_BITS = 2**31 - 1


def detect(
    scores: Array,
    offsets: Array,
    priors: Array,
    variances: Array,
    code: int,
    pixel: np.float32,
    bounds: Array,
    background: int,
    top_k: int,
    limits: Array,
) -> Array:
    """The rows of `detect_priors`, with no limit on those kept."""
    decoding = (offsets, priors, variances, code, pixel, bounds)
    return detect_priors(scores, *decoding, background, top_k, limits, len(scores))[0]


@host_kernel
def detect_priors(
    scores: Array,
    offsets: Array,
    priors: Array,
    variances: Array,
    code: int,
    pixel: np.float32,
    bounds: Array,
    background: int,
    top_k: int,
    limits: Array,
    most_kept: int,
) -> tuple[Array, Array]:
    """One image's rows (0, class, score, x1, y1, x2, y2), by class and falling score, and the
    prior of each. A class ends when it has `most_kept` rows.

    `scores` is (K, classes), `offsets` (K, 1 or classes, ≥ 4), `priors` and `variances` (K, 4).
    `pixel` is added to every width and height. `bounds` is the least coordinate, then the greatest
    x and y; `limits` is the confidence threshold, the NMS threshold and eta.

    Candidates come off a heap, so only the `top_k` that are used get sorted and decoded.
    """
    count, classes = scores.shape
    most = count if top_k < 0 else min(top_k, count)
    heaps, sizes = _candidates(scores, limits[0], background)
    room = 0
    for size in sizes:
        room += min(size, most)
    rows, chosen, found = np.zeros((room, 7), np.float32), np.empty(room, np.int64), 0
    accepted = np.empty((5, most), np.float32)  # x1, y1, x2, y2 and area
    for label in range(classes):
        heap, size, kept, threshold = heaps[label], sizes[label], 0, limits[1]
        for start in range(size // 2 - 1, -1, -1):
            _sink(heap, start, size)
        for taken in range(1, min(size, most) + 1):
            if kept >= most_kept:
                break
            k = _LOW_BITS - (heap[0] & _LOW_BITS)
            heap[0] = heap[size - taken]
            _sink(heap, 0, size - taken)
            offset = offsets[k, label % offsets.shape[1]]
            x1, x2 = _decode(offset, priors[k], variances[k], 0, code, pixel, bounds)
            y1, y2 = _decode(offset, priors[k], variances[k], 1, code, pixel, bounds)
            box = (x1, y1, x2, y2, (x2 - x1 + pixel) * (y2 - y1 + pixel))
            if _clashes(box, accepted, kept, pixel, threshold):
                continue
            for i in range(5):
                accepted[i, kept] = box[i]
            rows[found, 1], rows[found, 2], chosen[found] = label, scores[k, label], k
            for i in range(4):
                rows[found, 3 + i] = box[i]
            kept, found = kept + 1, found + 1
            if threshold > 0.5:
                threshold *= limits[2]
    return rows[:found], chosen[:found]


@host_kernel
def _candidates(scores: Array, threshold: np.float32, background: int) -> tuple[Array, Array]:
    """Each class's candidates as integers, greater for a higher score or an earlier prior."""
    count, classes = scores.shape
    keys, sizes = np.empty((classes, count), np.int64), np.zeros(classes, np.int64)
    bits = scores.view(np.int32)
    for k in range(count):
        for label in range(classes):
            if scores[k, label] > threshold and label != background:
                magnitude = bits[k, label] & _LOW_BITS
                rank = -magnitude if bits[k, label] < 0 else magnitude
                keys[label, sizes[label]] = rank * 2**32 + (_LOW_BITS - k)
                sizes[label] += 1
    return keys, sizes


@host_kernel
def _sink(heap: Array, at: int, size: int) -> None:
    key = heap[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += heap[min(child + 1, size - 1)] > heap[child]
        if heap[child] < key:
            break
        heap[at], at = heap[child], child
    heap[at] = key


@host_kernel
def _decode(
    offset: Array,
    prior: Array,
    variance: Array,
    axis: int,
    code: int,
    pixel: np.float32,
    bounds: Array,
) -> tuple[np.float32, np.float32]:
    """A box's two ends along x (axis 0) or y (axis 1)."""
    first, last = offset[axis] * variance[axis], offset[axis + 2] * variance[axis + 2]
    low, high, half = prior[axis], prior[axis + 2], np.float32(0.5)
    size = high - low + pixel
    if code == CENTER_SIZE:
        centre, reach = low + size * half + first * size, np.exp(last) * size * half
        low, high = centre - reach, centre + reach
    elif code == CORNER_SIZE:
        low, high = low + first * size, high + last * size
    else:
        low, high = low + first, high + last
    least, greatest = bounds[0], bounds[1 + axis]
    return min(max(low, least), greatest), min(max(high, least), greatest)


@host_kernel
def _clashes(
    box: tuple[np.float32, ...],
    accepted: Array,
    kept: int,
    pixel: np.float32,
    threshold: np.float32,
) -> bool:
    """Whether the box overlaps an accepted one too much. With no early exit, it vectorises."""
    x1, y1, x2, y2, area = box
    clash = False
    for i in range(kept):
        width = min(x2, accepted[2, i]) - max(x1, accepted[0, i])
        height = min(y2, accepted[3, i]) - max(y1, accepted[1, i])
        shared = (width + pixel) * (height + pixel)
        overlap = shared / (area + accepted[4, i] - shared)
        clash |= (width >= 0) & (height >= 0) & (overlap > threshold)
    return clash
