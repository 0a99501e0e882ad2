"""Formulas on NumPy arrays, for work on the host that shares them with kernels or ONNX graphs."""

import numpy as np
from numpy.typing import DTypeLike

from minicaffe.ops.formula import Formula, trace

_NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
_NAMES |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_NAMES |= {"eq": "equal", "ne": "not_equal"}
_NAMES |= {name: f"logical_{name}" for name in ("and", "or", "not")}


def evaluate(
    formula: Formula, *operands: np.ndarray | float, dtype: DTypeLike = np.float32
) -> list[np.ndarray]:
    """A formula's results, rounded after every operation. Overflow gives infinities."""

    def apply(op: str, *values: np.ndarray | float) -> np.ndarray:
        return getattr(np, _NAMES.get(op, op))(*[np.asarray(value, dtype) for value in values])

    with np.errstate(all="ignore"):
        results = trace(formula, len(operands)).evaluate(operands, apply)
    return [np.asarray(result, dtype) for result in results]
