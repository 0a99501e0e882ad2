"""The PyTorch provider: tensors, cuBLAS and cuDNN, with no autograd and no `torch.nn`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from minicaffe.errors import DeviceError
from minicaffe.ops.base import Array, Ops, Shape, Window
from minicaffe.ops.formula import Formula, exp, log, maximum, multiply, trace
from minicaffe.ops.torch import windows
from minicaffe.ops.torch.transfers import Uploader

_convolution = lru_cache(maxsize=1024)(windows.Convolution)


def _shifted(y: Any, bias: Any, lowest: Any) -> Any:
    return maximum(y + bias, lowest)


def _normalised(x: Any, squares: Any, alpha: Any, beta: Any, k: Any) -> Any:
    return x * exp(-beta * log(k + alpha * squares))


def _lrn_terms(x: Any, dy: Any, squares: Any, alpha: Any, beta: Any, k: Any) -> Any:
    direct = _normalised(dy, squares, alpha, beta, k)
    return direct, -2 * alpha * beta * direct * x / (k + alpha * squares)


def _plus_product(total: Any, a: Any, b: Any) -> Any:
    return total + a * b


class TorchOps(Ops):
    """Runs on a CUDA device, or on "cpu", where tensors are still a second copy of each blob.

    On a GPU, or under Triton's interpreter, `map` is a single kernel if Triton is installed.
    """

    on_host = False
    tf32 = False

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = torch.device(device)
        self.cuda = self.device.type == "cuda"
        if self.cuda and (self.device.index or 0) >= torch.cuda.device_count():
            raise DeviceError(
                f"there is no GPU {self.device.index}; this machine has "
                f"{torch.cuda.device_count()}, numbered from 0"
            )
        runnable = self.cuda or os.environ.get("TRITON_INTERPRET") == "1"
        fused = runnable and find_spec("triton") is not None
        self._map = import_module(f"{__name__}.{'fused' if fused else 'elementwise'}").run
        self._upload = Uploader(self.device)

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

    def zeros(self, shape: Shape) -> Array:
        try:
            return torch.zeros(shape, dtype=torch.float32, device=self.device)
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(f"on {self.device}: {str(error).split('. ')[1]}") from None

    def upload(self, host: np.ndarray, out: Array) -> None:
        self._upload(host, out)

    def download(self, array: Array, host: np.ndarray) -> None:
        torch.from_numpy(host).copy_(array)

    def synchronize(self) -> None:
        if self.cuda:
            torch.cuda.synchronize(self.device)

    def record(self, work: Callable[[], None], loans: Any = ()) -> Callable[[], None] | None:
        if not self.cuda:
            return None
        graph = torch.cuda.CUDAGraph()
        # Data readers and collectives keep working in other threads meanwhile.
        capture = torch.cuda.graph(graph, capture_error_mode="thread_local")
        with torch.cuda.device(self.device), capture:
            work()
        return graph.replay

    def map(
        self, formula: Formula, *inputs: Any, out: Any = (), sums: Any = (), peaks: Any = ()
    ) -> None:
        groups = [group if isinstance(group, tuple) else (group,) for group in (out, sums, peaks)]
        with torch.cuda.device(self.device if self.cuda else -1):
            self._map(trace(formula, len(inputs)), inputs, *groups)

    def matmul(self, a: Array, b: Array, out: Array, accumulate: bool = False) -> None:
        with self._precision():
            out.addmm_(a, b, beta=int(accumulate))

    def gather(self, x: Array, index: Array, out: Array) -> None:
        valid, choice = _choices(index, x.shape[1], out.shape)
        out.copy_(torch.where(valid, x.gather(1, choice), 0))

    def scatter(self, x: Array, index: Array, out: Array, accumulate: bool = True) -> None:
        valid, choice = _choices(index, out.shape[1], x.shape)
        if accumulate:
            out.scatter_add_(1, choice, torch.where(valid, x, 0))
            return
        order = torch.arange(x.shape[1], device=self.device)[:, None].expand(x.shape)
        last = torch.full(out.shape, -1, device=self.device)
        last.scatter_reduce_(1, choice, torch.where(valid, order, -1), "amax")
        out.copy_(torch.where(last >= 0, x.gather(1, last.clamp(min=0)), out))

    def convolve(
        self, x: Array, w: Array, bias: Array, y: Array, window: Window, rectify: bool = False
    ) -> None:
        with self._precision():
            found = _convolution(x.shape, w.shape, y.shape, window).forward(x, w)
        shift = 0.0 if bias is None else bias.view(-1, *[1] * (y.ndim - 2))
        self.map(_shifted, found, shift, 0.0 if rectify else -torch.inf, out=y)

    def convolve_data_grad(self, dy: Array, w: Array, dx: Array, window: Window) -> None:
        with self._precision():
            dx.copy_(_convolution(dx.shape, w.shape, dy.shape, window).data_grad(dy, w))

    def convolve_weight_grad(self, x: Array, dy: Array, dw: Array, window: Window) -> None:
        with self._precision():
            dw.add_(_convolution(x.shape, dw.shape, dy.shape, window).weight_grad(x, dy, dw))

    def max_pool(self, x: Array, y: Array, index: Array, window: Window) -> None:
        windows.max_pool(x, y, index, window)

    def sum_pool(self, x: Array, scale: Array, y: Array, window: Window) -> None:
        self.map(multiply, windows.sum_pool(x, y.shape[2:], window), scale, out=y)

    def sum_pool_grad(self, dy: Array, scale: Array, dx: Array, window: Window) -> None:
        dx.copy_(windows.sum_pool_grad(dy * scale, dx.shape[2:], window))

    def lrn(self, x: Array, y: Array, size: int, alpha: float, beta: float, k: float) -> None:
        self.map(_normalised, x, _over_channels(x * x, size), alpha, beta, k, out=y)

    def lrn_grad(
        self, x: Array, dy: Array, dx: Array, size: int, alpha: float, beta: float, k: float
    ) -> None:
        terms = torch.empty_like(x)
        self.map(_lrn_terms, x, dy, _over_channels(x * x, size), alpha, beta, k, out=(dx, terms))
        self.map(_plus_product, dx, x, _over_channels(terms, size), out=dx)


def _choices(index: Array, count: int, shape: Shape) -> tuple[Array, Array]:
    """Which indices are in range, and all of them made safe to use."""
    valid = (index >= 0) & (index < count)
    return valid[..., None].expand(shape), torch.where(valid, index, 0).long()[..., None].expand(
        shape
    )


def _over_channels(x: Array, size: int) -> Array:
    planes = x.flatten(2)[:, None]
    window = Window((size, 1), (1, 1), (size // 2, 0), (1, 1))
    return windows.sum_pool(planes, planes.shape[2:], window).reshape(x.shape)
