"""Choosing a window of a picture, and moving its boxes into one.

A window is (x1, y1, x2, y2) in unit coordinates: fractions of the picture's width and height.
"""

from collections.abc import Sequence

import numpy as np

from minicaffe.data.annotated import CORNERS
from minicaffe.data.effects import check_range
from minicaffe.errors import NetError
from minicaffe.schema import pb

_MEASURES = ("jaccard_overlap", "sample_coverage", "object_coverage")
_MOST_TRIALS = 100_000


class Samplers:
    """SSD's `batch_sampler`s. A trial has a scale s and a ratio r, limited to [s², 1/s²], and is
    s·sqrt(r) wide and s/sqrt(r) high. It is kept if one box meets every bound that is given."""

    def __init__(self, samplers: Sequence[pb.BatchSampler]) -> None:
        used = [sampler for sampler in samplers if sampler.use_original_image]
        self._counts = np.array([_counts(sampler) for sampler in used], np.int64).reshape(-1, 3)
        self._ranges = np.array([_ranges(sampler) for sampler in used]).reshape(-1, 5, 2)
        self._trials = int(self._counts[:, 0].sum())
        if self._trials > _MOST_TRIALS:
            raise NetError(f"max_trials add up to {self._trials:,}; the limit is {_MOST_TRIALS:,}")

    def window(self, boxes: np.ndarray, random: np.random.Generator) -> np.ndarray | None:
        """One of all the windows that are kept, if there are any."""
        from minicaffe.data.kernels.samplers import sample_windows

        draws, windows = random.random((self._trials, 4)), np.empty((self._trials, 4))
        kept = sample_windows(self._counts, self._ranges, boxes[:, CORNERS].copy(), draws, windows)
        return windows[random.integers(kept)] if kept else None


def _counts(sampler: pb.BatchSampler) -> tuple[int, int, bool]:
    most = sampler.max_sample if sampler.HasField("max_sample") else sampler.max_trials
    return sampler.max_trials, most, bool(sampler.sample_constraint.ListFields())


def _ranges(sampler: pb.BatchSampler) -> list[tuple[float, float]]:
    shape = sampler.sampler
    scales = (shape.min_scale, shape.max_scale)
    ratios = (shape.min_aspect_ratio, shape.max_aspect_ratio)
    check_range("min_scale and max_scale", *scales, 1e-9, 1)
    check_range("min_aspect_ratio and max_aspect_ratio", *ratios, 1e-9, np.inf)
    given = {field.name: value for field, value in sampler.sample_constraint.ListFields()}
    bounds = [(given.get(f"min_{m}", -np.inf), given.get(f"max_{m}", np.inf)) for m in _MEASURES]
    for name, (low, high) in zip(_MEASURES, bounds, strict=True):
        if not low <= high:
            raise NetError(f"min_{name} must not exceed max_{name}, found {low:g} and {high:g}")
    return [scales, ratios, *bounds]


def jittered(jitter: float, keep_shape: bool, random: np.random.Generator) -> np.ndarray:
    """YOLO's window. Its sides are U(1 - m, 1), where m is 0, jitter/2 or jitter at 1 : 1 : 3."""
    most = jitter * (0, 0.5, 1, 1, 1)[random.integers(5)]
    sides = 1 - most * random.random(1 if keep_shape else 2)
    corner = random.random(2) * (1 - sides)
    return np.concatenate([corner, corner + sides])


def moved(boxes: np.ndarray, window: np.ndarray, emit: pb.EmitConstraint | None) -> np.ndarray:
    """The boxes that pass `emit` and have some area in the window, in its unit coordinates."""
    corners = boxes[:, CORNERS].reshape(-1, 2, 2)
    corners = (corners - window[:2]) / (window[2:] - window[:2])
    inside = corners.clip(0, 1)
    # The top is float32, in which a sliver must still have two sides.
    kept = (inside[:, 1].astype(np.float32) > inside[:, 0].astype(np.float32)).all(axis=1)
    if emit is not None and emit.emit_type == pb.EmitConstraint.CENTER:
        kept &= (abs(corners[:, 0] + corners[:, 1] - 1) <= 1).all(axis=1)
    elif emit is not None:
        common, whole = ((both[:, 1] - both[:, 0]).prod(axis=1) for both in (inside, corners))
        kept &= common > emit.emit_overlap * whole
    boxes = boxes[kept]
    boxes[:, CORNERS] = inside[kept].reshape(-1, 4)
    return boxes
