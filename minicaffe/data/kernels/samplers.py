"""The trials of SSD's batch samplers."""

import numpy as np

from minicaffe.host import host_kernel


@host_kernel
def _meets(window: np.ndarray, boxes: np.ndarray, bounds: np.ndarray) -> bool:
    """Whether some box is within `bounds` (3, 2) in IoU, sample coverage and object coverage."""
    area = (window[2] - window[0]) * (window[3] - window[1])
    for box in boxes:
        width = min(window[2], box[2]) - max(window[0], box[0])
        height = min(window[3], box[3]) - max(window[1], box[1])
        common, own = max(width, 0.0) * max(height, 0.0), (box[2] - box[0]) * (box[3] - box[1])
        within = True
        for i, whole in enumerate((area + own - common, area, own)):
            measure = np.float32(common / whole if common > 0 else 0.0)
            within &= bounds[i, 0] <= measure <= bounds[i, 1]
        if within:
            return True
    return False


@host_kernel
def sample_windows(
    counts: np.ndarray, ranges: np.ndarray, boxes: np.ndarray, draws: np.ndarray, out: np.ndarray
) -> int:
    """Put the windows that are kept in the first rows of `out` (T, 4), and return their number.

    For each sampler, `counts` has the most trials, the most windows and whether it is constrained,
    and `ranges` (S, 5, 2) the ends of the scale, the aspect ratio and the three measures.
    `draws` (T, 4) are uniform in [0, 1), with a row for every possible trial.
    """
    trial = kept = 0
    for s in range(len(counts)):
        enough = kept + counts[s, 1]
        scales, ratios = ranges[s, 0], ranges[s, 1]
        for _ in range(counts[s, 0]):
            if kept == enough:
                break
            draw, window = draws[trial], out[kept]
            trial += 1
            scale = scales[0] + draw[0] * (scales[1] - scales[0])
            ratio = ratios[0] + draw[1] * (ratios[1] - ratios[0])
            root = min(max(np.sqrt(ratio), scale), 1 / scale)
            width, height = min(scale * root, 1.0), min(scale / root, 1.0)
            window[0], window[1] = draw[2] * (1 - width), draw[3] * (1 - height)
            window[2], window[3] = window[0] + width, window[1] + height
            if not counts[s, 2] or _meets(window, boxes, ranges[s, 2:]):
                kept += 1
    return kept
