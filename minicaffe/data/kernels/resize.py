"""OpenCV's bilinear resize of 8-bit images."""

import numpy as np

from minicaffe.host import host_kernel


@host_kernel
def _tap(index: int, size: int, new_size: int) -> tuple[int, int]:
    """The first of the two pixels behind an output pixel, and the second one's weight of 2048."""
    place = np.float32((index + 0.5) * (1.0 / (new_size / size)) - 0.5)
    first = np.floor(place)
    return int(first), int(np.rint(np.float32(place - first) * np.float32(2048)))


@host_kernel
def resize_bilinear(image: np.ndarray, channels: int, out: np.ndarray) -> None:
    """Resize bytes (H, W·C) to `out` (H', W'·C) in OpenCV's fixed point, rounding as it does.

    Each source row is stretched once, into the slot of its parity, and two such rows are mixed.
    """
    height, width, length = len(image), image.shape[1] // channels, out.shape[1]
    lefts, rights = np.empty(length, np.uint32), np.empty(length, np.uint32)
    weights = np.empty(length, np.int32)
    for x in range(length // channels):
        first, weight = _tap(x, width, length // channels)
        for c in range(channels):
            lefts[x * channels + c] = min(max(first, 0), width - 1) * channels + c
            rights[x * channels + c] = min(max(first + 1, 0), width - 1) * channels + c
            weights[x * channels + c] = weight
    stretched = np.empty((2, length), np.int32)
    held = np.empty(2, np.int64)
    held[0] = held[1] = -1
    for y in range(len(out)):
        first, weight = _tap(y, height, len(out))
        upper, lower = min(max(first, 0), height - 1), min(max(first + 1, 0), height - 1)
        for row in (upper, lower):
            if held[row % 2] != row:
                held[row % 2] = row
                source, line = image[row], stretched[row % 2]
                for i in range(length):
                    a, b = np.int32(source[lefts[i]]), np.int32(source[rights[i]])
                    line[i] = (a * 2048 + (b - a) * weights[i]) >> 4
        above, below, target = stretched[upper % 2], stretched[lower % 2], out[y]
        for i in range(length):
            a, b = np.int32((2048 - weight) * above[i]), np.int32(weight * below[i])
            target[i] = ((a >> 16) + (b >> 16) + 2) >> 2
