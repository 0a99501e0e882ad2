"""OpenCV's resizing of 8-bit images, from the taps that `interpolation` works out."""

import numpy as np

from minicaffe.host import host_kernel


@host_kernel
def resize_bilinear(
    image: np.ndarray, channels: int, down: np.ndarray, across: np.ndarray, out: np.ndarray
) -> None:
    """Resize bytes (H, W·C) to `out` (H', W'·C) in OpenCV's fixed point, rounding as it does.

    Each source row is stretched once, into the slot of its parity, and two such rows are mixed.
    """
    length = out.shape[1]
    lefts, rights = np.empty(length, np.uint32), np.empty(length, np.uint32)
    weights = np.empty(length, np.int32)
    for x in range(length // channels):
        for c in range(channels):
            lefts[x * channels + c] = across[0, x] * channels + c
            rights[x * channels + c] = across[1, x] * channels + c
            weights[x * channels + c] = across[2, x]
    stretched = np.empty((2, length), np.int32)
    held = np.empty(2, np.int64)
    held[0] = held[1] = -1
    for y in range(len(out)):
        upper, lower, weight = down[0, y], down[1, y], down[2, y]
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


@host_kernel
def resize_filtered(
    image: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
    gain: np.floating,
    bias: np.floating,
    out: np.ndarray,
) -> None:
    """out[y, x] = round(gain · Σ row_weights[y, j] · column_weights[x, i] · pixel + bias), where
    the pixel is image[rows[y, j], columns[x, i]]. Both images are (H, W, C).

    The image is turned on its side a band of rows at a time, so that both passes add up whole
    lines, which vectorises. Output columns that read the same pixels are still each computed.
    """
    (height, width, channels), (new_height, new_width, _) = image.shape, out.shape
    band, kind = 32, column_weights.dtype
    length, span = new_width * channels, band * channels
    source, target = image.reshape(height, -1), out.reshape(new_height, -1)
    turned, sums = np.zeros((width * channels, band), np.uint8), np.empty(span, kind)
    lines = turned.reshape(width, span)
    slots = band + rows.shape[1]
    stretched, total = np.empty((slots, length), kind), np.empty(length, kind)
    done = rows[0, 0]  # the rows before this one have been stretched
    for y in range(new_height):
        done = max(done, rows[y, 0])
        while done <= rows[y, -1]:
            count = min(band, height - done)
            for r in range(count):
                pixels = source[done + r]
                for i in range(len(pixels)):
                    turned[i, r] = pixels[i]
            for x in range(new_width):
                for i in range(span):
                    sums[i] = 0
                for j in range(columns.shape[1]):
                    line, weight = lines[columns[x, j]], column_weights[x, j]
                    for i in range(span):
                        sums[i] += weight * line[i]
                for c in range(channels):
                    slot = done % slots
                    for r in range(count):
                        stretched[slot, x * channels + c] = sums[c * band + r]
                        slot = slot + 1 if slot + 1 < slots else 0
            done += count
        for i in range(length):
            total[i] = 0
        for j in range(rows.shape[1]):
            stored, weight = stretched[rows[y, j] % slots], row_weights[y, j]
            for i in range(length):
                total[i] += weight * stored[i]
        result = target[y]
        for i in range(length):
            result[i] = min(max(np.int32(np.rint(total[i] * gain + bias)), 0), 255)
