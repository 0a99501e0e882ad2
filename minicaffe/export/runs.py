"""Finding the runs of layers that one layer can replace, from the operations that they ask for."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, cast

import numpy as np

from minicaffe.layers.common.inner_product import InnerProduct
from minicaffe.layers.vision.convolution import Convolution
from minicaffe.net import Net
from minicaffe.net.recording import record
from minicaffe.net.step import Step
from minicaffe.ops import Op
from minicaffe.ops.formula import Formula, trace
from minicaffe.ops.view import View
from minicaffe.program import Tracer
from minicaffe.program.affine import Line, given, is_whole, line_of
from minicaffe.program.constants import fold_constants

# x·scale + shift loses the digits that the shift cancels, which (x − mean)·scale keeps.
_LARGEST_SHIFT = 256


class Run(NamedTuple):
    """Steps that each read the one before, and the two blobs of the layer that does their work."""

    steps: list[Step]
    has_product: bool
    """The first step takes the blobs as its weights and bias. Otherwise a Scale takes them."""
    blobs: list[np.ndarray]


def find_runs(net: Net, kept: Collection[str]) -> Iterator[Run]:
    """The runs of a CPU net whose loss of inner blobs nobody can see. `kept` blobs are read."""
    taken: set[Step] = set()
    for step in net.steps:
        is_free = step not in taken and _is_simple(step)
        if is_free and (run := _product_run(net, step, kept) or _scale_run(net, step, kept)):
            with np.errstate(over="ignore"):
                run.blobs[:] = [array.astype(np.float32, copy=False) for array in run.blobs]
            if all(np.isfinite(array).all() for array in run.blobs):
                taken.update(run.steps)
                yield run


def _is_simple(step: Step) -> bool:
    is_single = len(step.bottom) == len(step.top) == 1 and step.top[0].count > 0
    return is_single and step.traced and not any(step.loss_weights)


def _operations(net: Net, step: Step) -> list[Op]:
    return record(cast(Tracer, net.passes.ops), [step])


def _after(step: Step, ops: list[Op], y: View, line: Line) -> Line | None:
    """`line` followed by some of a step's operations on y (N, C, ...), if that is a line too."""
    weights = {blob.data_storage for blob in step.layer.blobs}
    ops, constants = fold_constants(ops, {y.storage}, weights, ())
    for op in ops:
        if op.name != "map" or op.totals or len(op.outputs) != 1:
            return None
        out = op.writes()[0]
        operands = [each for x in op.inputs for each in given(x, y, out, constants)]
        if not (is_whole(out) and out.size == y.size and len(operands) == len(op.inputs)):
            return None
        found = line_of(trace(cast(Formula, op.settings[0]), len(operands)), operands, line)
        if found is None:
            return None
        y, line = out.reshape(y.shape), found
    return line if y.storage is step.top[0].data_storage else None


def _through(net: Net, step: Step, shape: tuple[int, ...], line: Line) -> Line | None:
    """Only a layer that can run in place is asked. Others, such as a Crop, may be a mere copy at
    the present shapes alone."""
    if not (_is_simple(step) and step.layer.in_place) or step.layer.aliases_bottom:
        return None
    return _after(step, _operations(net, step), View(step.bottom[0].data_storage, shape), line)


def _followers(
    net: Net, step: Step, shape: tuple[int, ...], line: Line, kept: Collection[str]
) -> Iterator[tuple[Step, Line]]:
    """The steps that go on scaling and shifting a step's top, each with the line so far.

    The net's Splits leave each top one reader at most.
    """
    top = step.top[0]
    for later in net.steps[net.steps.index(step) + 1 :]:
        if top in later.bottom:
            is_lost = top not in later.top and top.name in kept
            if is_lost or (found := _through(net, later, shape, line)) is None:
                return
            top, line = later.top[0], found
            yield later, line


def _product_run(net: Net, step: Step, kept: Collection[str]) -> Run | None:
    layer = step.layer
    if not isinstance(layer, Convolution | InnerProduct) or step.in_place:
        return None
    product, *rest = _operations(net, step)
    if product.name not in ("convolve", "convolve_data_grad", "matmul"):
        return None
    _, w, *others = cast("tuple[View, ...]", product.inputs)
    y, bias = product.writes()[0], others[0] if others else None
    start = 1.0, 0.0 if bias is None else bias.read().astype(np.float64)
    if w.storage is not layer.blobs[0].data_storage or not (own := _after(step, rest, y, start)):
        return None
    found = list(_followers(net, step, y.shape, own, kept))
    if not found:
        return None
    scale, shift = (np.full(y.shape[1], values, np.float64) for values in found[-1][1])
    weights = layer.blobs[0].read().copy()
    if product.name == "convolve":  # (K, C/groups, ...)
        factors = scale[:, None]
    elif product.name == "matmul":  # (C, K), however it is stored
        factors = scale[None]
    else:  # (C, K/groups, ...)
        factors = scale.reshape(-1, w.shape[1])
        factors = factors.repeat(w.shape[0] // len(factors), axis=0)
    with np.errstate(all="ignore"):
        w.over(weights)[...] *= factors.reshape(factors.shape + (1,) * (len(w.shape) - 2))
    return Run([step, *(each for each, _ in found)], True, [weights, shift])


def _scale_run(net: Net, step: Step, kept: Collection[str]) -> Run | None:
    shape = step.bottom[0].shape
    if len(shape) < 2 or not step.layer.blobs:
        return None
    if (line := _through(net, step, shape, (1.0, 0.0))) is None:
        return None
    steps = [step]
    for later, so_far in _followers(net, step, shape, line, kept):
        # Other blobs may share the bottom's data, and must see the same changes in place.
        is_next = net.steps.index(later) == net.steps.index(steps[-1]) + 1
        if step.in_place and not (is_next and later.in_place):
            break
        steps.append(later)
        line = so_far
    is_done = len(steps) == 1 and step.type in ("Scale", "Bias")
    if is_done or np.abs(line[1]).max() > _LARGEST_SHIFT:
        return None
    return Run(steps, False, [np.full(shape[1], values, np.float64) for values in line])
