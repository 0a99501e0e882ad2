"""Exporting a net, and proving the result by running it beside the net."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from minicaffe import files
from minicaffe.errors import ExportError, format_shape, import_extra
from minicaffe.export import probes
from minicaffe.export.deploy import inference_copy
from minicaffe.export.difference import difference
from minicaffe.export.fold import fold
from minicaffe.export.model import Dims, Trace, to_model, trace
from minicaffe.export.probes import Arrays, Axis
from minicaffe.export.session import open_session, runtime_errors
from minicaffe.net import Net
from minicaffe.outputs import ONNX, check_name

if TYPE_CHECKING:
    import onnx

logger = logging.getLogger(__name__)


# Operators that decide or saturate, and so turn a difference in the last bit into a large one.
_SENSITIVE = {
    *("ArgMax", "TopK", "NonMaxSuppression", "Floor", "Round", "Softmax", "Sigmoid", "Tanh"),
    *("Exp", "Log", "Pow", "Sqrt", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"),
}
_SELECTING = {"NonZero", "Compress"}


class Export:
    """A model of an `inference_copy` at its present shapes, which has been checked.

    Attributes:
        model, session: the ModelProto, and ONNX Runtime's session of it.
        axes: the input axes that may change.
        outputs: for each blob asked for, the name of its output.
    """

    def __init__(
        self, net: Net, blobs: Sequence[str], dynamic: bool, serving: bool = False
    ) -> None:
        # Random masks cannot be compared, so such a net is checked without them.
        random = any(spec.dropout_param.sample_weights_test for spec in net.definition.layer)
        self.net = inference_copy(net, [*blobs, *net.inputs], steady=True) if random else net
        self.serving = serving
        self.shapes = probes.input_shapes(net)
        known = {name: net.blobs[name].read().copy() for name in net.inputs}
        try:
            self._build(blobs, probes.free_axes(net, self.shapes) if dynamic else [], known)
        finally:
            probes.load(net, known)
        if random:
            self._open(trace(net, self.shapes, self.axes, serving))

    def _build(self, blobs: Sequence[str], axes: list[Axis], known: Arrays) -> None:
        net = self.net
        first = trace(net, self.shapes, axes, self.serving)
        self.axes = first.axes
        samples = [probes.sample(net, self.shapes, known, blobs)]
        for shapes in probes.other_shapes(net, self.shapes, self.axes) if self.axes else ():
            try:
                samples.append(probes.sample(net, shapes, known, blobs))
                break
            except ExportError:
                continue
        else:
            self.axes = []  # What cannot be checked is not promised.
        dims = self._dims(blobs, first)
        traced = self._trace()
        self.outputs = {name: _output_name(name, traced) for name in blobs}
        self.dims = {**{self.outputs[name]: dims[name] for name in blobs}, **self._input_dims()}
        self._open(traced)
        for inputs, expected in samples:
            with runtime_errors():
                found = self.session.run(None, inputs)
            pairs = zip(blobs, found, strict=True)
            if faults := [(n, why) for n, x in pairs if (why := difference(x, expected[n]))]:
                self._explain(inputs, *faults[0])

    def _open(self, traced: Trace) -> None:
        values = {output: traced.blobs[name] for name, output in self.outputs.items()}
        self.model = to_model(traced, values, self.dims, self.net.name)
        self.session = open_session(self.model, self.serving)

    def _trace(self) -> Trace:
        return trace(self.net, self.shapes, self.axes, self.serving)

    def _input_dims(self) -> Dims:
        dims: Dims = {name: list(shape) for name, shape in self.shapes.items()}
        for axis in self.axes:
            for name in axis.inputs:
                dims[name][axis.position] = axis.name
        return dims

    def _dims(self, blobs: Sequence[str], traced: Trace) -> Dims:
        """The blobs' shapes, with an axis's name, or None, for each length that changes."""
        net = self.net
        net.shapes_for(self.shapes)
        built = {name: net.blobs[name].shape for name in blobs}
        dims: Dims = {name: list(shape) for name, shape in built.items()}
        for axis in self.axes:
            net.shapes_for(axis.set(self.shapes, axis.larger))
            for name in blobs:
                for index, pair in enumerate(zip(built[name], net.blobs[name].shape, strict=False)):
                    if pair[0] != pair[1]:
                        follows = pair == (axis.length(self.shapes), axis.larger)
                        first = isinstance(dims[name][index], int)
                        dims[name][index] = axis.name if follows and first else None
        unsettled: set[str] = set()  # blobs whose shapes depend on the data
        for step, own in zip(net.steps, traced.steps, strict=True):
            if own.operators & _SELECTING or unsettled & {blob.name for blob in step.bottom}:
                unsettled.update(blob.name for blob in step.top)
        reshapes = {n.outputs[0]: n.inputs[1] for n in traced.graph.nodes if n.op == "Reshape"}
        for name in unsettled & dims.keys():
            target = reshapes.get(traced.blobs[name], "")
            stated = traced.graph.constants.get(target, np.zeros(len(dims[name])))
            dims[name] = [int(n) if n > 0 else None for n in stated]
        return dims

    def _explain(self, inputs: Arrays, name: str, why: str) -> None:
        """Raise for an output that differs, unless all that differs is magnified rounding.

        One changed bit can reorder two boxes or move a maximum. So the net is run again, and at
        each layer that can do that it first checks and then takes over ONNX Runtime's values.
        """
        if not self._first_fault(inputs, everywhere=False):
            return
        fault = self._first_fault(inputs, everywhere=True) or f'blob "{name}": {why}'
        shapes = ", ".join(format_shape(array.shape) for array in inputs.values())
        raise ExportError(
            f"ONNX Runtime disagrees with the net for inputs of {shapes}, first at {fault}"
        )

    def _first_fault(self, inputs: Arrays, everywhere: bool) -> str | None:
        traced = self._trace()
        shown = {traced.blobs[name] for name in self.outputs}
        for own in traced.steps:
            if everywhere or own.operators & _SENSITIVE:
                shown.update(own.bottom, own.top)
        values = {f"{value}#shown": value for value in sorted(shown)}
        with runtime_errors():
            session = open_session(to_model(traced, values, {}, self.net.name), False)
            found = dict(zip(values.values(), session.run(None, inputs), strict=True))
        probes.start_afresh(self.net, inputs)
        for index, (step, own) in enumerate(zip(self.net.steps, traced.steps, strict=True)):
            self.net.run_forward(index, index + 1)
            for blob, value in zip(step.top, own.top, strict=False):
                if value in found:
                    if why := difference(found[value], blob.read()):
                        return f'blob "{blob.name}" of layer "{step.name}" ({step.type}): {why}'
                    blob.data = found[value]
        return None


def _output_name(name: str, traced: Trace) -> str:
    """ONNX has one value for a name, so an input that is changed in place needs a second."""
    if traced.blobs[name] == traced.inputs.get(name, traced.blobs[name]):
        return name
    while name in traced.blobs:
        name += "_out"
    return name


def require_extra() -> None:
    for module in ("onnx", "onnxruntime"):
        import_extra(module, "onnx", "ONNX export")


def prepare(
    net: Net, inputs: Mapping[str, ArrayLike] | None, blobs: Sequence[str], own: bool
) -> Net:
    """The `inference_copy`, holding `inputs`."""
    require_extra()
    copy = inference_copy(net, blobs, independent=own)
    # An input that only a loss read is no longer there.
    given = {k: v for k, v in (inputs or {}).items() if k in copy.inputs or k not in net.blobs}
    copy.set_inputs(given)
    if not (blobs or copy.outputs):
        raise ExportError("the net has no outputs")
    return copy


def to_onnx(
    net: Net,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    outputs: Sequence[str] = (),
    dynamic: bool = True,
) -> "onnx.ModelProto":
    """Return the net's TEST phase as an ONNX ModelProto, or raise ExportError.

    The model is run against the net, at its shapes and at another length of each axis that is left
    free: on `inputs`, else on what the input blobs hold, else on noise. `net` does not change.

    Data layers become inputs, losses are left out, and BatchNorm and its like are folded. `outputs`
    names blobs to have in place of the net's own outputs. Without `dynamic`, every shape is fixed.
    """
    copy = prepare(net, inputs, outputs, own=False)
    for layer in probes.stateful(copy):
        logger.warning(
            'An ONNX model keeps no state, so layer "%s" starts every run from zeros. To carry a '
            "sequence from one run to the next, use an LSTM or RNN with expose_hidden: true.",
            layer.layer_param.name,
        )
    blobs = list(dict.fromkeys(outputs or copy.outputs))
    # The graph itself joins the runs that follow no product.
    return Export(fold(copy, blobs, only_products=True).net, blobs, dynamic).model


def write_onnx(
    net: Net,
    path: files.PathLike,
    *,
    inputs: Mapping[str, ArrayLike] | None = None,
    outputs: Sequence[str] = (),
    dynamic: bool = True,
    replace: bool = True,
    metadata: Mapping[str, str] | None = None,
) -> "onnx.ModelProto":
    """Write what `to_onnx` returns to a file, which appears whole or not at all.

    `metadata` goes into the model's `metadata_props`.
    """
    check_name(path, ONNX)
    model = to_onnx(net, inputs, outputs=outputs, dynamic=dynamic)
    for key, value in (metadata or {}).items():
        model.metadata_props.add(key=key, value=value)
    with files.atomic_path(path, replace=replace) as temporary:
        temporary.write_bytes(model.SerializeToString())
    return model
