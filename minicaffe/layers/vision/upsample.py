"""Upsample, the name of two different layers: SegNet's unpooling and YOLO's enlargement."""

from math import prod

import numpy as np

from minicaffe.errors import DataError, format_shape
from minicaffe.layers.base import Blobs, Context, Layer, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.pooling import planes
from minicaffe.layers.vision.window import check_indexable
from minicaffe.ops import Shape
from minicaffe.ops.formula import Term, floor, where
from minicaffe.schema import pb


@register_layer("Upsample")
def choose_form(layer_param: pb.LayerParameter, context: Context) -> Layer:
    """Unpooling has a second bottom."""
    return (Unpool if len(layer_param.bottom) > 1 else Enlarge)(layer_param, context)


def read_pair(settings: pb.UpsampleParameter | pb.UnpoolingParameter, stem: str) -> Shape | None:
    """The fields `stem`_h and `stem`_w, if they are given."""
    names = (f"{stem}_h", f"{stem}_w")
    if not any(map(settings.HasField, names)):
        return None
    pair = tuple(getattr(settings, name) for name in names)
    require(all(pair), f"give both {names[0]} and {names[1]}, each at least 1, or neither")
    return pair


def _scales(settings: pb.UpsampleParameter, default: int) -> Shape:
    scale = settings.scale if settings.HasField("scale") else default
    require(scale, "scale must be at least 1, and is 0")
    return read_pair(settings, "scale") or (scale, scale)


class Enlarge(OpsLayer):
    """Nearest neighbour: y[i, j] = x[i // scale, j // scale]. The scale is 1 by default."""

    backward_reads = Reads.NOTHING
    param_blocks = ("upsample_param",)
    settings: pb.UpsampleParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        for name in ("upsample_h", "upsample_w", "pad_out_h", "pad_out_w"):
            require(
                not getattr(self.settings, name),
                f"{name} belongs to unpooling, which needs a Pooling layer's second top as its "
                "second bottom",
            )
        self.scales = _scales(self.settings, default=1)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, (down, across) = bottom[0].shape, self.scales
        require(len(shape) == 4, f"expected an N×C×H×W bottom, found {describe(bottom[0])}")
        top[0].reshape(*shape[:2], shape[2] * down, shape[3] * across)
        check_indexable(shape[2:])
        rows, columns = np.indices(top[0].shape[2:], sparse=True)
        self.index = self.ops.asarray((rows // down * shape[3] + columns // across).reshape(1, -1))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.gather(planes(bottom[0].value), self.index, planes(top[0].value))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self.ops.fill(bottom[0].grad)
            self.ops.scatter(planes(top[0].grad), self.index, planes(bottom[0].grad))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        scales = [1.0, 1.0, *self.scales]
        return [graph.node("Resize", inputs[0], None, scales, mode="nearest", **rule)]


def _is_outside(index: Term, pixels: Term) -> Term:
    return where((index >= 0) & (index < pixels) & (floor(index) == index), 0, 1)


def _if_written(dy: Term, writer: Term, position: Term) -> Term:
    return where(writer == position, dy, 0)


class Unpool(OpsLayer):
    """Writes each value back to its place, which a MAX Pooling's second top gives.

    An index is row·width + column within its plane of the top, which is otherwise 0. Of two
    values with one index the later wins. The top is `upsample_h` by `upsample_w`, or else
    `scale` (2 by default) times the bottom, less 1 with `pad_out_h` or `pad_out_w`. Unlike the
    fork's, that size follows the bottom through a reshape.
    """

    bottom_count = (2, 2)
    backward_reads = Reads.BOTTOM
    no_gradient_bottoms = (1,)
    param_blocks = ("upsample_param",)
    size: Shape | None
    scales: Shape = (2, 2)
    trim: Shape = (0, 0)
    size_fields = "upsample_h and upsample_w"
    odd_side_fields = "pad_out_h or pad_out_w"

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.read_size()
        self.writers, self.winners = self.scratch_blob(), self.scratch_blob()

    def read_size(self) -> None:
        settings = self.layer_param.upsample_param
        self.size, self.scales = read_pair(settings, "upsample"), _scales(settings, default=2)
        self.trim = (int(settings.pad_out_h), int(settings.pad_out_w))

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        values, indices = bottom
        shape = values.shape
        require(len(shape) == 4, f"expected an N×C×H×W bottom, found {describe(values)}")
        require(
            indices.shape == shape,
            f"values {describe(values)} and indices {describe(indices)} differ in shape; for a "
            f"side of odd length, set {self.odd_side_fields} in the {self.type} layer before",
        )
        sides = zip(shape[2:], self.scales, self.trim, strict=True)
        size = self.size or tuple(n * scale - trim for n, scale, trim in sides)
        for plane in (size, shape[2:]):
            check_indexable(plane)
        for blob in (top[0], self.writers):
            blob.reshape(*shape[:2], *size)
        self.winners.reshape(*shape)
        self.positions = self.ops.asarray(np.arange(prod(shape[2:])).reshape(-1, 1))
        self.faults = self.ops.zeros((1,))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        ops, size = self.ops, top[0].shape[2:]
        x, index, y = (planes(blob.value) for blob in (*bottom, top[0]))
        ops.fill(self.faults)
        ops.map(_is_outside, index.reshape(-1), float(prod(size)), sums=self.faults)
        ops.check(
            self.faults,
            lambda: DataError(
                f'"{bottom[1].name}" must hold whole numbers from 0 to {prod(size) - 1}, positions '
                f"in a plane of {format_shape(size)}, and does not; make the top as large as the "
                f"Pooling layer's bottom with {self.size_fields}"
            ),
        )
        ops.fill(y)
        ops.scatter(x, index[..., 0], y, accumulate=False)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        ops, dx = self.ops, planes(bottom[0].grad)
        index, writers, winners = (
            planes(blob.value) for blob in (bottom[1], self.writers, self.winners)
        )
        # A value that a later one overwrote has no gradient.
        ops.copy(self.positions, winners)
        ops.scatter(winners, index[..., 0], writers, accumulate=False)
        ops.gather(writers, index[..., 0], winners)
        ops.gather(planes(top[0].grad), index[..., 0], dx)
        ops.map(_if_written, dx, winners, self.positions, out=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self.size:
            graph.fix_size()  # At another, the indices would count in rows of another width.
            size = graph.vector(self.size)
        else:
            size = graph.node("Mul", graph.shape(inputs[0], 2, 4), self.scales)
            size = graph.node("Sub", size, self.trim)
        zeros = graph.node("Expand", [0.0], graph.vector(graph.shape(inputs[0], 0, 2), size))
        zeros, values, index = (graph.reshape(x, 0, 0, -1) for x in (zeros, *inputs))
        y = graph.node("ScatterElements", zeros, graph.cast(index, np.int64), values, axis=2)
        return [graph.reshape(y, 0, 0, size)]
