"""DetectionOutput in ONNX operators. There is no Loop or If, which not every runtime has."""

import numpy as np

from minicaffe.errors import ExportError
from minicaffe.layers.graph import Graph
from minicaffe.ops.array import Variadic
from minicaffe.ops.formula import Term, Terms, exp, maximum, minimum, multiply, where
from minicaffe.schema import pb

_LOWEST = float(np.finfo(np.float32).min)
_MOST_THRESHOLDS = 200


# Each takes (x, y) pairs: the first and last two offsets, and the prior's two corners.
def _corner(first: Term, last: Term, low: Term, high: Term, pixel: Term) -> Terms:
    return low + first, high + last


def _corner_size(first: Term, last: Term, low: Term, high: Term, pixel: Term) -> Terms:
    size = high - low + pixel
    return low + first * size, high + last * size


def _center_size(first: Term, last: Term, low: Term, high: Term, pixel: Term) -> Terms:
    size = high - low + pixel
    centre, half = low + size * 0.5 + first * size, exp(last) * size * 0.5
    return centre - half, centre + half


DECODERS: dict[int, Variadic[Terms]] = {
    pb.PriorBoxParameter.CORNER: _corner,
    pb.PriorBoxParameter.CORNER_SIZE: _corner_size,
    pb.PriorBoxParameter.CENTER_SIZE: _center_size,
}


def _far_corner(low: Term, high: Term, pixel: Term) -> Term:
    """NonMaxSuppression would turn an inverted box round; here it has no area."""
    return where(high < low, low, high + pixel)


def _above(score: Term, threshold: Term) -> Term:
    return where(score > threshold, 1, 0)


def _clear_of(alive: Term, overlap: Term, threshold: Term) -> Term:
    return where(overlap > threshold, 0, alive)


def _take_first(clear: Term, seen: Term, alive: Term) -> Terms:
    first = where(seen == 1, clear, 0)
    return first, where(seen > first, alive, 0)


def _sides(low: Term, high: Term, other_low: Term, other_high: Term) -> Terms:
    shared = maximum(minimum(high, other_high) - maximum(low, other_low), 0)
    return shared, high - low, other_high - other_low


def _worst_overlap(worst: Term, shared: Term, area: Term, other: Term) -> Term:
    return maximum(worst, where(shared > 0, shared / (area + other - shared), 0))


def _by_area(alive: Term, area: Term) -> Terms:
    return where(area > 0, alive, 0), where(area > 0, 0, alive)


def _ranked(kept: Term, score: Term) -> Term:
    return where(kept > 0, score, _LOWEST)


class DetectionGraph:
    """N images, K priors, F foreground classes and the k best candidates of each class.

    A box has `width` numbers, of which the first four are its corners.
    """

    def __init__(
        self,
        graph: Graph,
        settings: pb.DetectionOutputParameter,
        top_k: int,
        threshold: float,
        width: int = 4,
    ) -> None:
        self.width = width
        self.graph, self.settings, self.top_k, self.threshold = graph, settings, top_k, threshold
        self.pixel = float(not settings.normalized_bbox)
        everyone = np.arange(settings.num_classes)
        self.classes = everyone[everyone != settings.background_label_id]

    def build(self, inputs: list[str]) -> str:
        graph, settings, width = self.graph, self.settings, self.width
        scores = graph.reshape(inputs[1], 0, -1, settings.num_classes)
        scores = graph.node("Transpose", scores, perm=[0, 2, 1])
        scores = graph.node("Gather", scores, self.classes, axis=1)
        best, prior = self._best(scores, 2, self.top_k)  # (N, F, k)
        if not settings.share_location:
            prior = graph.node("Mul", prior, settings.num_classes)
            prior = graph.node("Add", prior, self.classes.reshape(1, -1, 1))
        corner = graph.node("Mul", graph.reshape(prior, 0, -1, 1), width)
        corner = graph.reshape(graph.node("Add", corner, np.arange(width).reshape(1, 1, -1)), 0, -1)
        boxes = graph.node("GatherElements", self._decode(inputs), corner, axis=1)

        length = graph.shape(best, 2, 3)
        candidates = graph.reshape(boxes, -1, length, width)
        kept = self._suppress(candidates, graph.reshape(best, -1, length))
        kept = graph.reshape(kept, graph.shape(best, 0, 1), -1)
        if settings.keep_top_k >= 0:
            ranked = graph.formula(_ranked, kept, graph.reshape(best, 0, -1))
            leaders = self._best(ranked, 1, settings.keep_top_k)[1]
            kept = graph.formula(multiply, kept, self._marks(kept, leaders, axis=1))
        return self._rows(best, boxes, kept)

    def _best(self, scores: str, axis: int, limit: int) -> list[str]:
        """The highest scores in falling order, and their positions."""
        count = self.graph.shape(scores, axis, axis + 1)
        if limit >= 0:
            count = self.graph.node("Min", count, [max(limit, 1)])
        return self.graph.multi(2, "TopK", scores, count, axis=axis)

    def _like(self, x: str, value: float) -> str:
        return self.graph.node("Expand", [value], self.graph.shape(x))

    def _marks(self, x: str, positions: str, axis: int) -> str:
        """1 at the positions, and 0 in the rest of x's shape."""
        zeros, ones = self._like(x, 0.0), self._like(positions, 1.0)
        return self.graph.node("ScatterElements", zeros, positions, ones, axis=axis)

    def _halves(self, boxes: str, axis: int) -> list[str]:
        return [self.graph.slice(boxes, axis, start, start + 2) for start in (0, 2)]

    def _plane(self, priors: str, plane: int) -> str:
        first = self.graph.slice(priors, 0, 0, 1)
        return self.graph.reshape(self.graph.slice(first, 1, plane, plane + 1), 1, -1, 1, 4)

    def priors(self, inputs: list[str]) -> str:
        """As (1 or N, K, 1, 4)."""
        return self._plane(inputs[2], 0)

    def variances(self, inputs: list[str]) -> str:
        return self._plane(inputs[2], 1)

    def moved(self, priors: str, offsets: str, inputs: list[str]) -> str:
        """The boxes that offsets (N, K, L, width) make of the priors."""
        graph, settings = self.graph, self.settings
        if not settings.variance_encoded_in_target:
            offsets = graph.node("Mul", offsets, self.variances(inputs))
        pairs = (*self._halves(offsets, 3), *self._halves(priors, 3))
        corners = graph.multi_formula(DECODERS[settings.code_type], *pairs, self.pixel)
        return graph.node("Concat", *corners, axis=3)

    def _decode(self, inputs: list[str]) -> str:
        """Every box, as (N, K·L·width)."""
        graph, settings = self.graph, self.settings
        sets = 1 if settings.share_location else settings.num_classes
        offsets = graph.reshape(inputs[0], 0, -1, sets, self.width)
        boxes = self.moved(self.priors(inputs), offsets, inputs)
        if settings.clip:
            bound = graph.node("Sub", graph.extent(inputs[3]), 1.0) if self.pixel else 1.0
            boxes = graph.node("Min", graph.node("Relu", boxes), bound)
        return graph.reshape(boxes, 0, -1)

    def _suppress(self, boxes: str, scores: str) -> str:
        """1 for each survivor of (N·F, k) candidates in falling order, and 0 for the others."""
        graph, nms = self.graph, self.settings.nms_param
        low, high = self._halves(boxes, 2)
        high = graph.formula(_far_corner, low, high, self.pixel)
        nothing = 0 in (self.top_k, self.settings.keep_top_k)
        alive = graph.formula(_above, scores, np.inf if nothing else self.threshold)
        thresholds = [np.float32(nms.nms_threshold)]
        while nms.eta < 1 and thresholds[-1] > 0.5 and len(thresholds) - 1 != self.top_k:
            thresholds.append(thresholds[-1] * np.float32(nms.eta))
            if len(thresholds) > _MOST_THRESHOLDS:
                raise ExportError(
                    f"with eta {nms.eta:g} the NMS threshold takes over {_MOST_THRESHOLDS} values, "
                    "too many for a graph; lower eta, or set it to 1"
                )
        early: list[str] = []
        if len(thresholds) > 1:
            early, alive = self._adapt(low, high, alive, thresholds)

        # A box with no area overlaps nothing, and runtimes disagree on its IoU of 0/0.
        area = graph.reduce("Prod", graph.node("Sub", high, low), [2], keep=False)
        alive, flat = graph.multi_formula(_by_area, alive, area)
        # Ranks stand in for scores, so that no runtime's own order of ties matters.
        rank = graph.node("Sub", graph.shape(scores, 1, 2), graph.count_up(scores, 1))
        rank = graph.reshape(graph.node("Mul", alive, graph.cast(rank)), 0, 1, -1)
        limits = ([2**31 - 1], [min(float(thresholds[-1]), 1.0)], [0.5])
        boxes = graph.node("Concat", low, high, axis=2)
        chosen = graph.node("NonMaxSuppression", boxes, rank, *limits)
        strides = graph.vector(graph.shape(scores, 1, 2), 0, 1)
        chosen = graph.reduce("Sum", graph.node("Mul", chosen, strides), [1], keep=False)
        kept = self._marks(graph.reshape(scores, -1), chosen, axis=0)
        kept = graph.reshape(kept, graph.shape(scores))
        return graph.node("Sum", kept, flat, *early)

    def _adapt(
        self, low: str, high: str, alive: str, thresholds: list[np.float32]
    ) -> tuple[list[str], str]:
        """Accept one box at each threshold but the last. Returns their marks, and what is left."""
        graph, early = self.graph, []
        worst = self._like(alive, 0.0)
        for threshold in thresholds[:-1]:
            clear = graph.formula(_clear_of, alive, worst, threshold)
            seen = graph.node("CumSum", clear, 1)
            first, alive = graph.multi_formula(_take_first, clear, seen, alive)
            early.append(first)
            box = [graph.node("MatMul", graph.reshape(first, 0, 1, -1), x) for x in (low, high)]
            sides = graph.multi_formula(_sides, low, high, *box)
            areas = [graph.reduce("Prod", pair, [2], keep=False) for pair in sides]
            worst = graph.formula(_worst_overlap, worst, *areas)
        return early, graph.formula(_clear_of, alive, worst, thresholds[-1])

    def _rows(self, scores: str, boxes: str, kept: str) -> str:
        """The rows of the kept candidates or, if there are none, a row of -1 for each image."""
        graph = self.graph
        image = graph.reshape(graph.cast(graph.count_up(scores, 0)), -1, 1, 1)
        label = self.classes.reshape(1, -1, 1).astype(np.float32)
        spread = [graph.node("Expand", x, graph.shape(scores)) for x in (image, label)]
        columns = [graph.reshape(x, -1, 1) for x in (*spread, scores)]
        rows = graph.node("Concat", *columns, graph.reshape(boxes, -1, self.width), axis=1)
        image = graph.reshape(image, -1, 1)
        blank = graph.node("Expand", [-1.0], graph.vector(graph.shape(image, 0, 1), 2 + self.width))
        rows = graph.node("Concat", rows, graph.node("Concat", image, blank, axis=1), axis=0)
        kept = graph.reshape(kept, -1)
        none = graph.node("Sub", 1.0, graph.reduce("Max", kept, [0]))
        none = graph.node("Expand", none, graph.shape(image, 0, 1))
        wanted = graph.reshape(graph.node("NonZero", graph.node("Concat", kept, none, axis=0)), -1)
        return graph.reshape(graph.node("Gather", rows, wanted), 1, 1, -1, 3 + self.width)
