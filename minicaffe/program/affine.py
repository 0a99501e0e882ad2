"""Telling that traced formulas only scale and shift each channel."""

from collections.abc import Collection
from math import prod
from typing import cast

import numpy as np

from minicaffe.ops.formula import Expression
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View

Line = tuple[np.ndarray | float, np.ndarray | float]
"""A scale and a shift, each a number or a value for each channel."""
Given = float | np.ndarray | View | None
"""A formula's operand: a number, a value for each channel, an array like the result, or with None
the result so far."""


def is_whole(view: View) -> bool:
    return view.offset == 0 and view.size == view.storage.count and view.is_contiguous


def line_of(expression: Expression, operands: list[Given], start: Line) -> Line | None:
    """A formula of `start` as one finite scale and shift, if it is such."""

    def apply(op: str, *values: Line | np.ndarray | float | None) -> object:
        if op == "neg":
            op, values = "mul", (*values, -1.0)
        if op not in ("add", "sub", "mul", "div") or any(value is None for value in values):
            return None
        a, b = values
        if isinstance(b, tuple) and op != "div" and not isinstance(a, tuple):
            a, b, op = ((-b[0], -b[1]), a, "add") if op == "sub" else (b, a, op)
        if isinstance(b, tuple) or b is None or a is None:
            return None
        combine = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}[op]
        if not isinstance(a, tuple):
            return combine(a, b)
        return a[0] if op in ("add", "sub") else combine(a[0], b), combine(a[1], b)

    inputs = [start if x is None else None if isinstance(x, View) else x for x in operands]
    with np.errstate(all="ignore"):
        [result] = expression.evaluate(cast("list[object]", inputs), apply)
        is_line = isinstance(result, tuple) and np.isfinite(result[0] + result[1]).all()
    return cast(Line, result) if is_line else None


def given(operand: object, y: View, out: View, constants: Collection[Storage]) -> list[Given]:
    """What an operand of a map into `out` is to the result so far, y (N, C, ...), in a list that
    is empty if it cannot be used."""
    if type(operand) is not View:
        return [float(operand)] if isinstance(operand, int | float | np.generic) else []
    if operand.storage not in constants:
        fits = operand.shape == out.shape and out.size == y.size and is_whole(operand)
        is_y = operand.storage is y.storage
        return [None if is_y else operand.reshape(y.shape)] if fits else []
    if operand.size == 1:
        return [float(operand.read().item())]
    channels, pixels = y.shape[1], prod(y.shape[2:])
    axis = operand.shape.index(channels) - len(operand.shape) if channels in operand.shape else 0
    is_lined_up = axis and operand.size == channels and prod(out.shape[axis:]) == channels * pixels
    return [operand.read().reshape(-1).astype(np.float64)] if is_lined_up else []
