"""Each operation on tensors, run at once."""

from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor

from minicaffe.ops.array import Window
from minicaffe.ops.formula import Formula, Term, Terms, exp, log, maximum, multiply, trace
from minicaffe.ops.torch import windows
from minicaffe.ops.torch.precision import precision
from minicaffe.ops.torch.primitives import PLAIN, Primitives, primitives_for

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
    """Those that PyTorch has no way to write in place have a `…_result` form, which returns a new
    tensor and takes only the shape of the array that the operation would write."""

    tf32 = False

    def __init__(self, device: torch.device) -> None:
        self.device, self.cuda = device, device.type == "cuda"
        self.primitives = primitives_for(device)

    def _current(self) -> torch.cuda.device:
        """Triton launches on the current device, wherever the tensors are."""
        return torch.cuda.device(self.device if self.cuda else -1)

    def _primitives_on(self, *arrays: Tensor | None) -> Primitives:
        dense = all(array is None or array.is_contiguous() for array in arrays)
        return self.primitives if dense else PLAIN

    def apply(
        self, formula: Formula, inputs: tuple[Tensor | float, ...], *results: tuple[Tensor, ...]
    ) -> None:
        """`results` are the outs, the sums and the peaks."""
        with self._current():
            self.primitives.map(trace(formula, len(inputs)), inputs, *results)

    def map(
        self, formula: Formula, *inputs: Tensor | float, out: Tensor | tuple[Tensor, ...]
    ) -> None:
        self.apply(formula, inputs, out if isinstance(out, tuple) else (out,), (), ())

    def matmul(self, a: Tensor, b: Tensor, out: Tensor, accumulate: bool = False) -> None:
        with precision(self.tf32):
            out.addmm_(a, b, beta=int(accumulate))

    def gather(self, x: Tensor, index: Tensor, out: Tensor) -> None:
        with self._current():
            self._primitives_on(x, out).gather(x, index, out)

    def scatter(self, x: Tensor, index: Tensor, out: Tensor, accumulate: bool = True) -> None:
        may_collide = not accumulate and x.shape[1] > 1
        with self._current():
            primitives = PLAIN if may_collide else self._primitives_on(x, out)
            primitives.scatter(x, index, out, accumulate)

    def convolve(
        self,
        x: Tensor,
        w: Tensor,
        bias: Tensor | None,
        y: Tensor,
        window: Window,
        rectify: bool = False,
    ) -> None:
        found = self.convolve_result(x, w, None, y, window, False)
        shift = 0.0 if bias is None else bias.view(-1, *[1] * (y.ndim - 2))
        self.map(_shifted, found, shift, 0.0 if rectify else -torch.inf, out=y)

    def convolve_result(
        self, x: Tensor, w: Tensor, bias: None, y: Tensor, window: Window, rectify: Literal[False]
    ) -> Tensor:
        with precision(self.tf32):
            return _convolution(x.shape, w.shape, y.shape, window).forward(x, w)

    def convolve_data_grad(self, dy: Tensor, w: Tensor, dx: Tensor, window: Window) -> None:
        dx.copy_(self.convolve_data_grad_result(dy, w, dx, window))

    def convolve_data_grad_result(
        self, dy: Tensor, w: Tensor, dx: Tensor, window: Window
    ) -> Tensor:
        with precision(self.tf32):
            return _convolution(dx.shape, w.shape, dy.shape, window).data_grad(dy, w)

    def convolve_weight_grad(
        self, x: Tensor, dy: Tensor, dw: Tensor, window: Window, accumulate: bool
    ) -> None:
        found = self.convolve_weight_grad_result(x, dy, dw, window, False)
        (dw.add_ if accumulate else dw.copy_)(found)

    def convolve_weight_grad_result(
        self, x: Tensor, dy: Tensor, dw: Tensor, window: Window, accumulate: Literal[False]
    ) -> Tensor:
        with precision(self.tf32):
            return _convolution(x.shape, dw.shape, dy.shape, window).weight_grad(x, dy, dw)

    def max_pool(self, x: Tensor, y: Tensor, index: Tensor | None, window: Window) -> None:
        with self._current():
            self._primitives_on(x, y, index).max_pool(x, y, index, window)

    def sum_pool(self, x: Tensor, scale: Tensor, y: Tensor, window: Window) -> None:
        self.map(multiply, windows.sum_pool(x, y.shape[2:], window), scale, out=y)

    def sum_pool_grad(self, dy: Tensor, scale: Tensor, dx: Tensor, window: Window) -> None:
        dx.copy_(self.sum_pool_grad_result(dy, scale, dx, window))

    def sum_pool_grad_result(self, dy: Tensor, scale: Tensor, dx: Tensor, window: Window) -> Tensor:
        return windows.sum_pool_grad(dy * scale, dx.shape[2:], window)

    def lrn(self, x: Tensor, y: Tensor, size: int, alpha: float, beta: float, k: float) -> None:
        self.map(_normalised, x, _over_channels(x * x, size), alpha, beta, k, out=y)

    def lrn_grad(
        self, x: Tensor, y: Tensor, dy: Tensor, dx: Tensor, size: int, *settings: float
    ) -> None:
        terms = torch.empty_like(x)
        self.map(_lrn_terms, y, dy, _over_channels(x * x, size), *settings, out=(dx, terms))
        self.map(_plus_product, dx, x, _over_channels(terms, size), out=dx)


def _over_channels(x: Tensor, size: int) -> Tensor:
    planes = x.flatten(2)[:, None]
    window = Window((size, 1), (1, 1), (size // 2, 0), (1, 1))
    return windows.sum_pool(planes, planes.shape[2:], window).reshape(x.shape)
