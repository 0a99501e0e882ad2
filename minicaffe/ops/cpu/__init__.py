"""The CPU provider: vector kernels compiled by Numba, on one thread pool."""

from math import prod

import numpy as np

from minicaffe.ops.base import Ops, Shape
from minicaffe.ops.cpu import elementwise, indexing, planes, tape
from minicaffe.ops.cpu import lrn as normalisation
from minicaffe.ops.cpu.conv import choose as convolution
from minicaffe.ops.cpu.matmul import choose as products
from minicaffe.system import aligned_zeros


class CpuOps(Ops):
    on_host = True

    def zeros(self, shape: Shape) -> np.ndarray:
        return aligned_zeros(prod(shape), self.dtype).reshape(shape)

    def upload(self, host: np.ndarray, out: np.ndarray) -> None:
        np.copyto(out, host)

    def download(self, array: np.ndarray, host: np.ndarray) -> None:
        np.copyto(host, array)

    record = staticmethod(tape.record)
    call = staticmethod(tape.run)
    map = staticmethod(elementwise.apply)
    matmul = staticmethod(products.matmul)
    gather = staticmethod(indexing.gather)
    scatter = staticmethod(indexing.scatter)
    convolve = staticmethod(convolution.convolve)
    convolve_data_grad = staticmethod(convolution.data_grad)
    convolve_weight_grad = staticmethod(convolution.weight_grad)
    max_pool = staticmethod(planes.max_pool)
    sum_pool = staticmethod(planes.sum_pool)
    sum_pool_grad = staticmethod(planes.sum_pool_grad)
    lrn = staticmethod(normalisation.lrn)
    lrn_grad = staticmethod(normalisation.lrn_grad)
