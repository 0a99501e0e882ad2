"""A net for serving: Net's `forward`, run by ONNX Runtime."""

import time
import timeit
from collections import OrderedDict
from collections.abc import Callable, Iterable
from statistics import median
from threading import Lock
from typing import TYPE_CHECKING, Literal, NamedTuple, NoReturn, cast, get_args

from numpy.typing import ArrayLike

from minicaffe.blob import Blob
from minicaffe.errors import NetError, suggest
from minicaffe.export import probes
from minicaffe.export.checked import Export, prepare
from minicaffe.export.probes import Arrays, Axis, Shapes
from minicaffe.export.session import runtime_errors
from minicaffe.net import Net, batches

if TYPE_CHECKING:
    import onnxruntime

Engine = Literal["onnxruntime", "minicaffe", "auto"]

_MOST_PLANS = 4  # Each holds a copy of the weights.
_UNTIMED_RUNS = 2  # An engine's first run compiles and allocates.


class _Plan(NamedTuple):
    """A session, and the calls that it can serve."""

    session: "onnxruntime.InferenceSession"
    outputs: dict[str, str]
    """For each blob that it gives, the name of the model's output."""
    shapes: Shapes
    axes: list[Axis]

    def serves(self, shapes: Shapes, blobs: list[str]) -> bool:
        own = self.shapes
        for axis in self.axes:
            if axis.position < len(shapes[axis.inputs[0]]):
                own = axis.set(own, axis.length(shapes))
        return own == shapes and blobs == list(self.outputs)

    def run(self, inputs: Arrays) -> Arrays:
        with runtime_errors():
            found = self.session.run(list(self.outputs.values()), inputs)
        return dict(zip(self.outputs, found, strict=True))


class FrozenNet:
    """A copy of a net whose weights no longer change. Several threads may call `forward`.

    The shapes that it was frozen with get a model of their own, which is the fastest. Other shapes
    share a second, built and checked when first needed. ONNX Runtime cannot stop at `end`, nor
    carry a recurrent layer's state to the next call, so those passes run on a private Net.

    Attributes:
        engine: what runs the other passes, "onnxruntime" or "minicaffe".
        blobs: the inputs and outputs. For another blob, name it in `forward`.
    """

    def __init__(self, net: Net, engine: Engine = "onnxruntime") -> None:
        if engine not in get_args(Engine):
            raise NetError(f'engine must be "onnxruntime", "minicaffe" or "auto", not {engine!r}')
        self._net = prepare(net, None, (), own=True)
        self._lock = Lock()  # guards the private net and the plans
        self._plans: list[_Plan] = []
        self._accepted = probes.input_shapes(self._net)
        self.name = net.name
        self.inputs, self.outputs = self._net.inputs, self._net.outputs
        self.blobs: OrderedDict[str, Blob] = OrderedDict(
            (name, self._net.blobs[name]) for name in (*self.inputs, *self.outputs)
        )
        if probes.stateful(self._net):
            engine = "minicaffe"
        self.engine = self._faster_engine() if engine == "auto" else engine
        if self.engine == "onnxruntime":
            self._plan(self.outputs, dynamic=False)
        else:
            self._plans.clear()

    def __reduce__(self) -> NoReturn:
        raise NetError(
            "a frozen net cannot be copied or pickled; threads can share one, and another process "
            "must build a Net and freeze that"
        )

    def reshape(self) -> None:
        """Carry changed input shapes to the outputs."""
        with self._lock:
            self._net.reshape()

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: ArrayLike,
    ) -> Arrays:
        """As `Net.forward`, but the arrays returned are the caller's to keep."""
        net = self._net
        if start:
            self._check_start(start)
        with self._lock:
            if end or self.engine == "minicaffe":
                found = net.forward(blobs, None, end, **inputs)
                return {name: array.copy() for name, array in found.items()}
            net.set_inputs(inputs)
            self._check_shapes()
            wanted = dict.fromkeys([*self.outputs, *(blobs or ())])
            plan = self._plan([net.blob(name).name for name in wanted])
            arrays = {name: net.blobs[name].read().copy() for name in self.inputs}
        # A session serves several threads at once, so it runs unlocked, on this call's own copies.
        outputs = plan.run(arrays)
        with self._lock:
            probes.load(net, {name: outputs[name] for name in self.outputs})
        return outputs

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """Run any number of samples through the net, a batch at a time."""
        return batches.run_all(cast(Net, self), blobs, None, inputs, backward=False)[0]

    def _check_start(self, start: str) -> None:
        names = [step.name for step in self._net.steps]
        if start not in names:
            raise NetError(f'the net has no layer "{start}"{suggest(start, names)}')
        skipped = self._net.steps[: names.index(start)]
        if any(step.bottom and step.type != "Split" for step in skipped):
            raise NetError(
                f'a frozen net keeps no inner blobs, so it cannot start at "{start}"; '
                "use the net that it was made from"
            )

    def _check_shapes(self) -> None:
        """Let the layers judge new input shapes, since their errors say what is wrong."""
        shapes = probes.input_shapes(self._net)
        if shapes != self._accepted:
            self._net.reshape()
            self._accepted = shapes

    def _plan(self, blobs: list[str], dynamic: bool = True) -> _Plan:
        shapes = probes.input_shapes(self._net)
        for plan in self._plans:
            if plan.serves(shapes, blobs):
                return plan
        export = Export(self._net, blobs, dynamic, serving=True)
        if len(self._plans) == _MOST_PLANS:
            del self._plans[1]  # the oldest but for that of the frozen shapes
        self._plans.append(_Plan(export.session, export.outputs, shapes, export.axes))
        return self._plans[-1]

    def _faster_engine(self) -> Engine:
        net, plan = self._net, self._plan(self.outputs, dynamic=False)
        inputs = {name: net.blobs[name].read().copy() for name in self.inputs}
        ours = _seconds(lambda: net.forward(None, None, None, **inputs))
        theirs = _seconds(lambda: plan.run(inputs))
        return "minicaffe" if ours < theirs else "onnxruntime"


def _seconds(work: Callable[[], object]) -> float:
    """The median of a few runs, made after the other engine's threads have stopped spinning."""
    time.sleep(0.05)
    settled = timeit.repeat(work, number=1, repeat=_UNTIMED_RUNS + 1)[-1]
    return median(timeit.repeat(work, number=1, repeat=min(int(0.1 / settled) + 3, 100)))
