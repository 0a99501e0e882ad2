"""Exporting a net from its files, without its data set."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from minicaffe import files
from minicaffe.errors import FileError, NetError
from minicaffe.export.checked import require_extra, write_onnx
from minicaffe.export.deploy import inference_copy, require_exportable
from minicaffe.export.fold import Folded, fold
from minicaffe.export.metadata import metadata
from minicaffe.files import PathLike
from minicaffe.net import run_folder
from minicaffe.net.copies import report_transforms
from minicaffe.net.model import Model
from minicaffe.net.rewrite import inference_part, input_names, keep_preprocessing, with_inputs
from minicaffe.net.roles import takes_samples
from minicaffe.net.survey import sample_shapes
from minicaffe.ops import Shape
from minicaffe.outputs import ONNX, Format, check_name, check_not_input
from minicaffe.schema import pb, to_text, write_weights

if TYPE_CHECKING:
    import onnx

CAFFEMODEL = Format("a binary caffemodel", (".caffemodel",), strict=True)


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
    definition = shaped(part, model, outputs, shapes)
    require_exportable(definition)
    net = model.build_trained(definition)
    notes = metadata(part, model.path, net.class_names)
    return write_onnx(net, path, outputs=outputs, dynamic=dynamic, replace=replace, metadata=notes)


def export_folded(
    model: Model,
    path: PathLike,
    *,
    outputs: Sequence[str] = (),
    shapes: Mapping[str, Shape] | None = None,
    overwrite: bool = False,
) -> Folded:
    """Write a deploy net with BatchNorm and its like folded: its weights to `path`, and its
    definition to `prototxt_beside(path)`. The other arguments are those of `export_model`."""
    model, prototxt = model.in_folder(run_folder.DEPLOY), prototxt_beside(path)
    check_name(path, CAFFEMODEL)
    for target in (path, prototxt):
        check_target(target, model.files, overwrite)
    part = inference_part(model.definition(), outputs)
    source = model.build_trained(shaped(part, model, outputs, shapes))
    source = inference_copy(source, outputs, for_onnx=False)
    folded = fold(source, outputs or source.outputs)
    # Caffe's text parser refuses the class names, which its reader of weights skips.
    text = pb.NetParameter(name=folded.definition.name or None, layer=folded.definition.layer)
    readers = {top: spec for spec in filter(takes_samples, part.layer) for top in spec.top}
    for spec in filter(takes_samples, text.layer):
        keep_preprocessing(readers[spec.top[0]], spec)
        if mean := spec.transform_param.mean_file:
            found = files.resolve(mean, model.path and model.path.parent)
            spec.transform_param.mean_file = str(found.absolute())
    with (
        files.atomic_path(path, replace=overwrite) as new_weights,
        files.atomic_path(prototxt, replace=overwrite) as new_text,
    ):
        write_weights(new_weights, folded.definition, folded.weights)
        new_text.write_text(to_text(text), "utf-8", "surrogateescape")
    return folded


def prototxt_beside(weights: PathLike) -> Path:
    return Path(weights).parent / f"{Path(weights).stem}.prototxt"


def check_target(path: PathLike, inputs: Iterable[PathLike], overwrite: bool) -> None:
    """Fail before the work, not after it."""
    check_not_input(path, inputs)
    if Path(path).is_dir():
        raise FileError(f'"{path}" is a folder; choose another name for the output.')
    if Path(path).is_file() and not overwrite:
        raise FileError(f'"{path}" already exists. Add --overwrite, or choose another name.')
    files.ensure_writable(Path(path).parent)


def shaped(
    part: pb.NetParameter, model: Model, outputs: Sequence[str], shapes: Mapping[str, Shape] | None
) -> pb.NetParameter:
    """The model's `inference_part` with Input layers, of these shapes or else their own."""
    inputs, known = input_names(part, outputs), sample_shapes(part, model.path)
    for name, shape in (shapes or {}).items():
        if not inputs or (name and name not in inputs):
            raise NetError(f"--shape names no input of the net; they are {inputs}")
        known[name or inputs[0]] = shape
    report_transforms(part)
    return with_inputs(part, known, outputs)


def default_path(source: Path | None) -> Path:
    """Beside the weights in a run's folder."""
    if not (source and source.is_dir()):
        raise FileError("name the file to write, such as: -o model.onnx")
    return (source / run_folder.WEIGHTS).with_suffix(".onnx")
