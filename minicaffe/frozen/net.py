"""A net for serving: Net's `forward`, on weights that no longer change."""

import logging
from collections import OrderedDict
from collections.abc import Iterable
from threading import Lock
from typing import TYPE_CHECKING, Literal, NoReturn, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.blob import Blob
from minicaffe.errors import NetError
from minicaffe.frozen.engine import Arrays, OwnEngine
from minicaffe.net import Net, batches
from minicaffe.net.net import fill_inputs
from minicaffe.net.roles import keeps_state
from minicaffe.ops.cpu import has_bfloat16

if TYPE_CHECKING:
    from minicaffe.frozen.onnx_engine import OnnxEngine

logger = logging.getLogger(__name__)

Engine = Literal["minicaffe", "onnxruntime"]
Precision = Literal["float32", "bfloat16"]


class FrozenNet:
    """A copy of a net whose weights no longer change. Several threads may call `forward`.

    Attributes:
        engine, precision: those in use.
        blobs: the inputs and outputs. For another blob, name it in `forward`.
    """

    def __init__(
        self, net: Net, engine: Engine = "minicaffe", precision: Precision = "float32"
    ) -> None:
        for name, given, kind in (("engine", engine, Engine), ("precision", precision, Precision)):
            if given not in get_args(kind):
                choices = " or ".join(f'"{each}"' for each in get_args(kind))
                raise NetError(f"{name} must be {choices}, not {given!r}")
        if precision == "bfloat16" and engine != "minicaffe":
            raise NetError('precision="bfloat16" is for the default engine; leave one of them out')
        if precision == "bfloat16" and not has_bfloat16():
            logger.warning("This processor has no bfloat16 products, so float32 is used.")
            precision = "float32"
        self._engine: OwnEngine | OnnxEngine
        if engine == "onnxruntime" and not any(map(keeps_state, net.steps)):
            from minicaffe.frozen import onnx_engine

            self._engine = onnx_engine.OnnxEngine(net)
        else:
            self._engine, engine = OwnEngine(net, precision == "bfloat16"), "minicaffe"
        self.engine: Engine = engine
        self._net, self._lock = self._engine.net, Lock()  # The lock guards `blobs`.
        self.name, self.precision = net.name, precision
        self.inputs, self.outputs = self._net.inputs, self._net.outputs
        self.blobs = OrderedDict(
            (name, Blob(self._net.blobs[name].shape, name, self._net.context.device))
            for name in (*self.inputs, *self.outputs)
        )
        for name in self.inputs:
            if net.blobs[name].data_storage.is_allocated:
                self.blobs[name].data = net.blobs[name].read()

    def __reduce__(self) -> NoReturn:
        raise NetError(
            "a frozen net cannot be copied or pickled; threads can share one, and another process "
            "must build a Net and freeze that"
        )

    def reshape(self) -> None:
        """Carry changed input shapes to the outputs."""
        with self._lock:
            shapes = {name: self.blobs[name].shape for name in self.inputs}
            for name, shape in self._engine.output_shapes(shapes).items():
                self.blobs[name].reshape(*shape)

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> Arrays:
        """As `Net.forward`, but the arrays returned are the caller's to keep."""
        steps = self._net.steps
        if start and any(s.bottom and s.type != "Split" for s in steps[: self._net.index(start)]):
            raise NetError(
                f'a frozen net keeps no inner blobs, so it cannot start at "{start}"; '
                "use the net that it was made from"
            )
        stop = self._net.index(end) + 1 if end else len(steps)
        names = [blob.name for blob in steps[stop - 1].top] if end else self.outputs
        with self._lock:
            fill_inputs(self.blobs, self.inputs, inputs)
            arrays = {name: _own(inputs.get(name), self.blobs[name]) for name in self.inputs}
        found = self._engine.run(arrays, stop, tuple(dict.fromkeys([*names, *(blobs or ())])))
        with self._lock:
            for name in () if end else self.outputs:
                self.blobs[name].reshape(*found[name].shape)
                self.blobs[name].data = found[name]
        return found

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """Run any number of samples through the net, a batch at a time."""
        return batches.run_all(cast(Net, self), blobs, None, inputs, backward=False)[0]


def _own(given: ArrayLike | None, blob: Blob) -> np.ndarray:
    """An input's values, where another thread's call will not change them."""
    data = blob.read()
    if type(given) is not np.ndarray or (given.shape, given.dtype) != (data.shape, data.dtype):
        return data.copy()
    return data.copy() if np.may_share_memory(given, data) else given
