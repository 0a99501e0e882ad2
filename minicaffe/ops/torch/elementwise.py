"""`map` as one PyTorch call for each step of the formula. It runs on any device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from minicaffe.ops.formula import Expression

_NAMES = {"and": "logical_and", "or": "logical_or", "not": "logical_not"}


def run(
    expression: Expression, inputs: Sequence[Tensor | float], *outputs: Sequence[Tensor]
) -> None:
    out, sums, peaks = outputs
    targets = [*out, *sums, *peaks]
    like = targets[0]

    def tensor(value: Tensor | float) -> Tensor:
        return value if isinstance(value, Tensor) else like.new_full((), value)

    def apply(op: str, *operands: Tensor | float) -> Tensor:
        values = list(map(tensor, operands))
        if op != "where" and op not in _NAMES:
            values = [value.to(like.dtype) for value in values]
        return getattr(torch, _NAMES.get(op, op))(*values)

    values = list(map(tensor, inputs))
    shape = torch.broadcast_shapes(*(array.shape for array in (*values, *targets)))
    if 0 in shape:
        return
    results = [tensor(result).to(like.dtype) for result in expression.evaluate(values, apply)]
    if len(results) > 1:  # a result that is an input may be overwritten before it is stored
        results = [r.clone() if any(r is value for value in values) else r for r in results]
    for index, (target, result) in enumerate(zip(targets, results, strict=True)):
        result = result.expand(shape)
        if index < len(out):
            overlaps = result.untyped_storage().data_ptr() == target.untyped_storage().data_ptr()
            target.copy_((result.clone() if overlaps else result).reshape(target.shape))
        elif index < len(out) + len(sums):
            target.add_(result.sum_to_size(target.shape))
        else:
            padded = (1,) * (len(shape) - target.ndim) + target.shape
            axes = [axis for axis, size in enumerate(padded) if size == 1]
            result = result.nan_to_num(-torch.inf, torch.inf, -torch.inf)
            highest = result.amax(axes, keepdim=True) if axes else result
            target.copy_(torch.maximum(target, highest.reshape(target.shape)))
