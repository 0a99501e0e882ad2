"""Exporting a net from its files, without its data set."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from minicaffe.errors import NetError
from minicaffe.export.checked import require_extra, write_onnx
from minicaffe.export.deploy import report_transforms, require_exportable
from minicaffe.files import PathLike
from minicaffe.net.model import Model
from minicaffe.net.rewrite import inference_part, input_names, with_inputs
from minicaffe.net.survey import sample_shapes
from minicaffe.ops import Shape
from minicaffe.outputs import ONNX, check_name, check_not_input

if TYPE_CHECKING:
    import onnx


def export_model(
    model: Model,
    path: PathLike,
    *,
    outputs: Sequence[str] = (),
    shapes: Mapping[str, Shape] | None = None,
    dynamic: bool = True,
    replace: bool = True,
) -> "onnx.ModelProto":
    """`write_onnx`, building only the layers that are exported.

    `shapes` overrides the inputs' shapes. The name "" stands for the first input.
    """
    check_name(path, ONNX)
    check_not_input(path, model.files)
    require_extra()
    part = inference_part(model.definition(), outputs)
    inputs, known = input_names(part, outputs), sample_shapes(part, model.path)
    for name, shape in (shapes or {}).items():
        if not inputs or (name and name not in inputs):
            raise NetError(f"--shape names no input of the net; they are {inputs}")
        known[name or inputs[0]] = shape
    report_transforms(part)
    definition = with_inputs(part, known, outputs)
    require_exportable(definition)
    net = model.build_trained(definition)
    return write_onnx(net, path, outputs=outputs, dynamic=dynamic, replace=replace)
