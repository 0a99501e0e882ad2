"""The seam between layers and devices: the operations that every provider has.

Arrays are the provider's own (NumPy arrays, or tensors), and the caller allocates every result.
Above the seam, code may use only what both kinds share and what makes a view: `.shape`,
`.reshape` of a contiguous array, `.T` of a matrix, `.swapaxes`, and slicing with positive steps.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from minicaffe.ops.formula import Formula, identity

Array = Any
Shape = tuple[int, ...]


class Window(NamedTuple):
    """A sliding window, with one entry for each spatial axis.

    Output o reads inputs o·stride − pad + t·dilation for t below kernel. The arrays' shapes say
    how many outputs there are, and a window may overhang the padded input.
    """

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape


class _Checks(threading.local):
    handler: Any = None


_checks = _Checks()


class Ops(ABC):
    """A provider. Every array that it computes on has the element type `dtype`."""

    on_host: bool
    """True if its arrays are NumPy arrays, so that a blob needs no second copy."""

    def __init__(self, dtype: Any = np.float32) -> None:
        self.dtype = np.dtype(dtype)

    @abstractmethod
    def zeros(self, shape: Shape) -> Array:
        """Allocate."""

    @abstractmethod
    def upload(self, host: np.ndarray, out: Array) -> None:
        """Copy from the host. The caller may reuse `host` at once."""

    @abstractmethod
    def download(self, array: Array, host: np.ndarray) -> None:
        """Copy to the host."""

    @abstractmethod
    def map(
        self, formula: Formula, *inputs: Any, out: Any = (), sums: Any = (), peaks: Any = ()
    ) -> None:
        """Apply an elementwise formula in one pass.

        Inputs are numbers or arrays, strided or not, and all arrays broadcast together as in
        NumPy. `out`, `sums` and `peaks` are each an array or a tuple of arrays, and take the
        formula's results in that order:

        - `out` is overwritten. It has the full shape, and may be one of the inputs.
        - `sums` is added to, and `peaks` is raised to, the total or maximum of the result over
          the axes along which it is broadcast. Fill it first to start afresh.

        Define a formula once, at module level: its compiled form is found by identity.
        """

    @abstractmethod
    def matmul(self, a: Array, b: Array, out: Array, accumulate: bool = False) -> None:
        """Set or add `a` (M, K) times `b` (K, N) to `out` (M, N). `a` and `b` may be `.T` views."""

    @abstractmethod
    def gather(self, x: Array, index: Array, out: Array) -> None:
        """out[a, m, c] = x[a, index[a, m], c], or 0 where the index is out of range.

        All are contiguous. `index` holds whole numbers as floats, in one row or in A rows.
        """

    @abstractmethod
    def scatter(self, x: Array, index: Array, out: Array, accumulate: bool = True) -> None:
        """Add x[a, m, c] to out[a, index[a, m], c], skipping indices out of range.

        Without `accumulate` it is assigned, and the last m wins. Nothing else in `out` changes.
        """

    @abstractmethod
    def convolve(
        self, x: Array, w: Array, bias: Array, y: Array, window: Window, rectify: bool = False
    ) -> None:
        """Cross-correlate `x` (N, C, ...) with `w` (K, C/groups, ...) into `y` (N, K, ...).

        `bias` is (K,) or None, and `rectify` clamps the result at 0.
        """

    @abstractmethod
    def convolve_data_grad(self, dy: Array, w: Array, dx: Array, window: Window) -> None:
        """Overwrite `dx` with the gradient of `convolve`'s input."""

    @abstractmethod
    def convolve_weight_grad(self, x: Array, dy: Array, dw: Array, window: Window) -> None:
        """Add the gradient of `convolve`'s weights to `dw`."""

    @abstractmethod
    def max_pool(self, x: Array, y: Array, index: Array, window: Window) -> None:
        """Take each window's first maximum over (N, C, H, W), skipping NaN and padding.

        `index`, unless None, receives h·W + w. A window with nothing above −inf gives index −1
        and its first value, or 0 if it lies wholly outside the image.
        """

    @abstractmethod
    def sum_pool(self, x: Array, scale: Array, y: Array, window: Window) -> None:
        """Sum each window over (N, C, H, W) and multiply by `scale`, which is (OH, OW)."""

    @abstractmethod
    def sum_pool_grad(self, dy: Array, scale: Array, dx: Array, window: Window) -> None:
        """Overwrite `dx` with the gradient of `sum_pool`'s input."""

    @abstractmethod
    def lrn(self, x: Array, y: Array, size: int, alpha: float, beta: float, k: float) -> None:
        """y = x·(k + alpha·Σx²)^−beta, summing over `size` channels of (N, C, H, W)."""

    @abstractmethod
    def lrn_grad(
        self, x: Array, dy: Array, dx: Array, size: int, alpha: float, beta: float, k: float
    ) -> None:
        """Overwrite `dx` with the gradient of `lrn`'s input."""

    def check(self, faults: Array, explain: Callable[[], Exception]) -> None:
        """Raise what `explain` returns if `faults`, an array of one element, is not 0.

        The test may be put off, so whatever follows must be safe on faulty values.
        """
        if _checks.handler:
            _checks.handler(faults, explain)
        elif faults.item() != 0:
            raise explain()

    @contextmanager
    def postponing(self, handler: Callable[..., None]) -> Iterator[None]:
        """Hand this thread's `check` calls to a function instead."""
        before, _checks.handler = _checks.handler, handler
        try:
            yield
        finally:
            _checks.handler = before

    def record(
        self, work: Callable[[], None], loans: Sequence[Callable[[], np.ndarray]] = ()
    ) -> Callable[[], None] | None:
        """Capture the operations of `work` without running them, and return a function that does,
        or None if that cannot be done. `loans` return host arrays that move between replays."""
        return None

    def call(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call a function that looks at host arrays. A recording on the host calls it again."""
        function(*arguments)

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the work that has been queued."""

    def copy(self, x: Array, out: Array) -> None:
        """Copy between views of any strides, broadcasting `x`."""
        self.map(identity, x, out=out)

    def fill(self, out: Array, value: float = 0.0) -> None:
        self.map(identity, value, out=out)

    def asarray(self, values: np.ndarray | Sequence[float]) -> Array:
        """Make a constant of the provider's kind. Call it in `reshape`, not in a pass."""
        host = np.asarray(values, self.dtype)
        array = self.zeros(host.shape)
        self.upload(host, array)
        return array


def permuted(array: Array, order: Sequence[int]) -> Array:
    """A view whose axis i is the array's axis `order[i]`."""
    axes = list(range(len(order)))
    for position, axis in enumerate(order):
        found = axes.index(axis)
        array = array.swapaxes(position, found)
        axes[position], axes[found] = axes[found], axes[position]
    return array
