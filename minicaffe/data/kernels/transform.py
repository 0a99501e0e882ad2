"""`transform_param` on a batch of images."""

import numpy as np

from minicaffe.host import host_kernel


@host_kernel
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
