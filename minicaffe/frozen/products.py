"""Convolutions and inner products on packed weights, each with the formulas that follow it."""

from collections.abc import Callable, Collection
from functools import lru_cache
from math import inf
from typing import cast

import numpy as np

from minicaffe.ops import Op, Window
from minicaffe.ops.cpu import Epilogue, Filters
from minicaffe.ops.formula import Formula, Term, rectified, results_of, trace
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View
from minicaffe.program.affine import Given, Line, given, is_whole, line_of

Pack = Callable[[View, int], Filters]
"""Gives the packed form of weights (K, C/groups, kh, kw), for a number of groups."""

_ONE_TAP = Window((1, 1), (1, 1), (0, 0), (1, 1))
_COSTLY = {"exp", "log", "tanh"}  # They would be compiled once for every vector of a tile.
_MOST_NODES = 12


@lru_cache(maxsize=1024)
def _chained(inner: Formula | None, count: int, outer: Formula, wiring: str) -> Formula:
    """`outer` after `inner`, which has `count` operands besides the sums. Each letter of `wiring`
    gives `outer` the result so far (y), the next operand (o), or the number 1."""

    def formula(y: Term, *operands: Term) -> tuple[Term, ...]:
        y, own = results_of(inner, y, *operands[:count])[0] if inner else y, iter(operands[count:])
        wired = [y if wire == "y" else next(own) if wire == "o" else 1.0 for wire in wiring]
        return results_of(outer, *cast("list[Term]", wired))

    return formula


class _Product:
    """One, while formulas may still join it."""

    def __init__(self, op: Op, x: View, filters: Filters, y: View, window: Window) -> None:
        self.op, self.x, self.filters, self.y, self.window = op, x, filters, y, window
        self.line: Line = 1.0, 0.0
        self.formula: Formula | None = None
        self.operands: list[float | np.ndarray | View] = []
        self.low = -inf

    def take(self, formula: Formula, operands: list[Given]) -> bool:
        """Follow what it does already with a formula, if that can be."""
        if self.low == 0:
            return False
        if formula is rectified:
            self.low = 0.0
            return True
        expression = trace(formula, len(operands))
        line = None if self.formula else line_of(expression, operands, self.line)
        if line:
            self.line = line
            return True
        is_one = [isinstance(x, float) and x == 1 for x in operands]
        wiring = "".join(
            "y" if x is None else "1" if one else "o"
            for x, one in zip(operands, is_one, strict=True)
        )
        if "1" in wiring and not expression.nodes:
            return False
        own = self.operands + [
            x for x, w in zip(operands, wiring, strict=True) if w == "o" and x is not None
        ]
        whole = _chained(self.formula, len(self.operands), formula, wiring)
        nodes = trace(whole, 1 + len(own)).nodes
        is_cheap = len(nodes) <= _MOST_NODES and _COSTLY.isdisjoint(op for op, _ in nodes)
        if is_cheap and sum(isinstance(x, View) for x in own) <= 1:
            self.formula, self.operands = whole, own
        return self.formula is whole

    def finished(self, halved: bool) -> Op:
        def per_channel(values: np.ndarray | float) -> View:
            return View.of(np.full(self.y.shape[1], values, self.y.storage.dtype))

        own = [per_channel(x) if isinstance(x, np.ndarray) else x for x in self.operands]
        like_y = next((i for i, x in enumerate(self.operands) if isinstance(x, View)), None)
        epilogue = Epilogue(self.formula and trace(self.formula, 1 + len(own)), like_y)
        inputs = self.x, self.low, *map(per_channel, self.line), *own
        settings = self.filters, self.window, epilogue, halved
        return Op("packed_convolve", inputs, (self.y,), (), settings, self.op.blame)


def _product(op: Op, weights: Collection[Storage], pack: Pack) -> _Product | None:
    if op.name not in ("convolve", "matmul") or not op.outputs:
        return None
    x, w, *rest = cast("tuple[View, ...]", op.inputs)
    y, bias = op.writes()[0], rest[0] if rest else None
    is_fixed = w.storage in weights and (bias is None or bias.storage in weights)
    if not (is_fixed and is_whole(x) and is_whole(y) and x.storage is not y.storage):
        return None
    if op.name == "matmul":
        x, y = (each.reshape((*each.shape, 1, 1)) for each in (x, y))
        return _Product(op, x, pack(w.T[..., None, None], 1), y, _ONE_TAP)
    if len(x.shape) != 4:
        return None
    product = _Product(op, x, pack(w, x.shape[1] // w.shape[1]), y, cast(Window, op.settings[0]))
    product.line = 1.0, 0.0 if bias is None else bias.read().astype(np.float64)
    return product


def join_products(
    ops: list[Op],
    weights: Collection[Storage],
    constants: Collection[Storage],
    kept: Collection[Storage],
    pack: Pack,
    halved: bool,
) -> list[Op]:
    """Replace each product of fixed weights, and the maps right after it, by one operation."""
    last_read = {view.storage: index for index, op in enumerate(ops) for view in op.reads()}

    def joins(product: _Product, op: Op, index: int) -> bool:
        if op.name != "map" or op.totals or len(op.outputs) != 1:
            return False
        y, out = product.y, op.writes()[0]
        is_spent = y.storage not in kept and last_read.get(y.storage) == index
        if not (is_whole(out) and out.size == y.size and (out.storage is y.storage or is_spent)):
            return False
        operands = [each for x in op.inputs for each in given(x, y, out, constants)]
        others = [x.storage for x in (product.x, *product.operands, *operands) if type(x) is View]
        is_usable = len(operands) == len(op.inputs) and any(x is None for x in operands)
        if not (is_usable and out.storage not in others):
            return False
        if is_taken := product.take(cast(Formula, op.settings[0]), operands):
            product.y = out.reshape(y.shape)
        return is_taken

    joined: list[Op | _Product] = []
    for index, op in enumerate(ops):
        if not (joined and isinstance(last := joined[-1], _Product) and joins(last, op, index)):
            joined.append(_product(op, weights, pack) or op)
    return [each.finished(halved) if isinstance(each, _Product) else each for each in joined]
