"""Formulas on NumPy arrays, so that a layer on the host shares them with its ONNX form."""

import numpy as np

from minicaffe.ops.formula import Formula, trace

_NUMPY = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
_NUMPY |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_NUMPY |= {"eq": "equal", "ne": "not_equal"}
_NUMPY |= {name: f"logical_{name}" for name in ("and", "or", "not")}


def _apply(op: str, *operands: np.ndarray | float) -> np.ndarray:
    numbers = (np.float32(x) if isinstance(x, float) else x for x in operands)
    return getattr(np, _NUMPY.get(op, op))(*numbers)


def evaluate(formula: Formula, *operands: np.ndarray | float) -> list[np.ndarray]:
    """A formula's results, a float32 operation at a time: a fused multiply-add would move an edge
    that falls exactly between two pixels."""
    arrays = [np.asarray(x, np.float32) for x in operands]
    with np.errstate(all="ignore"):
        return list(map(np.asarray, trace(formula, len(arrays)).evaluate(arrays, _apply)))
