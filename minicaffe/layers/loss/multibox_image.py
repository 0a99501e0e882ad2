"""MultiBoxLoss on one image: its matches, their residuals, and the mining of its priors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minicaffe.layers.detection.detection_graph import DECODERS
from minicaffe.layers.detection.host_math import evaluate, survivors
from minicaffe.layers.loss.softmax import SOFTMAX_FLOOR
from minicaffe.schema import pb

Settings = pb.MultiBoxLossParameter
_GREATEST_COST = -float(np.log(SOFTMAX_FLOOR))
_LEAST_AREA = 1e-5


def decode(
    settings: Settings, offsets: np.ndarray, priors: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """The corners that offsets stand for, unclipped. All arrays are (K, 4)."""
    t = offsets if settings.encode_variance_in_target else offsets * variances
    pairs = t.T[:2], t.T[2:], priors.T[:2], priors.T[2:]
    pairs_of_rows = map(np.ascontiguousarray, pairs)
    return np.concatenate(evaluate(DECODERS[settings.code_type], *pairs_of_rows, 0.0)).T


def _encode(code: int, boxes: np.ndarray, priors: np.ndarray) -> np.ndarray:
    shifts, sizes = boxes - priors, priors[:, 2:] - priors[:, :2]
    if code == pb.PriorBoxParameter.CORNER:
        return shifts
    if code == pb.PriorBoxParameter.CORNER_SIZE:
        return shifts / np.tile(sizes, 2)
    centres = (shifts[:, :2] + shifts[:, 2:]) / (2 * sizes)
    return np.concatenate([centres, np.log((boxes[:, 2:] - boxes[:, :2]) / sizes)], axis=1)


def _outside(corners: np.ndarray) -> np.ndarray:
    return (corners < 0) | (corners > 1)


class Matches(NamedTuple):
    """M matches: the prior, its set of offsets, the class, the location cost and its gradient."""

    prior: np.ndarray
    offset_set: np.ndarray
    label: np.ndarray
    cost: np.ndarray
    gradient: np.ndarray


@dataclass
class Image:
    """K priors, C classes, L sets of offsets and G truth boxes.

    Attributes:
        offsets: (K, L, 4). logits: (K, C). priors, variances: (K, 4).
        base: (K,). A prior's class cost is this, less the logit of its target.
        minable: (K,), false for priors that mining must pass over.
        labels: (G,). boxes: (G, 4).
    """

    settings: Settings
    offsets: np.ndarray
    logits: np.ndarray
    base: np.ndarray
    priors: np.ndarray
    variances: np.ndarray
    minable: np.ndarray
    labels: np.ndarray
    boxes: np.ndarray

    def choose(self) -> tuple[Matches, np.ndarray]:
        """The matches that count, and the priors that count as background."""
        settings, everything = self.settings, np.arange(len(self.labels))
        if settings.share_location or settings.use_prior_for_matching or not everything.size:
            matches, free, best = self._match(everything, 0)
        else:
            each = [self._match(everything[self.labels == c], c)[0] for c in np.unique(self.labels)]
            matches = Matches(*map(np.concatenate, zip(*each, strict=True)))
        if settings.mining_type == Settings.NONE:
            return matches, np.setdiff1d(np.arange(len(self.priors)), matches.prior)

        costs = self.capped(self.base - self.logits[:, settings.background_label_id])
        if settings.mining_type == Settings.MAX_NEGATIVE:
            count = int(np.float32(settings.neg_pos_ratio) * np.float32(len(matches.prior)))
            return matches, self._costliest(costs, free & (best < settings.neg_overlap), count)
        own = self.base[matches.prior] - self.logits[matches.prior, matches.label]
        costs[matches.prior] = self.capped(own) + matches.cost
        taken = self._costliest(costs, np.True_, settings.sample_size if everything.size else 0)
        kept = np.isin(matches.prior, taken)
        return Matches(*(column[kept] for column in matches)), taken[free[taken]]

    def capped(self, costs: np.ndarray) -> np.ndarray:
        is_softmax = self.settings.conf_loss_type == Settings.SOFTMAX
        return np.minimum(costs, _GREATEST_COST) if is_softmax else costs

    def _boxes(self, are_priors: bool, offset_set: int = 0) -> np.ndarray:
        if are_priors:
            return self.priors
        return decode(self.settings, self.offsets[:, offset_set], self.priors, self.variances)

    def _match(self, truth: np.ndarray, offset_set: int) -> tuple[Matches, np.ndarray, np.ndarray]:
        """The matches of some truth boxes, the candidates left free, and their greatest IoUs."""
        from minicaffe.layers.loss.multibox_kernels import ASIDE, FREE, match

        settings = self.settings
        candidates = self._boxes(settings.use_prior_for_matching, offset_set)
        paired = np.full(len(candidates), FREE, np.int32)
        if settings.ignore_cross_boundary_bbox:
            paired[_outside(candidates).any(axis=1)] = ASIDE
        best = np.zeros(len(candidates), np.float32)
        threshold = (
            np.inf if settings.match_type == Settings.BIPARTITE else settings.overlap_threshold
        )
        corners = np.require(candidates.T, np.float32, ("C", "W"))
        match(corners, self.boxes[truth].astype(np.float32), threshold, paired, best)
        prior = np.flatnonzero(paired >= 0)
        return self._located(prior, truth[paired[prior]], candidates[prior]), paired == FREE, best

    def _located(self, prior: np.ndarray, truth: np.ndarray, candidates: np.ndarray) -> Matches:
        settings, label, variances = self.settings, self.labels[truth], self.variances[prior]
        offset_set = np.zeros_like(label) if settings.share_location else label
        target = _encode(settings.code_type, self.boxes[truth], self.priors[prior])
        factor = 1 / variances if settings.encode_variance_in_target else 1.0
        residual = self.offsets[prior, offset_set] * factor - target / variances
        if settings.bp_inside:
            residual[_outside(candidates)] = 0
        slope = residual if settings.loc_loss_type == Settings.L2 else residual.clip(-1, 1)
        cost = (slope * (residual - slope / 2)).sum(axis=1)
        return Matches(prior, offset_set, label, cost, slope * factor)

    def _costliest(
        self, costs: np.ndarray, eligible: np.ndarray | np.bool_, count: int
    ) -> np.ndarray:
        """At most `count` priors, the earlier on ties."""
        settings, nms = self.settings, self.settings.nms_param
        pool = np.flatnonzero(eligible & self.minable)
        if not (settings.HasField("nms_param") and nms.nms_threshold > 0):
            return pool[_leaders(costs[pool], count)]
        limited = nms.HasField("top_k") and nms.top_k >= 0
        pool = pool[_leaders(costs[pool], nms.top_k if limited else len(pool))]
        boxes = self._boxes(settings.use_prior_for_nms)[pool]
        large = (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1) >= _LEAST_AREA
        return pool[large][survivors(boxes[large], nms.nms_threshold)[:count]]


def _leaders(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` greatest values, in falling order. Only they are sorted."""
    count = min(count, len(values))
    if not count:
        return np.zeros(0, np.intp)
    found = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return found[np.argsort(-values[found], kind="stable")[:count]]
