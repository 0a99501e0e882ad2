"""Matching boxes to the truth. All arithmetic is float32."""

import numpy as np

from minicaffe.host import host_kernel

Array = np.ndarray
FREE, ASIDE = -1, -2


@host_kernel
def match(boxes: Array, truth: Array, threshold: float, paired: Array, best: Array) -> None:
    """Give `paired` (K,) the truth box of each candidate, and `best` (K,) its greatest IoU.

    `boxes` is (4, K) and `truth` (G, 4). `paired` starts as FREE or ASIDE, and `best` as 0.

    Pairs are made by falling IoU. Each truth box remembers its favourite among the free
    candidates, and looks again only if that one is taken, so no G×K table is needed.
    """
    count = boxes.shape[1]
    overlaps, nearest = np.empty(count, np.float32), np.zeros(count, np.int32)
    favourites, values = np.zeros(len(truth), np.int64), np.zeros(len(truth), np.float32)
    for g in range(len(truth)):
        favourites[g], values[g] = _favourite(boxes, truth[g], paired, overlaps)
        for k in range(count):
            nearest[k] = g if overlaps[k] > best[k] else nearest[k]
            best[k] = max(best[k], overlaps[k])
    while len(truth):
        g = 0
        for other in range(1, len(truth)):
            if (values[other], -favourites[other]) > (values[g], -favourites[g]):
                g = other
        if values[g] == 0:
            break
        if paired[favourites[g]] == FREE:
            paired[favourites[g]], values[g] = g, 0
        else:
            favourites[g], values[g] = _favourite(boxes, truth[g], paired, overlaps)
    for k in range(count):
        if best[k] >= threshold and best[k] > 0 and paired[k] == FREE:
            paired[k] = nearest[k]


@host_kernel
def _favourite(boxes: Array, box: Array, paired: Array, overlaps: Array) -> tuple[int, np.float32]:
    """Fill in the free candidates' IoUs with a box, and return the first greatest."""
    x1, y1, x2, y2, zero = box[0], box[1], box[2], box[3], np.float32(0)
    area = (x2 - x1) * (y2 - y1)
    for k in range(len(overlaps)):
        width = min(x2, boxes[2, k]) - max(x1, boxes[0, k])
        height = min(y2, boxes[3, k]) - max(y1, boxes[1, k])
        own = (boxes[2, k] - boxes[0, k]) * (boxes[3, k] - boxes[1, k])
        overlap = width * height / (own + area - width * height)
        counts = (width > 0) & (height > 0) & (overlap > 1e-6) & (paired[k] == FREE)
        overlaps[k] = overlap if counts else zero
    first, greatest = 0, zero
    for k in range(len(overlaps)):
        if overlaps[k] > greatest:
            first, greatest = k, overlaps[k]
    return first, greatest
