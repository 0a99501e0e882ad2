"""The seam between layers and devices: the operations, and what a provider of them does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.ops.array import Array, DType, Element, Operand, Shape, Variadic, Window
from minicaffe.ops.formula import Formula, identity
from minicaffe.ops.op import Op
from minicaffe.ops.view import View

Arrays = Array | tuple[Array, ...]


class Ops(ABC):
    """What layers compute with. The caller allocates every result, with element type `dtype`.

    Each method describes itself as an `Op` and hands that to `submit`. A provider runs it at once,
    and a tracer adds it to a program.
    """

    def __init__(self, dtype: DType | type[Element] = np.float32) -> None:
        self.dtype: DType = np.dtype(dtype)

    @abstractmethod
    def submit(self, op: Op) -> None: ...

    @abstractmethod
    def zeros(self, shape: Shape) -> Array:
        """Allocate. Call it in `reshape`, not in a pass."""

    @abstractmethod
    def asarray(self, values: ArrayLike) -> Array:
        """Make a constant. Call it in `reshape`, not in a pass."""

    def map(
        self,
        formula: Formula,
        *inputs: Operand,
        out: Arrays = (),
        sums: Arrays = (),
        peaks: Arrays = (),
    ) -> None:
        """Apply an elementwise formula in one pass.

        Inputs are numbers, slots or arrays, strided or not. All arrays broadcast together as in
        NumPy. `out`, `sums` and `peaks` are each an array or a tuple of arrays, and take the
        formula's results in that order:

        - `out` is overwritten. It has the full shape, and may be one of the inputs.
        - `sums` is added to, and `peaks` is raised to, the total or maximum of the result over
          the axes along which it is broadcast. Fill it first to start afresh.

        Define a formula once, at module level: its compiled form is found by identity.
        """
        out = out if isinstance(out, tuple) else (out,)
        sums = sums if isinstance(sums, tuple) else (sums,)
        peaks = peaks if isinstance(peaks, tuple) else (peaks,)
        self.submit(Op("map", inputs, out, sums + peaks, (formula, len(sums))))

    def copy(self, x: Array, out: Array) -> None:
        """Copy between views of any strides, broadcasting `x`."""
        self.map(identity, x, out=out)

    def fill(self, out: Array, value: float = 0.0) -> None:
        self.map(identity, value, out=out)

    def matmul(self, a: Array, b: Array, out: Array, accumulate: bool = False) -> None:
        """Set or add `a` (M, K) times `b` (K, N) to `out` (M, N). `a` and `b` may be `.T` views."""
        self.submit(_set_or_added("matmul", (a, b), out, accumulate))

    def gather(self, x: Array, index: Array, out: Array) -> None:
        """out[a, m, c] = x[a, index[a, m], c], or 0 where the index is out of range.

        All are contiguous. `index` holds whole numbers as floats, in one row or in A rows.
        """
        self.submit(Op("gather", (x, index), (out,)))

    def scatter(self, x: Array, index: Array, out: Array, accumulate: bool = True) -> None:
        """Add x[a, m, c] to out[a, index[a, m], c], skipping indices out of range.

        Without `accumulate` it is assigned, and the last m wins. Nothing else in `out` changes.
        """
        self.submit(Op("scatter", (x, index), (), (out,), (accumulate,)))

    def convolve(self, x: Array, w: Array, bias: Array | None, y: Array, window: Window) -> None:
        """Cross-correlate `x` (N, C, ...) with `w` (K, C/groups, ...) into `y` (N, K, ...).

        `bias` is (K,). The Op has a further setting, with which fusion has the result rectified.
        """
        self.submit(Op("convolve", (x, w, bias), (y,), (), (window, False)))

    def convolve_data_grad(self, dy: Array, w: Array, dx: Array, window: Window) -> None:
        """Overwrite `dx` with the gradient of `convolve`'s input."""
        self.submit(Op("convolve_data_grad", (dy, w), (dx,), (), (window,)))

    def convolve_weight_grad(
        self, x: Array, dy: Array, dw: Array, window: Window, accumulate: bool = True
    ) -> None:
        """Add or set the gradient of `convolve`'s weights to `dw`."""
        self.submit(_set_or_added("convolve_weight_grad", (x, dy), dw, accumulate, window))

    def max_pool(self, x: Array, y: Array, index: Array | None, window: Window) -> None:
        """Take each window's first maximum over (N, C, H, W), skipping NaN and padding.

        `index`, unless None, receives h·W + w. A window with nothing above −inf gives index −1
        and its first value, or 0 if it lies wholly outside the image.
        """
        self.submit(Op("max_pool", (x,), (y, index), (), (window,)))

    def sum_pool(self, x: Array, scale: Array, y: Array, window: Window) -> None:
        """Sum each window over (N, C, H, W) and multiply by `scale`, which is (OH, OW)."""
        self.submit(Op("sum_pool", (x, scale), (y,), (), (window,)))

    def sum_pool_grad(self, dy: Array, scale: Array, dx: Array, window: Window) -> None:
        """Overwrite `dx` with the gradient of `sum_pool`'s input."""
        self.submit(Op("sum_pool_grad", (dy, scale), (dx,), (), (window,)))

    def lrn(self, x: Array, y: Array, size: int, alpha: float, beta: float, k: float) -> None:
        """y = x·(k + alpha·Σx²)^−beta, summing over `size` channels of (N, C, H, W)."""
        self.submit(Op("lrn", (x,), (y,), (), (size, alpha, beta, k)))

    def lrn_grad(
        self,
        x: Array,
        y: Array,
        dy: Array,
        dx: Array,
        size: int,
        alpha: float,
        beta: float,
        k: float,
    ) -> None:
        """Overwrite `dx` with the gradient of `lrn`'s input."""
        self.submit(Op("lrn_grad", (x, y, dy), (dx,), (), (size, alpha, beta, k)))

    def check(self, faults: Array, explain: Callable[[], Exception]) -> None:
        """Raise what `explain` returns if `faults`, an array of one element, is not 0.

        A device puts the test off, so whatever follows must be safe on faulty values.
        """
        self.submit(Op("check", (faults,), (), (), (explain,)))

    def host(self, function: Variadic[object], *inputs: Array, out: Arrays = ()) -> None:
        """Call `function(*inputs, *out)` with NumPy arrays, on every run.

        It must overwrite all of `out`, and touch no other array or blob of the net.
        """
        self.submit(Op("host", inputs, out if isinstance(out, tuple) else (out,), (), (function,)))


def _set_or_added(
    name: str, inputs: tuple[Array, ...], out: Array, accumulate: bool, *settings: object
) -> Op:
    """An operation whose last setting says whether it adds to its result."""
    outputs, totals = ((), (out,)) if accumulate else ((out,), ())
    return Op(name, inputs, outputs, totals, (*settings, accumulate))


class Keyed(Protocol):
    """Something that a program depends on. Its `program_key` changes whenever that matters."""

    @property
    def program_key(self) -> object: ...


class Executable(ABC):
    """Operations on views, made ready to run again and again."""

    watched: list[Keyed]
    """What it depends on besides the storages."""

    @abstractmethod
    def run(self) -> Op | None:
        """Run them. Return the check that failed, if that can be told without waiting."""

    def wait(self) -> Op | None:
        """Return a check that has failed and not been reported."""
        return None


class Provider(Ops):
    """Runs operations on a device: one at a time on its own arrays, or compiled together."""

    on_host: bool
    """Its arrays are NumPy arrays, so that a storage needs no second copy."""

    @abstractmethod
    def compile(self, ops: Sequence[Op]) -> Executable:
        """Prepare operations on views, none of them "host"."""

    @abstractmethod
    def array(self, view: View) -> Array:
        """The provider's own array for a view, which now holds the storage's contents."""

    def for_net(self) -> "Provider":
        """The same provider with plans and working space of its own, which go when it does."""
        return self

    def synchronize(self) -> None:
        """Wait for the work that has been queued."""
