"""What a trained net finds in images or arrays."""

import os
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from minicaffe.data.classes import Labels, names_for, read_names
from minicaffe.errors import NetError, NumericError
from minicaffe.files import PathLike
from minicaffe.inference import pictures
from minicaffe.inference.framing import Frame
from minicaffe.inference.kinds import Kind, Output, only_output
from minicaffe.inference.maps import ImageReader, MaskReader
from minicaffe.inference.preprocessing import Preprocessing, Preprocessor
from minicaffe.inference.results import Prediction, Reader
from minicaffe.inference.runner import Runner, check_count
from minicaffe.inference.samples import Inputs, Sample, Samples
from minicaffe.layers.base import TEST
from minicaffe.net import run_folder
from minicaffe.net.model import Model
from minicaffe.net.rewrite import inference_part, input_names
from minicaffe.progress import Progress, unwatched
from minicaffe.schema import NetSource

_PICTURED = ("boxes", "mask", "image")


def predict(
    model: NetSource,
    inputs: Inputs,
    *,
    weights: PathLike | Sequence[PathLike] = (),
    preprocessing: Preprocessing | None = None,
    labels: Labels = None,
    top: int | None = None,
    threshold: float | None = None,
    multi_label: bool | None = None,
    kind: Kind | None = None,
    blob: str | None = None,
    output: PathLike | None = None,
    overwrite: bool = False,
    then: NetSource | None = None,
    level: int | None = None,
    stages: Sequence[str] = (),
    dialect: str | None = None,
    assignments: Sequence[str] = (),
    root: PathLike = "",
    batch_size: int | None = None,
    progress: Progress = unwatched,
) -> list[Prediction]:
    """Run a trained net, and return what it finds in each sample, in order.

    Args:
        model: a prototxt file, its text, a NetParameter, or a run's folder. A training net will do.
        inputs: one or several of: an image file, a folder or list of those, an .npy, .npz or .h5
            file, or an array in the net's layout.
        weights: one file, or several to load in order.
        labels: the class names, a file with one on each line, or "voc". The default is the net's.
        top: the most results for a sample. The default is 5 classes, or all labels or boxes.
        threshold: keep only scores above this. The default for labels and boxes is 0.5, or 0 if
            the scores are margins.
        multi_label: list every class above the threshold. That is the default after a Sigmoid or
            before a multi-label loss.
        kind: how to read the output, if the net does not tell or tells wrongly.
        blob: the blob to read, if it is not the net's output.
        output: where to write boxes, masks or images: a picture's file, or a folder for several.
        overwrite: let them replace files other than the inputs.
        then: a second net, whose inputs are blobs of the first.
        dialect: the fork that the net was written for, if it has two readings.
        assignments: changes to layers, each as LAYER.FIELD=VALUE.
        root: what the names in an image list are relative to.
        progress: called with the number of samples done and their total.
    """
    check_count("top", top)
    check_count("batch_size", batch_size)
    named = Model(model, weights, TEST, level, stages, then, None, assignments, dialect)
    named = named.in_folder(run_folder.DEPLOY)
    whole = named.definition()
    blob = blob or only_output(inference_part(whole))
    part = inference_part(whole, [blob])
    given = [inputs] if isinstance(inputs, str | os.PathLike | np.ndarray) else list(inputs)
    options = preprocessing or Preprocessing()
    samples = Samples(given, part, [blob], named.path, options, root)
    runner = Runner(named, part, [blob], samples, batch_size)

    net, source = runner.net, input_names(part, [blob])[0]
    writer = [spec for spec in part.layer if blob in spec.top][-1]
    readers = [spec for spec in whole.layer if blob in spec.bottom and blob not in spec.top]
    read = Output(blob, net.blobs[blob].shape, writer, readers)
    kind = kind or read.kind(bool(labels or _names(read, None, net.class_names)), multi_label)
    if kind is None and (top or threshold is not None):
        kind = "classes"
    read.check(kind or "values")
    names = _names(read, labels, net.class_names)
    shape = net.blobs[source].shape
    frame = Frame(net, source, blob) if kind in ("mask", "image") else None
    if kind in _PICTURED and options.resize is not None:
        raise NetError(f"--resize crops the images, which would misplace the {kind}; use --size")
    if kind in _PICTURED and options.size is None and samples.images:
        # Stating a size turns off the crop of a data layer, so that the net sees the whole picture.
        own = kind == "image" and frame is not None and frame.resizable
        options = replace(options, size="own" if own else (shape[2], shape[3]))
        samples = Samples(given, part, [blob], named.path, options, root)
        runner.restart(samples, batch_size or (1 if own else None))
    paths = [] if output is None else _paths(output, kind, samples, named, overwrite)

    reader: Reader | MaskReader | ImageReader = Reader(read, kind, names, top, threshold)
    if frame and kind == "mask":
        reader = MaskReader(read, frame, names, top, threshold)
    elif frame:
        layer = next(spec for spec in part.layer if source in spec.top)
        folder = named.path.parent if named.path else None
        reader = ImageReader(read, frame, Preprocessor(options, layer, shape, folder))

    found: list[Prediction] = []
    progress(0, samples.count)
    for batch, arrays in runner.run(kind != "boxes", frame.pad if frame else dict):
        for prediction, pixels in reader.read(batch, _finite(blob, arrays[blob], batch)):
            path = paths[len(found)] if paths else None
            if path:
                pictures.write(prediction, pixels, samples.images[len(found)], path)
            found.append(replace(prediction, output=path))
        progress(len(found), samples.count)
    return found


def _names(read: Output, labels: Labels, own: list[str]) -> list[str]:
    """The user's, which must fit the blob, or else the net's own if they do."""
    if read.detects:
        count = read.box_classes
    elif read.writer.type == "ArgMax":  # whose values are the classes, however many there are
        background = ["background"] if labels == "voc" else []
        return [] if read.is_row else background + read_names(labels or own)
    else:
        count = prod(read.shape[1:]) if read.is_row else max(read.shape[1], 2)
    if labels:
        return names_for(labels, count, background=read.detects and read.writer.dialect != "yolo")
    return own if len(own) == count else []


def _paths(
    output: PathLike, kind: Kind | None, samples: Samples, model: Model, overwrite: bool
) -> list[Path]:
    if kind is None or kind not in _PICTURED:
        raise NetError(
            f"-o writes boxes, masks and images, and the net gives {kind or 'values'}; "
            "to keep those, leave -o out and add --json > FILE"
        )
    if len(samples.images) != samples.count:
        raise NetError("-o needs image files; for arrays, save the blob with minicaffe extract")
    others = [*model.files, *samples.files]
    return pictures.output_paths(output, samples.images, kind, others, overwrite)


def _finite(name: str, values: np.ndarray, batch: list[Sample]) -> np.ndarray:
    if not np.isfinite(values).all():
        raise NumericError(
            f'blob "{name}" is NaN or infinite in the batch that starts with '
            f'"{batch[0].name}"; check the weights and the preprocessing'
        )
    return values
