"""Pooling."""

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import ExportError, format_shape
from minicaffe.layers.base import TRAIN, Blobs, OpsLayer, Reads, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.pool_stages import Stages, planes, route
from minicaffe.layers.vision.window import check_fit, read_window, window_indices
from minicaffe.ops import Shape, Window
from minicaffe.ops.formula import Term, Terms, multiply
from minicaffe.schema import pb

MAX, AVE, STOCHASTIC = map(pb.PoolingParameter.PoolMethod.Value, ("MAX", "AVE", "STOCHASTIC"))
_TINY = float(np.finfo(np.float32).tiny)


def pooled_size(size: Shape, window: Window, round_up: bool, drops_last: bool = True) -> Shape:
    """With padding on either axis, Caffe drops a last window that starts beyond the image."""
    result = []
    for n, kernel, stride, pad in zip(size, *window[:3], strict=True):
        count = (n + 2 * pad - kernel + (stride - 1 if round_up else 0)) // stride + 1
        starts_beyond = any(window.pad) and (count - 1) * stride >= n + pad
        result.append(count - 1 if drops_last and starts_beyond else count)
    return tuple(result)


def average_weights(size: Shape, result: Shape, window: Window) -> np.ndarray:
    """1/area of each window. Declared padding counts, and the overhang beyond it does not."""
    lengths = [
        np.clip(n + 2 * pad - np.arange(count) * stride, 1, kernel)
        for n, count, kernel, stride, pad in zip(size, result, *window[:3], strict=True)
    ]
    return 1 / np.outer(*lengths)


def _unit_weights(size: Shape, result: Shape, window: Window) -> np.ndarray:
    return np.ones(result)


def _spatial_axes(bottom: Blob) -> int:
    require(
        len(bottom.shape) in (4, 5),
        f"expected an N×C×H×W bottom, or N×C×L×H×W, found {describe(bottom)}",
    )
    return len(bottom.shape) - 2


def expectation(squares: Term, total: Term) -> Term:
    return squares / (total + _TINY)


def _ratio_terms(dy: Term, y: Term, total: Term) -> Terms:
    return 2 * dy / (total + _TINY), dy * y / (total + _TINY)


def _ratio_gradient(x: Term, through_squares: Term, through_total: Term) -> Term:
    return x * through_squares - through_total


@register_layer("Pooling", "NdPooling")
class Pooling(OpsLayer):
    """The maximum or mean of each window of an N×C×H×W bottom. Sizes round up by default.

    A second top takes MAX's positions, h·W + w. STOCHASTIC picks a value with a probability
    proportional to it in TRAIN, and gives the expectation Σx²/Σx in TEST. A window wholly outside
    the image, where Caffe gives -FLT_MAX or NaN, gives 0.

    The video forks' N×C×L×H×W bottoms are pooled over three axes, with no second top. Their
    `kernel_shape`, `stride_shape` and `pad_shape` hold one size, or one for each axis.
    """

    top_count = (1, 2)
    param_blocks = ("pooling_param",)
    settings: pb.PoolingParameter
    drops_last = True
    """As `pooled_size` takes it."""

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.method: int = settings.pool
        require(len(top) == 1 or self.method == MAX, "only MAX pooling has a second top")
        self.round_up = settings.ceil_mode and settings.round_mode == settings.CEIL
        self.axes = _spatial_axes(bottom[0])
        require(len(top) == 1 or self.axes == 2, "pooling over three axes has no second top")
        self.is_global: bool = settings.global_pooling
        if self.is_global:
            sizes = ("kernel_size", "kernel_h", "kernel_w", "kernel_shape")
            sized = any(map(settings.HasField, sizes))
            moved = settings.pad or settings.pad_h or settings.pad_w or any(settings.pad_shape.dim)
            strides = (settings.stride, settings.stride_h, settings.stride_w)
            strided = max(*strides, *settings.stride_shape.dim) > 1
            require(
                not (sized or moved or strided), "global_pooling takes no kernel, pad or stride"
            )
        else:
            self.window = window = read_window(settings, self.axes)
            require(
                all(pad < kernel for pad, kernel in zip(window.pad, window.kernel, strict=True)),
                f"pad {format_shape(window.pad)} must be below "
                f"kernel {format_shape(window.kernel)}",
            )
        self.samples = self.method == STOCHASTIC and self.phase == TRAIN
        self.backward_reads = Reads.TOP if len(top) > 1 else Reads.NOTHING
        if self.method == STOCHASTIC:
            self.backward_reads = Reads.BOTTOM | Reads.TOP
        self.chosen = self.scratch_blob()
        self.work = self.scratch_blob()
        self.stages = Stages(self)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        require(
            _spatial_axes(bottom[0]) == self.axes,
            f"it was built for {self.axes} spatial axes, and the bottom is now "
            f"{describe(bottom[0])}",
        )
        size = shape[2:]
        if self.is_global:
            self.window = Window(size, *((n,) * self.axes for n in (1, 0, 1)))
        result = pooled_size(size, self.window, self.round_up, self.drops_last)
        check_fit(bottom[0], size, result, self.window)
        for blob in (*top, self.chosen):
            blob.reshape(*shape[:2], *result)
        self.stages.reshape(shape, top[0].shape, self.window)
        if self.samples:
            self.taps = window_indices(size, result, self.window)
        elif self.method != MAX:
            self.stages.weigh(self.ops, average_weights if self.method == AVE else _unit_weights)
        if self.method == STOCHASTIC and not self.samples:
            self.work.reshape(*shape)
            self.through_total = self.ops.zeros(top[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        ops, stages, x, y = self.ops, self.stages, bottom[0].value, top[0].value
        if self.method == MAX:
            own = self.chosen if self.runs_backward else None
            stages.maximum(ops, x, y, top[1] if len(top) > 1 else own)
        elif self.method == AVE:
            stages.add(ops, x, y)
        elif self.samples:
            ops.host(self._sample, x, out=self.chosen.value)
            ops.gather(planes(x), planes(self.chosen.value)[..., 0], planes(y))
        else:
            total = self.chosen.value
            ops.map(multiply, x, x, out=self.work.value)
            stages.add(ops, self.work.value, y)
            stages.add(ops, x, total)
            ops.map(expectation, y, total, out=y)

    def _sample(self, x: np.ndarray, chosen: np.ndarray) -> None:
        """Choose the first tap at which the running sum reaches a random share of the total."""
        windows = np.where(self.taps < 0, 0, np.asarray(planes(x))[:, self.taps, 0])
        running = windows.cumsum(axis=1)
        shares = np.empty((len(running), running.shape[2]), np.float32)
        self.context.random.uniform(shares, 0, 1)
        tap = (running >= (shares * running[:, -1])[:, None]).argmax(axis=1)
        chosen[...] = np.take_along_axis(self.taps, tap, 0).reshape(chosen.shape)

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        ops, stages, dy, dx = self.ops, self.stages, top[0].grad, bottom[0].grad
        if self.method == AVE:
            stages.add_grad(ops, dy, dx)
        elif self.method == MAX:
            stages.maximum_grad(ops, dy, top[1] if len(top) > 1 else self.chosen, dx)
        elif self.samples:
            route(ops, dy, self.chosen.value, dx)
        else:
            terms = (self.chosen.grad, self.through_total)
            ops.map(_ratio_terms, dy, top[0].value, self.chosen.value, out=terms)
            stages.add_grad(ops, terms[0], self.work.value)
            stages.add_grad(ops, terms[1], dx)
            ops.map(_ratio_gradient, bottom[0].value, self.work.value, dx, out=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        x = inputs[0]
        if self.samples:
            raise ExportError("it samples at random; remove its `phase: TRAIN`")
        if self.method == STOCHASTIC:
            means = [
                self._onnx_pool(graph, v, bottom, top)[0] for v in (graph.node("Mul", x, x), x)
            ]
            return [graph.formula(expectation, *means)]
        return self._onnx_pool(graph, x, bottom, top)

    def _onnx_pool(self, graph: Graph, x: str, bottom: Blobs, top: Blobs) -> list[str]:
        """Runtimes disagree about `ceil_mode`, so round up by padding the far edges instead.

        Padding of stride − 1 rounds up, and padding below the kernel starts no window outside.
        """
        op = "MaxPool" if self.method == MAX else "AveragePool"
        if self.is_global:
            if len(top) == 1:
                return [graph.node(f"Global{op}", x)]
            graph.fix_size()
        kernel, stride, pad = map(np.array, self.window[:3])
        size, result = np.array(bottom[0].shape[2:]), np.array(top[0].shape[2:])
        far = pad + (stride - 1) * self.round_up
        if not graph.size_varies:
            far = np.maximum((result - 1) * stride + kernel - size - pad, pad)
        inner = np.minimum(far, kernel - 1)
        source, pads, options = x, np.array([pad, inner]), {}
        if op == "AveragePool":  # the declared padding counts, and the overhang does not
            options["count_include_pad"] = int(all(inner == pad))
            if any(inner != pad) and any(pad):
                source, pads = graph.node("Pad", x, [0, 0, *pad] * 2), pads - pad
        window = {"kernel_shape": kernel.tolist(), "strides": stride.tolist()}
        found = graph.multi(len(top), op, source, pads=pads.ravel().tolist(), **window, **options)
        if len(top) > 1:
            plane = graph.reduce("Prod", graph.shape(x, 2), [0])
            found[1] = graph.cast(graph.node("Mod", found[1], plane))
        if (any(pad) and self.drops_last) or all(far == inner):
            return found
        # Unless it is dropped, the last window can lie wholly outside.
        wanted = graph.node(
            "Div", graph.node("Add", graph.shape(x, 2), pad + far + stride - kernel), stride
        )
        missing = graph.vector(
            [0] * (self.axes + 4), graph.node("Sub", wanted, graph.shape(found[0], 2))
        )
        return [
            graph.node("Pad", y, missing, fill) for y, fill in zip(found, (0.0, -1.0), strict=False)
        ]
