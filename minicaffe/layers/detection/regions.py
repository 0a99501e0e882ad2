"""ROIPooling and PSROIPooling, which pool each region of interest into a grid of bins."""

from math import prod

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import DataError
from minicaffe.layers.base import Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Formula, Term, Terms, floor, maximum, minimum, where
from minicaffe.ops.numpy_formula import evaluate
from minicaffe.schema import pb


def _grown(low: Term, high: Term, ratio: Term) -> Terms:
    margin = (high - low + 1) * ratio
    return low - margin, high + margin


def _round(x: Term) -> Term:
    """Halves go away from zero."""
    whole = floor(abs(x))
    whole = where(abs(x) - whole < 0.5, whole, whole + 1)
    return where(x < 0, -whole, whole)


def _cut(start: Term, stop: Term, length: Term) -> Terms:
    return tuple(minimum(maximum(edge, 0), length) for edge in (start, stop))


def _roi_edges(low: Term, high: Term, i: Term, bins: Term, scale: Term, length: Term) -> Terms:
    start = _round(low * scale)
    size = maximum(_round(high * scale) - start + 1, 1) / bins
    return _cut(start + floor(i * size), start - floor(-((i + 1) * size)), length)


def _psroi_edges(low: Term, high: Term, i: Term, bins: Term, scale: Term, length: Term) -> Terms:
    start = _round(low) * scale
    size = maximum((_round(high) + 1) * scale - start, 0.1) / bins
    return _cut(floor(i * size + start), -floor(-((i + 1) * size + start)), length)


def _mean(total: Term, area: Term) -> Term:
    return where(area > 0, total / maximum(area, 1), 0)


class _RegionLayer(OpsLayer):
    """The bottoms are N×C×H×W maps and R regions (image, x1, y1, x2, y2). It runs on the host.

    Until it runs, only the first axis of the regions counts: nets declare stand-in shapes.
    """

    bottom_count = (2, 2)
    backward_reads = Reads.BOTTOM
    traced = False
    no_gradient_bottoms = (1,)
    settings: pb.ROIPoolingParameter | pb.PSROIPoolingParameter
    grid: tuple[int, int]
    pad_ratio = 0.0

    def check_shapes(self, bottom: Blobs) -> None:
        maps, regions = bottom
        scale = self.settings.spatial_scale
        require(0 < scale < np.inf, f"{self.param_blocks[0]} needs a spatial_scale above 0")
        require(len(maps.shape) == 4, f"expected an N×C×H×W bottom, found {describe(maps)}")
        # Files declare placeholders, such as 1×4, which matter only if the net runs on them.
        if not regions.shape or regions.shape[2:] == maps.shape[2:] != (1, 1):
            _require_rows(regions)

    def read_regions(self, bottom: Blobs) -> np.ndarray:
        """The rows (R, 5), checked, and grown by `pad_ratio`."""
        _require_rows(bottom[1])
        given = regions = np.asarray(bottom[1].read(), np.float32).reshape(-1, 5)
        if self.pad_ratio:
            corners = evaluate(_grown, given[:, 1:3], given[:, 3:], self.pad_ratio)
            regions = np.hstack([given[:, :1], *corners])
        image, images = regions[:, 0], bottom[0].shape[0]
        sound = (image >= 0) & (image < images) & (image == np.floor(image))
        sound &= (abs(regions[:, 1:]) < 2**31 / max(self.settings.spatial_scale, 1)).all(axis=1)
        if not sound.all():
            row = int(sound.argmin())
            raise DataError(
                f'region {row} of "{bottom[1].name}" is '
                f"({', '.join(f'{value:g}' for value in given[row])}); expected an image index "
                f"from 0 to {images - 1}, then x1, y1, x2, y2 in pixels"
            )
        return regions

    def onnx_regions(self, graph: Graph, regions: str, bottom: Blobs) -> str:
        """`read_regions` in a graph."""
        _require_rows(bottom[1])
        regions = graph.reshape(regions, -1, 5)
        if not self.pad_ratio:
            return regions
        image, *corners = (graph.slice(regions, 1, *span) for span in ((0, 1), (1, 3), (3, 5)))
        corners = graph.multi_formula(_grown, *corners, self.pad_ratio)
        return graph.node("Concat", image, *corners, axis=1)

    @staticmethod
    def ends(regions: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """(y1, y2) and (x1, x2), each number as a column."""
        return [(regions[:, first, None], regions[:, first + 2, None]) for first in (2, 1)]

    def find_bins(self, bottom: Blobs, edges: Formula) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each region's image (R,), and its bins' rows and columns (R, bins, 2).

        `edges` gives the first pixel of bin i along one axis, and the one after its last.
        """
        regions, scale = self.read_regions(bottom), self.settings.spatial_scale
        rows, columns = (
            np.stack(evaluate(edges, *ends, np.arange(bins), bins, scale, n), -1).astype(np.int64)
            for ends, bins, n in zip(
                self.ends(regions), self.grid, bottom[0].shape[2:], strict=True
            )
        )
        return regions[:, 0].astype(np.int64), rows, columns


def _require_rows(regions: Blob) -> None:
    require(
        prod(regions.shape[1:]) == 5,
        f"expected regions as rows (image, x1, y1, x2, y2), found {describe(regions)}; "
        "reshape that blob to R×5",
    )


class GridLayer(_RegionLayer):
    """One that reads `roi_pooling_param`. With Cascade R-CNN's `pad_ratio`, a region first grows on
    every side by that share of its side + 1."""

    param_blocks = ("roi_pooling_param",)
    settings: pb.ROIPoolingParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.grid, self.pad_ratio = (settings.pooled_h, settings.pooled_w), settings.pad_ratio
        require(all(self.grid), "roi_pooling_param needs a pooled_h and a pooled_w above 0")
        require(np.isfinite(self.pad_ratio), f"pad_ratio must be finite, and is {self.pad_ratio}")


@register_layer("ROIPooling")
class ROIPooling(GridLayer):
    """The maximum of each of `pooled_h` × `pooled_w` bins of each region, or 0 for an empty bin.

    Corners are multiplied by `spatial_scale` and rounded. With b = max(y2 − y1 + 1, 1)/pooled_h,
    bin i has the rows from y1 + floor(i·b) up to y1 + ceil((i + 1)·b); columns are alike.
    The top is (R, C, pooled_h, pooled_w).
    """

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.check_shapes(bottom)
        top[0].reshape(bottom[1].shape[0], bottom[0].shape[1], *self.grid)
        self.chosen: np.ndarray | None = None

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        from minicaffe.layers.detection.region_kernels import max_in_bins

        bins, (regions, channels) = self.find_bins(bottom, _roi_edges), top[0].shape[:2]
        if self.chosen is None:
            shape = (regions if self.runs_backward else 1, *self.grid, channels)
            self.chosen = np.empty(shape, np.int32)
        pixels = np.ascontiguousarray(bottom[0].read().transpose(0, 2, 3, 1))
        max_in_bins(pixels, *bins, top[0].data, self.chosen)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        from minicaffe.layers.detection.region_kernels import max_in_bins_grad

        if propagate_down[0]:
            bottom[0].diff = 0
            if self.chosen is not None:
                dx = bottom[0].diff.reshape(bottom[0].around(1))
                image = self.read_regions(bottom)[:, 0].astype(np.int64)
                max_in_bins_grad(top[0].diff, image, self.chosen, dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        regions, scale = self.onnx_regions(graph, inputs[1], bottom), self.settings.spatial_scale
        return [
            graph.node(
                "MaxRoiPool", inputs[0], regions, pooled_shape=self.grid, spatial_scale=scale
            )
        ]


@register_layer("PSROIPooling")
class PSROIPooling(_RegionLayer):
    """Position-sensitive pooling: y[r, c, i, j] is the mean of channel (c·k + i)·k + j over bin
    (i, j) of region r, or 0 for an empty bin. k is `group_size`; the top is (R, output_dim, k, k).

    A region runs from round(y1)·spatial_scale to (round(y2) + 1)·spatial_scale. With b its height
    (at least 0.1) over k, bin i has the rows from floor(start + i·b) up to
    ceil(start + (i + 1)·b); columns are alike.
    """

    param_blocks = ("psroi_pooling_param",)
    settings: pb.PSROIPoolingParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        outputs, k = self.settings.output_dim, self.settings.group_size
        require(min(outputs, k) > 0, "psroi_pooling_param needs output_dim and group_size above 0")
        self.check_shapes(bottom)
        require(
            bottom[0].shape[1] == outputs * k * k,
            f"output_dim {outputs} and group_size {k} take {outputs * k * k} channels, and the "
            f"bottom is {describe(bottom[0])}",
        )
        self.grid = (k, k)
        top[0].reshape(bottom[1].shape[0], outputs, k, k)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        from minicaffe.layers.detection.region_kernels import mean_in_bins

        mean_in_bins(bottom[0].read(), *self.find_bins(bottom, _psroi_edges), top[0].data)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        from minicaffe.layers.detection.region_kernels import mean_in_bins_grad

        if propagate_down[0]:
            bottom[0].diff = 0
            mean_in_bins_grad(top[0].diff, *self.find_bins(bottom, _psroi_edges), bottom[0].diff)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        """A bin's sum is four entries of a table of running sums, which is kept in float64."""
        x, regions = (
            inputs[0],
            graph.reshape(self.onnx_regions(graph, inputs[1], bottom), -1, 5, 1, 1),
        )
        image, x1, y1, x2, y2 = (graph.slice(regions, 1, i, i + 1) for i in range(5))
        k, scale, channels = self.grid[0], self.settings.spatial_scale, bottom[0].shape[1]
        height, width = (graph.cast(graph.shape(x, axis, axis + 1)) for axis in (2, 3))
        rows = graph.multi_formula(_psroi_edges, y1, y2, np.arange(k)[:, None], k, scale, height)
        columns = graph.multi_formula(_psroi_edges, x1, x2, np.arange(k), k, scale, width)
        area = graph.node("Mul", *(graph.node("Sub", b, a) for a, b in (rows, columns)))

        table = graph.cast(graph.node("Pad", x, [0, 0, 1, 1, 0, 0, 0, 0]), np.float64)
        table = graph.node("CumSum", graph.node("CumSum", table, 2), 3)
        flat = graph.reshape(table, -1)
        plane = graph.node("Mul", graph.cast(image, np.int64), channels)
        plane = graph.node("Add", plane, np.arange(channels).reshape(-1, k, k))

        def deeper(index: str, axis: int, position: str) -> str:
            start = graph.node("Mul", index, graph.shape(table, axis, axis + 1))
            return graph.node("Add", start, graph.cast(position, np.int64))

        def strip(row: str) -> str:
            line = deeper(plane, 2, row)
            left, right = (graph.node("Gather", flat, deeper(line, 3, edge)) for edge in columns)
            return graph.node("Sub", right, left)

        total = graph.cast(graph.node("Sub", strip(rows[1]), strip(rows[0])))
        return [graph.formula(_mean, total, area)]
