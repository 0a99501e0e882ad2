"""A net for serving: Net's `forward`, run by ONNX Runtime."""

import time
import timeit
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from statistics import median
from threading import RLock
from typing import Any, NamedTuple, cast

import numpy as np

from minicaffe.blob import Blob
from minicaffe.errors import NetError
from minicaffe.export import probes
from minicaffe.export.checked import Export, prepare
from minicaffe.export.probes import Arrays, Axis, Shapes
from minicaffe.export.session import runtime_errors
from minicaffe.net import Net, batches

_MOST_PLANS = 4  # Each holds a copy of the weights.
_MOST_SHORTCUTS = 1024


class _Plan(NamedTuple):
    """A session, and the calls that it can serve."""

    run: Any
    blobs: list[str]
    outputs: list[str]
    shapes: Shapes
    axes: list[Axis]

    def serves(self, shapes: Shapes, blobs: list[str]) -> bool:
        own = self.shapes
        for axis in self.axes:
            if axis.position < len(shapes[axis.inputs[0]]):
                own = axis.set(own, axis.length(shapes))
        return own == shapes and blobs == self.blobs


class FrozenNet:
    """A copy of a net whose weights no longer change. Several threads may call `forward`.

    The shapes that it was frozen with get a model of their own, which is the fastest. Other shapes
    share a second, built and checked when first needed. ONNX Runtime cannot stop at `end`, nor
    carry a recurrent layer's state to the next call, so those passes run on a private Net. So do
    all passes if that Net proves the faster; `engine` says which it is.
    """

    def __init__(
        self, net: Net, inputs: Mapping[str, Any] | None = None, engine: str | None = None
    ) -> None:
        if engine not in (None, "onnxruntime", "minicaffe"):
            raise NetError(f'engine must be "onnxruntime" or "minicaffe", not {engine!r}')
        self._net = prepare(net, inputs, (), own=True)
        self.name = net.name
        self.inputs, self.outputs = self._net.inputs, self._net.outputs
        ends = dict.fromkeys([*self.inputs, *self.outputs])
        self._blobs = OrderedDict((name, self._net.blobs[name]) for name in ends)
        self._lock = RLock()
        self._plans: list[_Plan] = []
        # Until someone looks at `blobs`, a call like an earlier one need not go through them.
        self._shortcuts: dict[tuple, _Plan] = {}
        self._watched = False
        self._unstored: tuple[Arrays, Arrays] = ({}, {})
        self._stateful = bool(probes.stateful(self._net))
        self.engine = "minicaffe" if self._stateful else engine or self._faster_engine()
        if self.engine == "onnxruntime":
            self._plan(self.outputs, dynamic=False)
        else:
            self._plans.clear()

    def _faster_engine(self) -> str:
        net, plan = self._net, self._plan(self.outputs, dynamic=False)
        inputs = {name: net.blobs[name].data.copy() for name in self.inputs}
        ours = _seconds(lambda: net.forward(None, None, None, **inputs))
        theirs = _seconds(lambda: plan.run(plan.outputs, inputs))
        return "minicaffe" if ours < theirs else "onnxruntime"

    @property
    def blobs(self) -> OrderedDict[str, Blob]:
        """The inputs and outputs. For another blob, name it in `forward`."""
        with self._lock:
            self._watched = True
            self._shortcuts.clear()
            self._catch_up()
        return self._blobs

    def reshape(self) -> None:
        """Carry changed input shapes to the outputs."""
        with self._lock:
            self._net.reshape()

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: Any,
    ) -> Arrays:
        """As `Net.forward`, but the arrays returned are the caller's to keep."""
        if self.engine == "minicaffe" and not start:
            return self._unfrozen(blobs, end, inputs)
        if blobs or start or end:
            return self._forward(list(blobs or ()), start, end, inputs)
        try:
            plan = self._shortcuts[_signature(inputs)]
            outputs = dict(zip(plan.blobs, plan.run(plan.outputs, inputs)))  # noqa: B905
        except Exception:  # a new kind of call, or a fault that the long way will explain
            return self._forward([], None, None, inputs)
        self._unstored = inputs, outputs
        return outputs

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: Any) -> Arrays:
        """Run any number of samples through the net, a batch at a time."""
        return batches.run_all(cast(Net, self), blobs, None, inputs, backward=False)[0]

    def _unfrozen(self, extra: Iterable[str] | None, end: str | None, given: Arrays) -> Arrays:
        with self._lock:
            return {k: v.copy() for k, v in self._net.forward(extra, None, end, **given).items()}

    def _catch_up(self) -> None:
        (inputs, outputs), self._unstored = self._unstored, ({}, {})
        probes.load(self._net, {**outputs, **inputs})

    def _forward(
        self, extra: list[str], start: str | None, end: str | None, given: Arrays
    ) -> Arrays:
        net = self._net
        with self._lock:
            self._catch_up()
            if start and any(step.bottom and step.type != "Split" for step in self._before(start)):
                raise NetError(
                    f'a frozen net keeps no inner blobs, so it cannot start at "{start}"; '
                    "use the net that it was made from"
                )
            if end or self.engine == "minicaffe":
                return self._unfrozen(extra, end, given)
            net.set_inputs(given)
            net.reshape()
            plan = self._plan([net.blob(name).name for name in dict.fromkeys(self.outputs + extra)])
            inputs = {name: net.blobs[name].data for name in self.inputs}
            with runtime_errors():
                outputs = dict(zip(plan.blobs, plan.run(plan.outputs, inputs), strict=True))
            probes.load(net, {name: outputs[name] for name in self.outputs})
            as_given = all(isinstance(x, np.ndarray) for x in given.values())
            if as_given and given and not (extra or self._watched):
                if len(self._shortcuts) > _MOST_SHORTCUTS:
                    self._shortcuts.clear()
                self._shortcuts[_signature({name: inputs[name] for name in given})] = plan
            return outputs

    def _before(self, layer: str) -> list[Any]:
        return self._net.steps[: self._net._index(layer)]

    def _plan(self, blobs: list[str], dynamic: bool = True) -> _Plan:
        shapes = probes.input_shapes(self._net)
        for plan in self._plans:
            if plan.serves(shapes, blobs):
                return plan
        export = Export(self._net, blobs, dynamic, serving=True)
        plan = _Plan(export.session.run, blobs, list(export.outputs.values()), shapes, export.axes)
        if len(self._plans) == _MOST_PLANS:
            del self._plans[1]
            self._shortcuts.clear()
        self._plans.append(plan)
        return plan


def _seconds(work: Callable[[], object]) -> float:
    """The median of a few runs, made after the other engine's threads have stopped spinning."""
    time.sleep(0.05)
    first = timeit.repeat(work, number=1, repeat=2)[-1]
    return median(timeit.repeat(work, number=1, repeat=min(int(0.1 / first) + 3, 100)))


def _signature(inputs: Arrays) -> tuple:
    return tuple([(name, x.shape, x.dtype) for name, x in inputs.items()])


def freeze(
    net: Net, inputs: Mapping[str, Any] | None = None, engine: str | None = None
) -> FrozenNet:
    """A checked copy of the net for serving. `inputs` gives the usual shapes and values."""
    return FrozenNet(net, inputs, engine)
