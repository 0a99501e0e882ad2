"""Exporting a net from its files, without its data set."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from minicaffe.errors import FileError, NetError
from minicaffe.export.checked import require_extra, write_onnx
from minicaffe.export.deploy import require_exportable
from minicaffe.export.metadata import metadata
from minicaffe.files import PathLike
from minicaffe.net import run_folder
from minicaffe.net.copies import report_transforms
from minicaffe.net.model import Model
from minicaffe.net.rewrite import inference_part, input_names, with_inputs
from minicaffe.net.survey import sample_shapes
from minicaffe.ops import Shape
from minicaffe.outputs import ONNX, check_name, check_not_input

if TYPE_CHECKING:
    import onnx


def export_model(
    model: Model,
    path: PathLike | None = None,
    *,
    outputs: Sequence[str] = (),
    shapes: Mapping[str, Shape] | None = None,
    dynamic: bool = True,
    replace: bool = True,
) -> "onnx.ModelProto":
    """`write_onnx`, building only the layers that are exported.

    The model's source may be a run's folder, and `path` is then by default `default_path`.
    `shapes` overrides the inputs' shapes. The name "" stands for the first input.
    """
    path, model = path or default_path(model.path), model.in_folder(run_folder.DEPLOY)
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
    notes = metadata(part, model.path, net.class_names)
    return write_onnx(net, path, outputs=outputs, dynamic=dynamic, replace=replace, metadata=notes)


def default_path(source: Path | None) -> Path:
    """Beside the weights in a run's folder."""
    if not (source and source.is_dir()):
        raise FileError("name the file to write, such as: -o model.onnx")
    return (source / run_folder.WEIGHTS).with_suffix(".onnx")
