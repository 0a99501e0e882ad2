"""Each operation on tensors, run at once."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor

from minicaffe.ops.array import Shape, Window
from minicaffe.ops.formula import Formula, Term, Terms, exp, log, maximum, multiply, trace
from minicaffe.ops.torch import windows

_convolution = lru_cache(maxsize=1024)(windows.Convolution)


def _shifted(y: Term, bias: Term, lowest: Term) -> Term:
    return maximum(y + bias, lowest)


def _normalised(x: Term, squares: Term, alpha: Term, beta: Term, k: Term) -> Term:
    return x * exp(-beta * log(k + alpha * squares))


def _lrn_terms(y: Term, dy: Term, squares: Term, alpha: Term, beta: Term, k: Term) -> Terms:
    direct = _normalised(dy, squares, alpha, beta, k)
    return direct, -2 * alpha * beta * dy * y / (k + alpha * squares)


def _plus_product(total: Term, a: Term, b: Term) -> Term:
    return total + a * b


class Kernels:
    """On a GPU, or under Triton's interpreter, `map` is a single kernel if Triton is installed."""

    tf32 = False

    def __init__(self, device: torch.device) -> None:
        self.device, self.cuda = device, device.type == "cuda"
        runnable = self.cuda or os.environ.get("TRITON_INTERPRET") == "1"
        fused = runnable and find_spec("triton") is not None
        self._map = import_module(f"{__package__}.{'fused' if fused else 'elementwise'}").run

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """PyTorch's switches are global, and by default let cuDNN round to TF32."""
        switches = (torch.backends.cudnn, torch.backends.cuda.matmul)
        before = [switch.allow_tf32 for switch in switches]
        try:
            for switch in switches:
                switch.allow_tf32 = self.tf32
            yield
        finally:
            for switch, value in zip(switches, before, strict=True):
                switch.allow_tf32 = value

    def apply(
        self, formula: Formula, inputs: tuple[Tensor | float, ...], *results: tuple[Tensor, ...]
    ) -> None:
        """`results` are the outs, the sums and the peaks."""
        with torch.cuda.device(self.device if self.cuda else -1):
            self._map(trace(formula, len(inputs)), inputs, *results)

    def map(
        self, formula: Formula, *inputs: Tensor | float, out: Tensor | tuple[Tensor, ...]
    ) -> None:
        self.apply(formula, inputs, out if isinstance(out, tuple) else (out,), (), ())

    def matmul(self, a: Tensor, b: Tensor, out: Tensor, accumulate: bool = False) -> None:
        with self._precision():
            out.addmm_(a, b, beta=int(accumulate))

    def gather(self, x: Tensor, index: Tensor, out: Tensor) -> None:
        valid, choice = _choices(index, x.shape[1], out.shape)
        out.copy_(torch.where(valid, x.gather(1, choice), 0))

    def scatter(self, x: Tensor, index: Tensor, out: Tensor, accumulate: bool = True) -> None:
        valid, choice = _choices(index, out.shape[1], x.shape)
        if accumulate:
            out.scatter_add_(1, choice, torch.where(valid, x, 0))
            return
        order = torch.arange(x.shape[1], device=self.device)[:, None].expand(x.shape)
        last = torch.full(out.shape, -1, device=self.device)
        last.scatter_reduce_(1, choice, torch.where(valid, order, -1), "amax")
        out.copy_(torch.where(last >= 0, x.gather(1, last.clamp(min=0)), out))

    def convolve(
        self,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None,
        y: Tensor,
        window: Window,
        rectify: bool = False,
    ) -> None:
        with self._precision():
            found = _convolution(x.shape, w.shape, y.shape, window).forward(x, w)
        shift = 0.0 if bias is None else bias.view(-1, *[1] * (y.ndim - 2))
        self.map(_shifted, found, shift, 0.0 if rectify else -torch.inf, out=y)

    def convolve_data_grad(self, dy: Tensor, w: Tensor, dx: Tensor, window: Window) -> None:
        with self._precision():
            dx.copy_(_convolution(dx.shape, w.shape, dy.shape, window).data_grad(dy, w))

    def convolve_weight_grad(
        self, x: Tensor, dy: Tensor, dw: Tensor, window: Window, accumulate: bool
    ) -> None:
        with self._precision():
            found = _convolution(x.shape, dw.shape, dy.shape, window).weight_grad(x, dy, dw)
        (dw.add_ if accumulate else dw.copy_)(found)

    def max_pool(self, x: Tensor, y: Tensor, index: Tensor | None, window: Window) -> None:
        windows.max_pool(x, y, index, window)

    def sum_pool(self, x: Tensor, scale: Tensor, y: Tensor, window: Window) -> None:
        self.map(multiply, windows.sum_pool(x, y.shape[2:], window), scale, out=y)

    def sum_pool_grad(self, dy: Tensor, scale: Tensor, dx: Tensor, window: Window) -> None:
        dx.copy_(windows.sum_pool_grad(dy * scale, dx.shape[2:], window))

    def lrn(self, x: Tensor, y: Tensor, size: int, alpha: float, beta: float, k: float) -> None:
        self.map(_normalised, x, _over_channels(x * x, size), alpha, beta, k, out=y)

    def lrn_grad(
        self, x: Tensor, y: Tensor, dy: Tensor, dx: Tensor, size: int, *settings: float
    ) -> None:
        terms = torch.empty_like(x)
        self.map(_lrn_terms, y, dy, _over_channels(x * x, size), *settings, out=(dx, terms))
        self.map(_plus_product, dx, x, _over_channels(terms, size), out=dx)


def _choices(index: Tensor, count: int, shape: Shape) -> tuple[Tensor, Tensor]:
    """Which indices are in range, and all of them made safe to use."""
    valid = (index >= 0) & (index < count)
    safe = torch.where(valid, index, 0).long()
    return valid[..., None].expand(shape), safe[..., None].expand(shape)


def _over_channels(x: Tensor, size: int) -> Tensor:
    planes = x.flatten(2)[:, None]
    window = Window((size, 1), (1, 1), (size // 2, 0), (1, 1))
    return windows.sum_pool(planes, planes.shape[2:], window).reshape(x.shape)
