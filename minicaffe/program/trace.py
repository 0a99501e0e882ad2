"""Writing down the operations that some Python asks for, instead of running them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.blob import tracing
from minicaffe.errors import NetError
from minicaffe.ops import Op, Ops, Provider, Shape, Slot
from minicaffe.ops.base import Keyed
from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View

_TRACEABLE = (View, float, Slot, int, type(None), np.generic)


class Tracer(Ops):
    """The `ops` of a net's traced layers. Its arrays are views, so a program knows every buffer.

    Attributes:
        blame: goes into each operation, to name the layer that it came from.
    """

    def __init__(self, provider: Provider) -> None:
        super().__init__(provider.dtype)
        self.provider = provider
        self.blame: Callable[[BaseException], BaseException] | None = None
        self._ops: list[Op] | None = None

    def zeros(self, shape: Shape) -> View:
        return View(Storage(self.dtype, prod(shape)), tuple(shape))

    def asarray(self, values: ArrayLike) -> View:
        return View.of(np.asarray(values, self.dtype))

    def submit(self, op: Op) -> None:
        """Outside a trace, as in a layer's `reshape`, the operation runs at once."""
        if self._ops is None:
            array = self.provider.array
            self.provider.submit(op.on(lambda each: array(each) if type(each) is View else each))
            return
        for each in op.inputs + op.outputs + op.totals:
            if not isinstance(each, _TRACEABLE):
                raise NetError(
                    "a traced layer can compute only on `value`, `grad` and arrays from self.ops; "
                    "pass constants through self.ops.asarray in reshape"
                )
        op.blame = self.blame
        self._ops.append(op)

    @contextmanager
    def trace(self) -> Iterator[tuple[list[Op], dict[Keyed, object]]]:
        """Collect the operations submitted meanwhile, and the keys of what they depended on."""
        try:
            self._ops, tracing.keys = [], {}
            yield self._ops, tracing.keys
        finally:
            self._ops = tracing.keys = self.blame = None
