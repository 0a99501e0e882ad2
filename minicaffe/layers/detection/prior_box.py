"""PriorBox: the default boxes that SSD's predictions are measured from."""

from collections.abc import Callable
from math import sqrt
from typing import TypeVar

import numpy as np

from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import Term
from minicaffe.schema import pb

Pair = tuple[float, float]
T = TypeVar("T", Term, np.ndarray)


def _cell(column: Term, is_x: Term, row: Term, is_y: Term) -> Term:
    return column * is_x + row * is_y


def _corners(cell: T, offset: T, step: T, reach: T, image: T) -> T:
    return ((cell + offset) * step + reach) / image


def _ratios(settings: pb.PriorBoxParameter) -> list[float]:
    """The aspect ratios other than 1, each once."""
    ratios = [1.0]
    for ratio in settings.aspect_ratio:
        require(0 < ratio < np.inf, f"aspect_ratio must be above 0, and is {ratio:g}")
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if settings.flip else [ratio]
    return ratios[1:]


def box_sizes(settings: pb.PriorBoxParameter, whole: Callable[[float], float] = int) -> list[Pair]:
    """The width and height of each of a cell's boxes. SSD truncates its sizes; OpenCV does not."""
    least, most = settings.min_size, settings.max_size
    require(
        all(0 < size < np.inf for size in (*least, *most, *settings.width, *settings.height)),
        "every size in prior_box_param must be above 0",
    )
    if settings.width or settings.height:
        require(
            not (least or most or settings.aspect_ratio),
            "width and height replace min_size, max_size and aspect_ratio; give one kind only",
        )
        require(len(settings.width) == len(settings.height), "give one height for each width")
        return list(zip(settings.width, settings.height, strict=True))
    require(least, "prior_box_param needs a min_size, or width and height")
    require(
        len(most) in (0, len(least)) and all(a < b for a, b in zip(least, most, strict=False)),
        "give either no max_size, or one for each min_size and larger than it",
    )
    sizes: list[Pair] = []
    roots = [sqrt(ratio) for ratio in _ratios(settings)]
    for index, side in enumerate(map(whole, least)):
        sizes.append((side, side))
        if most:
            middle = sqrt(side * whole(most[index]))
            sizes.append((middle, middle))
        sizes += [(side * root, side / root) for root in roots]
    return sizes


def reaches(sizes: list[Pair]) -> np.ndarray:
    """The corners of boxes of these widths and heights, as pixels from their centre."""
    return np.array([(-w, -h, w, h) for w, h in sizes], np.float32) / 2


def _offsets(settings: pb.PriorBoxParameter) -> list[Pair]:
    """The centres (x, y) within a cell, in steps."""
    if not (settings.offset_w or settings.offset_h):
        centre = (settings.offset, settings.offset)
        return [centre, (settings.offset, 1.0)] if settings.denser_prior_boxes else [centre]
    require(not settings.denser_prior_boxes, "denser priors take offset, not offset_h and offset_w")
    require(not settings.HasField("offset"), "give either offset or offset_h and offset_w")
    require(len(settings.offset_w) == len(settings.offset_h), "give one offset_h for each offset_w")
    return list(zip(settings.offset_w, settings.offset_h, strict=True))


def _per_corner(settings: pb.PriorBoxParameter, both: str, stem: str) -> np.ndarray | None:
    """A setting given once, or as `_w` and `_h`, laid out as (x, y, x, y). None if absent."""
    names = [f"{stem}_w", f"{stem}_h"]
    if any(map(settings.HasField, names)):
        require(not settings.HasField(both), f"give either {both} or {' and '.join(names)}")
    elif settings.HasField(both):
        names = [both, both]
    else:
        return None
    for name in names:
        require(getattr(settings, name) > 0, f"prior_box_param needs a {name} above 0")
    return np.array([getattr(settings, name) for name in names * 2], np.float32)


@register_layer("PriorBox")
class PriorBox(OpsLayer):
    """P boxes for each cell of an H×W feature map, as (1, 2, 4·H·W·P): corners, then variances.

    Only the shapes of the bottoms, the map and the image, are used. Cell (i, j) is centred on
    ((j + offset)·step_w, (i + offset)·step_h), where the steps default to image size / map size.
    Each `min_size` m gives a square of side m, a square of side sqrt(m·`max_size`), and a box
    m·sqrt(r) by m/sqrt(r) for each `aspect_ratio` r, and for 1/r with `flip`. As in SSD, both
    sizes are truncated to whole pixels first. Corners are fractions of the image, which `clip`
    limits to [0, 1].

    OpenCV's `width` and `height` list the boxes outright, and its `offset_w` and `offset_h`
    repeat each box at several centres. With `denser_prior_boxes`, from TextBoxes++, each box is
    followed by a copy centred on y = (i + 1)·step_h.
    """

    bottom_count = (1, 2)
    backward_reads = Reads.NOTHING
    no_gradient_bottoms = (0, 1)
    param_blocks = ("prior_box_param",)
    settings: pb.PriorBoxParameter

    def cell_boxes(self) -> np.ndarray:
        """The `reaches` of the boxes round one centre."""
        return reaches(box_sizes(self.settings))

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        reach, offsets = self.cell_boxes(), _offsets(settings)
        self.reach = reach.repeat(len(offsets), axis=0)
        self.offset = np.tile(np.array(offsets, np.float32), (len(reach), 2))
        self.image = _per_corner(settings, "img_size", "img")
        self.step = _per_corner(settings, "step", "step")
        require(
            len(bottom) == 2 or self.image is not None,
            "it needs the image as a second bottom, or img_size",
        )
        variance = list(settings.variance) or [0.1]
        require(
            len(variance) in (1, 4) and min(variance) > 0,
            f"expected one variance or four, each above 0, found {len(variance)}: "
            + ", ".join(f"{value:g}" for value in variance),
        )
        self.variance = np.resize(np.array(variance, np.float32), 4)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for blob in bottom:
            require(
                len(blob.shape) == 4 and all(blob.shape[2:]),
                f"expected an N×C×H×W bottom, found {describe(blob)}",
            )
        height, width = bottom[0].shape[2:]
        top[0].reshape(1, 2, height * width * self.reach.size)
        # They are laid out on first use, which a net built for its shapes skips.
        self.boxes: Array | None = None

    def _lay_out(self, bottom: Blobs) -> np.ndarray:
        size, found = (np.array(b.shape[:1:-1] * 2, np.float32) for b in (bottom[0], bottom[-1]))
        image = found if self.image is None else self.image
        step = image / size if self.step is None else self.step
        row, column = np.indices(bottom[0].shape[2:], np.float32)
        cell = np.stack([column, row, column, row], axis=-1)[:, :, None]
        corners = _corners(cell, self.offset, step, self.reach, image)
        if self.settings.clip:
            corners = corners.clip(0, 1)
        return np.stack(np.broadcast_arrays(corners, self.variance)).reshape(1, 2, -1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if self.boxes is None:
            self.boxes = self.ops.asarray(self._lay_out(bottom))
        self.ops.copy(self.boxes, top[0].value)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if not graph.size_varies:
            return [graph.node("Identity", self._lay_out(bottom))]
        size = graph.extent(inputs[0])
        image = graph.extent(inputs[-1]) if self.image is None else self.image
        step = graph.node("Div", image, size) if self.step is None else self.step
        column = graph.reshape(graph.cast(graph.count_up(inputs[0], 3)), 1, -1, 1, 1)
        row = graph.reshape(graph.cast(graph.count_up(inputs[0], 2)), -1, 1, 1, 1)
        cell = graph.formula(_cell, column, [1, 0, 1, 0], row, [0, 1, 0, 1])
        corners = graph.formula(_corners, cell, self.offset, step, self.reach, image)
        if self.settings.clip:
            corners = graph.node("Clip", corners, 0.0, 1.0)
        variances = graph.node("Expand", self.variance, graph.shape(corners))
        planes = [graph.reshape(plane, 1, 1, -1) for plane in (corners, variances)]
        return [graph.node("Concat", *planes, axis=1)]
