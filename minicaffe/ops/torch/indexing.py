"""Max pooling, gathering and scattering, as one Triton kernel each. Arrays are contiguous."""

import triton
import triton.language as tl
from torch import Tensor

from minicaffe.ops.array import Window

_TILE = 256

# Triton takes an annotation for a type of its own, so the kernels' arguments have none.


@triton.jit
def _max_pool(  # type: ignore[no-untyped-def]
    x, y, index, count, height, width, rows, columns,
    kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w,
    INDEXED: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """A lane walks one window in row-major order, and only a greater value displaces the best."""
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    live = i < count
    plane = x + i // (rows * columns) * (height * width)
    top, left = i // columns % rows * stride_h - pad_h, i % columns * stride_w - pad_w
    best, at = tl.full([TILE], float("-inf"), tl.float32), tl.full([TILE], -1, tl.int32)
    for down in range(kernel_h):
        for across in range(kernel_w):
            h, w = top + down, left + across
            inside = live & (h >= 0) & (h < height) & (w >= 0) & (w < width)
            value = tl.load(plane + (h * width + w), inside, float("-inf"))
            at = tl.where(value > best, h * width + w, at)
            best = tl.where(value > best, value, best)
    row, column = tl.maximum(top, 0), tl.maximum(left, 0)
    has_first = live & (at < 0) & (row < height) & (column < width)
    first = tl.load(plane + (row * width + column), has_first, 0.0)
    tl.store(y + i, tl.where(at < 0, first, best), live)
    if INDEXED:
        tl.store(index + i, at.to(tl.float32), live)


@triton.jit
def _route(  # type: ignore[no-untyped-def]
    chosen, index, table, count, choices, entries, width, step_a, step_m,
    MODE: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """A lane pairs chosen[a, m, c] with table[a, index[a, m], c]."""
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    live = i < count
    a, m = i // (choices * width), i // width % choices
    entry = tl.load(index + (a * step_a + m * step_m), live, -1.0)
    valid = (entry >= 0) & (entry < entries)
    place = table + ((a * entries + tl.where(valid, entry, 0.0).to(tl.int32)) * width + i % width)
    if MODE == "add":
        tl.atomic_add(place, tl.load(chosen + i, valid, 0.0), valid, "relaxed")
    elif MODE == "assign":
        tl.store(place, tl.load(chosen + i, valid, 0.0), valid)
    else:
        tl.store(chosen + i, tl.load(place, valid, 0.0), live)


def max_pool(x: Tensor, y: Tensor, index: Tensor | None, window: Window) -> None:
    if count := y.numel():
        sizes = map(int, (*x.shape[2:], *y.shape[2:], *window.kernel, *window.stride, *window.pad))
        launch = _max_pool[(triton.cdiv(count, _TILE),)]
        launch(x, y, y if index is None else index, count, *sizes, index is not None, _TILE)


def gather(x: Tensor, index: Tensor, out: Tensor) -> None:
    _launch_route(out, index, x, "gather")


def scatter(x: Tensor, index: Tensor, out: Tensor, accumulate: bool) -> None:
    """Lanes run in no order, so to assign, each row must have just one index."""
    _launch_route(x, index, out, "add" if accumulate else "assign")


def _launch_route(chosen: Tensor, index: Tensor, table: Tensor, mode: str) -> None:
    if count := chosen.numel():
        steps = index.expand(chosen.shape[:2]).stride()
        launch = _route[(triton.cdiv(count, _TILE),)]
        launch(chosen, index, table, count, chosen.shape[1], *table.shape[1:], *steps, mode, _TILE)
