"""What a trained net finds in images or arrays."""

from collections.abc import Sequence

from minicaffe.data.classes import Labels
from minicaffe.errors import NetError
from minicaffe.files import PathLike
from minicaffe.inference import results
from minicaffe.inference.preprocessing import Preprocessing
from minicaffe.inference.results import Prediction
from minicaffe.inference.runner import Runner, check_count
from minicaffe.inference.samples import Inputs, Samples
from minicaffe.net.model import Model
from minicaffe.net.rewrite import inference_part
from minicaffe.progress import Progress, unwatched
from minicaffe.schema import NetSource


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
    blob: str | None = None,
    then: NetSource | None = None,
    level: int | None = None,
    stages: Sequence[str] = (),
    assignments: Sequence[str] = (),
    root: PathLike = "",
    batch_size: int | None = None,
    progress: Progress = unwatched,
) -> list[Prediction]:
    """Run a trained net, and return the classes, labels or boxes of each sample, in order.

    Args:
        model: a prototxt file, its text, or a NetParameter. A training net will do.
        inputs: one or several of: an image file, a folder or list of those, an .npy, .npz or .h5
            file, or an array in the net's layout.
        weights: one file, or several to load in order.
        labels: the class names, a file with one on each line, or "voc".
        top: the most results for a sample. The default is 5 classes, or all labels or boxes.
        threshold: keep only scores above this. The default for labels and boxes is 0.5, or 0 if
            the scores are margins.
        multi_label: list every class above the threshold. That is the default after a Sigmoid or
            before a multi-label loss.
        blob: the scores or boxes, if they are not the net's output.
        then: a second net, whose inputs are blobs of the first.
        assignments: changes to layers, each as LAYER.FIELD=VALUE.
        root: what the names in an image list are relative to.
        progress: called with the number of samples done and their total.
    """
    check_count("top", top)
    check_count("batch_size", batch_size)
    named = Model(model, weights, level=level, stages=stages, then=then, assignments=assignments)
    whole = named.definition()
    blob = blob or results.only_output(inference_part(whole))
    part = inference_part(whole, [blob])
    writer = [spec for spec in part.layer if blob in spec.top][-1]
    if results.gives_boxes(writer) and preprocessing and preprocessing.resize is not None:
        raise NetError("--resize crops the images, which would misplace the boxes; use --size")

    samples = Samples(inputs, part, [blob], named.path, preprocessing, root)
    runner = Runner(named, part, [blob], samples, batch_size)
    readers = [spec for spec in whole.layer if blob in spec.bottom]
    kind = results.kind_of(writer, readers, runner.net.blobs[blob].shape, multi_label)
    reader = results.Reader(blob, writer, kind, labels, top, threshold)
    found: list[Prediction] = []
    progress(0, samples.count)
    for batch, arrays in runner.run(by_row=kind != "boxes"):
        found += reader.read(batch, arrays[blob])
        progress(len(found), samples.count)
    return found
