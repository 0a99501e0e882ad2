"""Scalar kernels of the data readers: the transform, the resize and Datum records."""

import numpy as np

from minicaffe.ops.cpu.compiler import compiled


@compiled
def transform(
    values: np.ndarray,
    places: np.ndarray,
    draws: np.ndarray,
    mean: np.ndarray,
    scale: np.float32,
    interleaved: bool,
    mirror: bool,
    random_crop: bool,
    out: np.ndarray,
) -> None:
    """Crop, mirror, subtract and scale images in flat `values` into `out` (N, C, H, W).

    `places` (N, 3) has each image's start, height and width. Its pixels are planes (C, H, W), or
    `interleaved` (H, W, C). `draws` (N, D) decide the mirror, then the crop's row and column.
    `mean` is a whole image, or (C, 1, 1), or (1, 1, 1). Indices in the inner loops are unsigned,
    which spares a test for negative ones and lets the loops be vectorised.
    """
    count, channels, rows, columns = out.shape
    target, means = out.reshape(-1), mean.reshape(-1)
    mean_image = mean.shape[1] * mean.shape[2] > 1
    length, last = np.uint64(columns), np.uint64(columns - 1)
    step = np.uint64(channels if interleaved else 1)
    for n in range(count):
        start, height, width = places[n, 0], places[n, 1], places[n, 2]
        if height < rows or width < columns or start + channels * height * width > len(values):
            raise ValueError("an image is smaller than its crop, or lies outside its buffer")
        flip = mirror and draws[n, 0] % 2 == 1
        top, left = (height - rows) // 2, (width - columns) // 2
        if random_crop:
            top = draws[n, -2] % (height - rows + 1)
            left = draws[n, -1] % (width - columns + 1)
        for c in range(channels):
            level = means[c % len(mean)]
            for y in range(rows):
                pixel = (top + y) * width + left
                planar = np.uint64(c * height * width + pixel)
                at = np.uint64(start + pixel * channels + c)
                to = np.uint64(((n * channels + c) * rows + y) * columns)
                if interleaved:
                    for x in range(length):
                        target[to + x] = values[at + x * step]
                else:
                    at = np.uint64(start) + planar
                    for x in range(length):
                        target[to + x] = values[at + x]
                if mean_image:
                    for x in range(length):
                        target[to + x] = (target[to + x] - means[planar + x]) * scale
                else:
                    for x in range(length):
                        target[to + x] = (target[to + x] - level) * scale
                if flip:
                    for x in range(length // np.uint64(2)):
                        a, b = to + x, to + last - x
                        target[a], target[b] = target[b], target[a]


@compiled
def _tap(index: int, size: int, new_size: int) -> tuple[int, int]:
    """The first of the two pixels behind an output pixel, and the second one's weight of 2048."""
    place = np.float32((index + 0.5) * (1.0 / (new_size / size)) - 0.5)
    first = np.floor(place)
    return int(first), int(np.rint(np.float32(place - first) * np.float32(2048)))


@compiled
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


@compiled
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """A varint and the place after it, which is past `end` if the varint is cut short."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= end:
            break
        value |= np.int64(data[at] & 127) << shift  # type: ignore[assignment]
        at += 1
        if data[at - 1] < 128:
            return value, at
    return 0, end + 1


@compiled
def unpack_datums(
    data: np.ndarray, sizes: np.ndarray, found: np.ndarray, floats: np.ndarray
) -> int:
    """Parse Datum messages of the given sizes that lie end to end in `data`.

    Row n of `found` (N, 10), all zeros, takes the number fields of message n in the columns of
    their field numbers. Columns 4 and 8 take the length and start of its bytes in `data`;
    6 and 9 those of its float_data, which are gathered in `floats`, as long as `data`.
    Returns the number of messages before the first damaged one.
    """
    end = filled = 0
    for n in range(len(sizes)):
        at, end = end, end + sizes[n]
        found[n, 9] = filled // 4
        while at < end:
            if data[at] == 6 << 3 | 5 and at + 5 <= end:  # one float, by far the most frequent
                for i in range(4):
                    floats[filled + i] = data[at + 1 + i]
                at, filled = at + 5, filled + 4
                continue
            tag, at = _varint(data, at, end)
            number, kind = tag >> 3, tag & 7
            value = 8 if kind == 1 else 4
            if kind == 0 or kind == 2:
                value, at = _varint(data, at, end)
            length = 0 if kind == 0 else value
            if number < 1 or kind not in (0, 1, 2, 5) or not 0 <= length <= end - at:
                return n
            if kind == 0 and number in (1, 2, 3, 5, 7):
                found[n, number] = np.int32(value)
            elif kind == 2 and number == 4:
                found[n, 4], found[n, 8] = length, at
            elif number == 6 and kind in (2, 5):
                if length % 4:
                    return n
                for i in range(length):
                    floats[filled + i] = data[at + i]
                filled += length
            at += length
        found[n, 6] = filled // 4 - found[n, 9]
    return len(sizes)
