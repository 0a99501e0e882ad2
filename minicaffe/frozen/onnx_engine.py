"""The engine that hands a checked export to ONNX Runtime."""

from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from minicaffe.export import probes
from minicaffe.export.checked import Export, prepare
from minicaffe.export.probes import Arrays, Axis, Shapes
from minicaffe.export.session import runtime_errors
from minicaffe.net import Net

if TYPE_CHECKING:
    import onnxruntime

_MOST_PLANS = 4  # Each holds a copy of the weights.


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


class OnnxEngine:
    """The shapes that it starts with get a model of their own, which is the fastest. Other shapes
    share a second, built and checked when first needed. ONNX Runtime cannot stop early, so such
    passes run on `net`, a private copy."""

    def __init__(self, net: Net) -> None:
        self.net = prepare(net, None, (), own=True)
        self._lock = Lock()  # guards the net and the plans
        self.plans: list[_Plan] = []
        self._plan(self.net.outputs, dynamic=False)

    def run(self, inputs: Arrays, stop: int, names: tuple[str, ...]) -> Arrays:
        """Run steps[:stop], and return copies of some blobs."""
        net, shapes = self.net, {name: array.shape for name, array in inputs.items()}
        with self._lock:
            if stop < len(net.steps):
                probes.load(net, inputs)
                net.run_forward(0, stop)
                return {name: net.blob(name).read().copy() for name in names}
            if not (plan := next((p for p in self.plans if p.serves(shapes, list(names))), None)):
                probes.load(net, inputs)
                net.reshape()  # The layers' errors say what is wrong.
                plan = self._plan([net.blob(name).name for name in names])
            elif shapes != probes.input_shapes(net):
                net.shapes_for(shapes)
        return plan.run(inputs)  # A session serves several threads at once.

    def output_shapes(self, shapes: Shapes) -> Shapes:
        with self._lock:
            return self.net.shapes_for(shapes)

    def _plan(self, blobs: list[str], dynamic: bool = True) -> _Plan:
        export = Export(self.net, blobs, dynamic, serving=True)
        if len(self.plans) == _MOST_PLANS:
            del self.plans[1]  # the oldest but for that of the frozen shapes
        self.plans.append(_Plan(export.session, export.outputs, export.shapes, export.axes))
        return self.plans[-1]
