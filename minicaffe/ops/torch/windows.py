"""Convolution and pooling on PyTorch's kernels, with Caffe's edges."""

import torch
from torch import Tensor

from minicaffe.ops.array import Shape, Window

aten = torch.ops.aten


def _margins(size: Shape, result: Shape, window: Window) -> list[tuple[int, int]]:
    """The padding before and after each axis that makes every window fit."""
    axes = zip(size, result, *window, strict=True)
    return [
        (pad, max((count - 1) * stride + (kernel - 1) * dilation + 1 - n - pad, 0))
        for n, count, kernel, stride, pad, dilation in axes
    ]


def _padded(x: Tensor, margins: list[tuple[int, int]], value: float = 0.0) -> Tensor:
    flat = [margin for pair in reversed(margins) for margin in pair]
    return torch.constant_pad_nd(x, flat, value) if any(flat) else x


def _cropped(x: Tensor, size: Shape, starts: Shape) -> Tensor:
    return x[(..., *(slice(start, start + n) for start, n in zip(starts, size, strict=True)))]


class Convolution:
    """One convolution in the form that cuDNN takes: one to three axes, and no overhang.

    A further axis is unfolded: its outputs join the batch and its taps join the channels.
    """

    def __init__(self, x: Shape, w: Shape, y: Shape, window: Window) -> None:
        self.x, self.w, self.y, self.window = x, w, y, window
        self.margins = _margins(x[2:], y[2:], window)
        self.inner = None
        if len(x) > 5:
            images = y[0] * y[2]
            shapes = (images, x[1] * w[2], *x[3:]), (w[0], w[1] * w[2], *w[3:])
            rest = Window(*(sizes[1:] for sizes in window))
            self.inner = Convolution(*shapes, (images, y[1], *y[3:]), rest)
            self.margins[1:] = [(0, 0)] * (len(x) - 3)
        elif all(after <= before for before, after in self.margins):
            self.margins = [(0, 0)] * len(self.margins)
        pad = [p - before for p, (before, _) in zip(window.pad, self.margins, strict=True)]
        geometry = (window.stride or [1], pad or [0], window.dilation or [1])
        self.settings = (*geometry, False, [0] * len(geometry[0]), x[1] // w[1])

    def _taps(self, x: Tensor) -> list[Tensor]:
        """For each tap along the first axis, the slices of a padded x that it reads."""
        stride, dilation = self.window.stride[0], self.window.dilation[0]
        return [x[:, :, t * dilation :: stride][:, :, : self.y[2]] for t in range(self.w[2])]

    def _input(self, x: Tensor) -> Tensor:
        x = _padded(x, self.margins)
        if self.inner:
            return torch.stack(self._taps(x), 2).movedim(3, 1).reshape(self.inner.x)
        return _with_an_axis(x)

    def _output(self, y: Tensor) -> Tensor:
        return y.movedim(2, 1).reshape(self.inner.y) if self.inner else _with_an_axis(y)

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        if self.inner:
            y = self.inner.forward(self._input(x), w.reshape(self.inner.w))
            return y.unflatten(0, (self.y[0], -1)).movedim(1, 2)
        y = torch.convolution(self._input(x), _with_an_axis(w), None, *self.settings)
        return y.reshape(self.y)

    def weight_grad(self, x: Tensor, dy: Tensor, dw: Tensor) -> Tensor:
        x, dy = self._input(x), self._output(dy)
        if self.inner:
            return self.inner.weight_grad(x, dy, dw.reshape(self.inner.w)).reshape(self.w)
        wanted = [False, True, False]
        found = aten.convolution_backward(dy, x, _with_an_axis(dw), None, *self.settings, wanted)
        return found[1].reshape(self.w)

    def data_grad(self, dy: Tensor, w: Tensor) -> Tensor:
        size = [n + sum(pair) for n, pair in zip(self.x[2:], self.margins, strict=True)]
        dx, dy = dy.new_empty((*self.x[:2], *size)), self._output(dy)
        if self.inner:
            columns = self.inner.data_grad(dy, w.reshape(self.inner.w))
            columns = columns.reshape(self.y[0], self.y[2], self.x[1], self.w[2], *self.x[3:])
            for t, part in enumerate(self._taps(dx.zero_())):
                part += columns[:, :, :, t].movedim(1, 2)
        else:
            arrays, wanted = (dy, _with_an_axis(dx), _with_an_axis(w)), [True, False, False]
            dx = aten.convolution_backward(*arrays, None, *self.settings, wanted)[0].view(dx.shape)
        return _cropped(dx, self.x[2:], tuple(before for before, _ in self.margins))


def _with_an_axis(array: Tensor) -> Tensor:
    return array[..., None] if array.ndim == 2 else array


def max_pool(x: Tensor, y: Tensor, index: Tensor | None, window: Window) -> None:
    size, result = x.shape[2:], y.shape[2:]
    numbers = x.nan_to_num(-torch.inf, torch.inf, -torch.inf)
    padded = _padded(numbers, _margins(size, result, window), -torch.inf)
    pooled = aten.max_pool2d_with_indices(padded, window.kernel, window.stride)
    best, at = (_cropped(array, result, (0, 0)) for array in pooled)
    # An empty window points at its first cell, which may lie in the padding before the image.
    row = (at // padded.shape[3] - window.pad[0]).clamp_(min=0)
    column = (at % padded.shape[3] - window.pad[1]).clamp_(min=0)
    inside = (row < size[0]) & (column < size[1])
    position = (row * size[1] + column) * inside
    y.copy_(torch.where(inside, x.flatten(2).gather(2, position.flatten(2)).view(y.shape), 0))
    if index is not None:
        index.copy_(torch.where(best > -torch.inf, position, -1))


def _native_pooling(size: Shape, result: Shape, window: Window) -> tuple[object, ...] | None:
    """The settings with which `avg_pool2d` sums just these windows, with no padded copy."""
    for round_up in (False, True):
        axes = zip(size, result, *window[:3], strict=True)
        if all(
            2 * pad <= kernel <= n + 2 * pad
            and count == (n + 2 * pad - kernel + (stride - 1) * round_up) // stride + 1
            and (count - 1) * stride < n + pad
            for n, count, kernel, stride, pad in axes
        ):
            return *window[:3], round_up, True, 1
    return None


def sum_pool(x: Tensor, result: Shape, window: Window) -> Tensor:
    if settings := _native_pooling(x.shape[2:], result, window):
        return aten.avg_pool2d(x, *settings)
    padded = _padded(x, _margins(x.shape[2:], result, window))
    sums = aten.avg_pool2d(padded, window.kernel, window.stride, [0, 0], False, True, 1)
    return _cropped(sums, result, (0, 0))


def sum_pool_grad(dy: Tensor, size: Shape, window: Window) -> Tensor:
    if settings := _native_pooling(size, dy.shape[2:], window):
        return aten.avg_pool2d_backward(dy, dy.new_empty((*dy.shape[:2], *size)), *settings)
    margins = _margins(size, dy.shape[2:], window)
    spans = [
        (count - 1) * stride + kernel
        for count, kernel, stride in zip(dy.shape[2:], *window[:2], strict=True)
    ]
    like = dy.new_empty((*dy.shape[:2], *spans))
    dx = aten.avg_pool2d_backward(dy, like, window.kernel, window.stride, [0, 0], False, True, 1)
    unread = [(0, n + sum(pair) - span) for n, pair, span in zip(size, margins, spans, strict=True)]
    return _cropped(_padded(dx, unread), size, window.pad)
