"""Checking a device against the CPU: every operation, and then a small net on synthetic data."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from minicaffe.errors import DataError
from minicaffe.layers import Context
from minicaffe.ops import Array, Ops, Provider, Slot, Window
from minicaffe.ops import formula as f
from minicaffe.ops.cpu import CpuOps
from minicaffe.ops.view import View
from minicaffe.program import Call, Pass, Tracer
from minicaffe.random import Random
from minicaffe.runtime import Device
from minicaffe.solver import Solver, get_solver

STEPS = 6  # enough for a graph to be captured, tried and replayed
Results = list[np.ndarray]


class Outcome(NamedTuple):
    """How one operation, or "training" or "inference", compared with the CPU's."""

    name: str
    passed: bool
    detail: str


def check_device(ops: Provider, tf32: bool = False) -> Iterator[Outcome]:
    """Compare a provider's results with the CPU's. `tf32` says that its products may round."""
    cases: dict[str, Callable[[Provider], Results]]
    cases = {name: partial(_operation, case) for name, case in OPERATIONS.items()}
    cases |= {"training": _training, "inference": _inference}
    for name, run in cases.items():
        expected = run(CpuOps())
        try:
            error = max(map(_difference, run(ops), expected))
        except Exception as fault:  # A broken driver may raise anything; the rest still count.
            yield Outcome(name, False, f"{type(fault).__name__}: {fault}")
            continue
        limit = 1e-4 if name in OPERATIONS else 1e-3
        if tf32 and name.startswith(("matmul", "convolve", "training", "inference")):
            limit *= 50
        yield Outcome(name, error <= limit, f"differs by {error:.1e}, of {limit:.0e} allowed")


def _difference(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest error, as a share of the largest value."""
    error = np.abs(found - expected).max() / (np.abs(expected).max() or 1)
    return float(error) if np.isfinite(error) else np.inf


class _Arrays:
    """Makes a case's arrays, the same on every device, and keeps them all to be compared."""

    def __init__(self) -> None:
        self.made: list[View] = []
        self._random = np.random.default_rng(0)

    def of(self, values: np.ndarray) -> Array:
        self.made.append(View.of(values.astype(np.float32)))
        return self.made[-1]

    def __call__(self, *shape: int) -> Array:
        return self.of(self._random.standard_normal(shape))

    def whole(self, low: int, high: int, *shape: int) -> Array:
        return self.of(self._random.integers(low, high, shape))


Case = Callable[[Ops, _Arrays], None]


def _operation(case: Case, provider: Provider) -> Results:
    tracer, new = Tracer(provider), _Arrays()
    program = Pass([Call(partial(case, tracer, new), traced=True)], tracer)
    try:
        program.run()
        program.wait()
    except DataError as error:
        return [np.array(error.args, float)]
    return [view.read().copy() for view in new.made]


def _every_operator(x: f.Term, y: f.Term, s: f.Term) -> f.Terms:
    chosen = f.where((x < y) & ~(x >= s) | (x > 1), f.exp(x), f.log(abs(y) + 1))
    steps = f.where((f.floor(x) == 0) | (y <= -1), 1, 0) + f.where(f.floor(y) != 0, 2, 0)
    return f.tanh(chosen) / f.sqrt(y * y + s) - steps, -x * y, x + y


def _map(ops: Ops, new: _Arrays) -> None:
    x, y, out = new(3, 37, 90), new(90, 37).T, new(3, 37, 90)
    ops.map(_every_operator, x, y, Slot(0.5), out=out, sums=new(37, 1), peaks=new(3, 1, 1))


def _matmul(ops: Ops, new: _Arrays) -> None:
    ops.matmul(new(33, 70), new(70, 45), new(33, 45))
    ops.matmul(new(70, 33).T, new(45, 70).T, new(33, 45), accumulate=True)


def _gather(ops: Ops, new: _Arrays) -> None:
    for rows in (5, 1):
        ops.gather(new(5, 9, 3), new.whole(-2, 11, rows, 30), new(5, 30, 3))


def _scatter(ops: Ops, new: _Arrays) -> None:
    for accumulate in (True, False):
        ops.scatter(new(5, 30, 3), new.whole(-2, 11, 5, 30), new(5, 9, 3), accumulate)
    ops.scatter(new(5, 1, 3), new.whole(-2, 11, 5, 1), new(5, 9, 3), accumulate=False)


def _convolutions(new: _Arrays) -> Iterator[tuple[Array, Array, Array, Window]]:
    """x, w, y and the window of a plain, a grouped and dilated, and a depthwise convolution."""
    for inputs, stride, dilation, side in ((8, 1, 1, 11), (4, 2, 2, 5), (1, 2, 1, 6)):
        window = Window((3, 3), (stride, stride), (1, 1), (dilation, dilation))
        yield new(2, 8, 11, 11), new(8, inputs, 3, 3), new(2, 8, side, side), window


def _convolve(ops: Ops, new: _Arrays) -> None:
    for x, w, y, window in _convolutions(new):
        ops.convolve(x, w, new(8), y, window)


def _convolve_data_grad(ops: Ops, new: _Arrays) -> None:
    for dx, w, dy, window in _convolutions(new):
        ops.convolve_data_grad(dy, w, dx, window)


def _convolve_weight_grad(ops: Ops, new: _Arrays) -> None:
    for index, (x, dw, dy, window) in enumerate(_convolutions(new)):
        ops.convolve_weight_grad(x, dy, dw, window, accumulate=index > 0)


_POOL = Window((3, 3), (2, 2), (1, 1), (1, 1))  # The last window of each axis overhangs.
_X, _Y = (2, 7, 10, 12), (2, 7, 6, 7)


def _max_pool(ops: Ops, new: _Arrays) -> None:
    with_ties = new.whole(-4, 2, *_X)
    ops.max_pool(with_ties, new(*_Y), new(*_Y), _POOL)


def _lrn_grad(ops: Ops, new: _Arrays) -> None:
    ops.lrn_grad(new(*_X), new(*_X), new(*_X), new(*_X), 5, 0.1, 0.75, 2.0)


def _check(ops: Ops, new: _Arrays) -> None:
    """The second of these, and only that, must raise."""
    for faults in (0, 1):
        ops.check(new.of(np.full(1, faults)), partial(DataError, faults))


def _host(ops: Ops, new: _Arrays) -> None:
    x, y = new(5, 7), new(5, 7)
    ops.copy(new(5, 7), x)
    ops.host(np.negative, x, out=y)
    ops.copy(y, new(5, 7))


OPERATIONS: dict[str, Case] = {
    "map": _map,
    "matmul": _matmul,
    "gather": _gather,
    "scatter": _scatter,
    "convolve": _convolve,
    "convolve_data_grad": _convolve_data_grad,
    "convolve_weight_grad": _convolve_weight_grad,
    "max_pool": _max_pool,
    "sum_pool": lambda ops, new: ops.sum_pool(new(*_X), new(*_Y[2:]), new(*_Y), _POOL),
    "sum_pool_grad": lambda ops, new: ops.sum_pool_grad(new(*_Y), new(*_Y[2:]), new(*_X), _POOL),
    "lrn": lambda ops, new: ops.lrn(new(*_X), new(*_X), 5, 0.1, 0.75, 2.0),
    "lrn_grad": _lrn_grad,
    "check": _check,
    "host": _host,
}

# It is smooth, since rounding could tip a ReLU or a maximum the other way and move a gradient.
_SOLVER = """
base_lr: 0.05 lr_policy: "inv" gamma: 0.3 power: 1 momentum: 0.9 weight_decay: 0.01 random_seed: 1
net_param {
  input: ["x", "label"] input_shape { dim: [8, 3, 9, 9] } input_shape { dim: 8 }
  layer { name: "conv" type: "Convolution" bottom: "x" top: "conv" convolution_param {
          num_output: 4 kernel_size: 3 bias_term: false weight_filler { type: "xavier" } } }
  layer { name: "norm" type: "BatchNorm" bottom: "conv" top: "conv" }
  layer { name: "tanh" type: "TanH" bottom: "conv" top: "conv" }
  layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
  layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc"
          inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }
}"""


def _fed_solver(provider: Provider) -> Iterator[Solver]:
    """The same solver again and again, each time with a new batch."""
    solver = get_solver(_SOLVER, context=Context(device=Device(provider), stream=Random()))
    random = np.random.default_rng(0)
    for _ in range(STEPS):
        x, label = random.standard_normal((8, 3, 9, 9)), random.integers(5, size=8)
        solver.net.set_inputs({"x": x, "label": label})
        yield solver


def _training(provider: Provider) -> Results:
    found = []
    for solver in _fed_solver(provider):
        solver.step(1)
        found += [each.blob.read().copy() for each in solver.net.learnables]
    return found


def _inference(provider: Provider) -> Results:
    return [solver.net.forward(end="fc")["fc"].copy() for solver in _fed_solver(provider)]
