"""Reading a sliding window from `convolution_param` or `pooling_param`."""

from collections.abc import Callable, Sequence

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import LimitError, NetError, format_shape
from minicaffe.layers.base import describe, require
from minicaffe.layers.graph import Graph, NodeInput
from minicaffe.ops import Shape, Window
from minicaffe.schema import pb
from minicaffe.schema.limits import MAX_COUNT

MAX_INDEX = 2**24  # float32 counts exactly up to here

WindowSettings = pb.ConvolutionParameter | pb.PoolingParameter


def _sizes(settings: WindowSettings, name: str, axes: int, default: int | None) -> Shape:
    """A setting given once for all axes, once for each, as a `_shape`, or as `_h` and `_w`."""
    stem = name.removesuffix("_size")
    value = getattr(settings, name, ())
    listed = [value] * settings.HasField(name) if isinstance(value, int) else list(value)
    if shape := getattr(settings, f"{stem}_shape", pb.BlobShape()).dim:
        require(not listed, f"give either {name} or {stem}_shape, not both")
        require(
            all(0 <= size < 2**32 for size in shape),
            f"{stem}_shape has a size that is negative or too large: {format_shape(tuple(shape))}",
        )
        listed = list(shape)
    pair = (f"{stem}_h", f"{stem}_w")
    if given := [field for field in pair if hasattr(settings, field) and settings.HasField(field)]:
        require(axes == 2, f"{given[0]} needs 2 spatial axes, and the bottom has {axes}")
        require(not listed, f"give either {name} or {pair[0]} and {pair[1]}, not both")
        require(len(given) == 2 or default == 0, f"give both {pair[0]} and {pair[1]}, or neither")
        listed = [getattr(settings, field) for field in pair]
    require(listed or default is not None, f"it needs {name}, or {pair[0]} and {pair[1]}")
    require(
        len(listed) in (0, 1, axes),
        f"{name} has {len(listed)} values; give one, or one for each of the {axes} spatial axes",
    )
    sizes = tuple(listed or [default])
    require(default == 0 or all(sizes), f"{name} must be at least 1, and is 0")
    return sizes * axes if len(sizes) == 1 else sizes


def read_window(settings: WindowSettings, axes: int) -> Window:
    defaults = {"kernel_size": None, "stride": 1, "pad": 0, "dilation": 1}
    return Window(*(_sizes(settings, name, axes, default) for name, default in defaults.items()))


def spans(window: Window) -> Shape:
    """The window's extent on each axis, gaps included."""
    return tuple(d * (k - 1) + 1 for k, d in zip(window.kernel, window.dilation, strict=True))


def convolved_size(size: Shape, window: Window) -> Shape:
    """Caffe's division rounds toward zero, so a window may overhang a small input."""
    axes = zip(size, spans(window), window.stride, window.pad, strict=True)
    return tuple(int((n + 2 * pad - span) / stride) + 1 for n, span, stride, pad in axes)


def check_fit(bottom: Blob, size: Shape, result: Shape, window: Window) -> None:
    if min((*size, *result), default=1) < 1:
        raise NetError(
            f"a window of {format_shape(spans(window))} with pad {format_shape(window.pad)} does "
            f"not fit bottom {describe(bottom)}; use a larger input or a smaller kernel"
        )
    padded = [n + 2 * pad + s for n, pad, s in zip(size, window.pad, window.stride, strict=True)]
    if np.prod(padded, dtype=float) > MAX_COUNT:
        raise LimitError(f"its padded input would exceed {MAX_COUNT:,} elements; check pad, stride")


def check_indexable(size: Shape) -> None:
    if np.prod(size, dtype=float) > MAX_INDEX:
        raise LimitError(
            f"it indexes planes of {format_shape(size)}, and the limit is {MAX_INDEX:,} pixels"
        )


def window_indices(size: Shape, result: Shape, window: Window) -> np.ndarray:
    """For each tap and output (taps, outputs), the flat input position, or −1 in the padding."""
    check_indexable(size)
    grid = np.indices((*window.kernel, *result), sparse=True)
    index, inside = np.zeros((), np.int64), np.ones((), bool)
    for axis, n in enumerate(size):
        taps, outputs = grid[axis] * window.dilation[axis], grid[len(size) + axis]
        position = outputs * window.stride[axis] - window.pad[axis] + taps
        index, inside = index * n + position, inside & (position >= 0) & (position < n)
    return np.where(inside, index, -1).reshape(-1, int(np.prod(result)))


def onnx_window(window: Window) -> dict[str, Shape]:
    """The attributes of ONNX's Conv and ConvTranspose."""
    names = ("kernel_shape", "strides", "pads", "dilations")
    return dict(zip(names, window._replace(pad=window.pad * 2), strict=True))


def onnx_convolve(
    graph: Graph, x: str, size: Shape, window: Window, weights: Sequence[NodeInput], groups: int
) -> str:
    """Add a Conv. ONNX's window may not overhang, so a small input is first padded to fit it."""
    least = np.subtract(spans(window), np.multiply(window.pad, 2))
    attributes, zeros = onnx_window(window), [0] * (len(size) + 4)
    if not graph.size_varies:
        extra = np.maximum(least - size, 0)
        attributes["pads"] = (*window.pad, *(extra + window.pad).tolist())
    elif any((least > 1) & np.greater(window.stride, 1)):
        missing = graph.node("Sub", least, graph.shape(x, 2))
        x = graph.node("Pad", x, graph.vector(zeros, graph.node("Max", missing, 0)))
    return graph.node("Conv", x, *weights, group=groups, **attributes)


def onnx_images(graph: Graph, x: str, axis: int, channels: int, apply: Callable[[str], str]) -> str:
    """Apply an operator on (N, C, ...) to a blob whose channels are at `axis`."""
    if axis == 1:
        return apply(x)
    y = apply(graph.reshape(x, -1, channels, graph.shape(x, axis + 1)))
    return graph.reshape(y, graph.shape(x, 0, axis), graph.shape(y, 1))
