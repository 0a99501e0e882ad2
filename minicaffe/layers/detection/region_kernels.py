"""Pooling over the bins of regions.

Every kernel takes each region's image (R,), and its bins' `rows` (R, PH, 2) and `columns`
(R, PW, 2) as starts and stops. The caller has cut them all to the maps.
"""

import numpy as np

from minicaffe.host import host_kernel

Array = np.ndarray


@host_kernel
def max_in_bins(
    x: Array, image: Array, rows: Array, columns: Array, y: Array, chosen: Array
) -> None:
    """x (N, H, W, C) to y (R, C, PH, PW). With channels last, each comparison is a whole vector.

    `chosen` (R, PH, PW, C) receives h·W + w, or −1 if the bin has no number. It may have one row
    in place of R.
    """
    width, channels = x.shape[2:]
    best = np.empty(y.shape[2:] + (channels,), x.dtype)  # noqa: RUF005
    for r in range(len(image)):
        places = chosen[r % len(chosen)]
        for i in range(rows.shape[1]):
            for j in range(columns.shape[1]):
                peak, place = best[i, j], places[i, j]
                for c in range(channels):
                    peak[c], place[c] = -np.inf, -1
                for h in range(rows[r, i, 0], rows[r, i, 1]):
                    for w in range(columns[r, j, 0], columns[r, j, 1]):
                        pixel, here = x[image[r], h, w], np.int32(h * width + w)
                        for c in range(channels):
                            if pixel[c] > peak[c]:
                                peak[c], place[c] = pixel[c], here
        for c in range(channels):
            for i in range(rows.shape[1]):
                for j in range(columns.shape[1]):
                    y[r, c, i, j] = best[i, j, c] if places[i, j, c] >= 0 else 0


@host_kernel
def max_in_bins_grad(dy: Array, image: Array, chosen: Array, dx: Array) -> None:
    """Add dy (R, C, PH, PW) to dx (N, C, H·W) at the chosen places."""
    for r in range(len(chosen)):
        for c in range(dy.shape[1]):
            plane = dx[image[r], c]
            for i in range(dy.shape[2]):
                for j in range(dy.shape[3]):
                    if chosen[r, i, j, c] >= 0:
                        plane[chosen[r, i, j, c]] += dy[r, c, i, j]


@host_kernel
def mean_in_bins(x: Array, image: Array, rows: Array, columns: Array, y: Array) -> None:
    """x (N, C·PH·PW, H, W) to y (R, C, PH, PW), one plane at a time, so that it stays in cache."""
    for channel in range(x.shape[1]):
        c, i, j = _bin_of(channel, y)
        for r in range(len(image)):
            top, bottom, left, right = _edges(rows, columns, r, i, j)
            total = 0.0
            for h in range(top, bottom):
                for w in range(left, right):
                    total += x[image[r], channel, h, w]
            y[r, c, i, j] = total / max((bottom - top) * (right - left), 1)


@host_kernel
def mean_in_bins_grad(dy: Array, image: Array, rows: Array, columns: Array, dx: Array) -> None:
    """Add the gradient of `mean_in_bins` to dx."""
    for channel in range(dx.shape[1]):
        c, i, j = _bin_of(channel, dy)
        for r in range(len(image)):
            top, bottom, left, right = _edges(rows, columns, r, i, j)
            share = dy[r, c, i, j] / max((bottom - top) * (right - left), 1)
            for h in range(top, bottom):
                for w in range(left, right):
                    dx[image[r], channel, h, w] += share


@host_kernel
def _bin_of(channel: int, y: Array) -> tuple[int, int, int]:
    line = channel // y.shape[3]
    return line // y.shape[2], line % y.shape[2], channel % y.shape[3]


@host_kernel
def _edges(rows: Array, columns: Array, r: int, i: int, j: int) -> tuple[int, int, int, int]:
    return rows[r, i, 0], rows[r, i, 1], columns[r, j, 0], columns[r, j, 1]
