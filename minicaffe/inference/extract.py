"""Any blobs of a trained net, for a whole data set."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from minicaffe.data.hdf5_writer import write_hdf5
from minicaffe.errors import DataError, NetError, format_shape
from minicaffe.files import PathLike
from minicaffe.inference.preprocessing import Preprocessing
from minicaffe.inference.runner import Runner, check_count, rows_of, stacked
from minicaffe.inference.samples import Arrays, Inputs, Samples
from minicaffe.layers.base import TEST, Role
from minicaffe.layers.data.hdf5_data import HDF5Data
from minicaffe.layers.data.source import Source
from minicaffe.layers.registry import role_of
from minicaffe.net import run_folder
from minicaffe.net.model import Model
from minicaffe.net.rewrite import inference_part, input_names, serve_in_order
from minicaffe.net.roles import reads_data
from minicaffe.ops import Shape
from minicaffe.outputs import HDF5, check_name, check_not_input
from minicaffe.progress import Progress, unwatched
from minicaffe.schema import NetSource

_GIVE_INPUTS = "name the images or arrays as INPUT, or with --data FILE"


@dataclass(frozen=True, eq=False)
class Features:
    """Float32 arrays by name, each with a row for each sample."""

    blobs: Arrays
    labels: Arrays
    """Those of the image list or the file of arrays, or the data layers' other tops."""
    names: list[str]
    """Where each sample came from. A data layer's records have no names."""


def extract(
    model: NetSource,
    inputs: Inputs | None = None,
    *,
    blobs: str | Sequence[str],
    weights: PathLike | Sequence[PathLike] = (),
    preprocessing: Preprocessing | None = None,
    then: NetSource | None = None,
    phase: int = TEST,
    level: int | None = None,
    stages: Sequence[str] = (),
    dialect: str | None = None,
    root: PathLike = "",
    batch_size: int | None = None,
    progress: Progress = unwatched,
) -> Features:
    """Run each sample through a trained net once, in order, and return these blobs for them all.

    Without `inputs`, the samples are the records of the net's data layer. `phase` chooses that
    layer, and the net runs as in TEST either way. The other arguments are those of `predict`.
    """
    named = Model(model, weights, phase, level, stages, then, dialect=dialect)
    extraction = Extraction(named, inputs, blobs, preprocessing, root, batch_size)
    batches = list(extraction.batches(progress))
    return Features(
        _joined([batch.blobs for batch in batches]),
        _joined([batch.labels for batch in batches]),
        [name for batch in batches for name in batch.names],
    )


class Extraction:
    """The work of `extract`, a batch at a time, for data sets that do not fit in memory.

    Attributes:
        count: the number of samples.
    """

    def __init__(
        self,
        model: Model,
        inputs: Inputs | None,
        blobs: str | Sequence[str],
        preprocessing: Preprocessing | None = None,
        root: PathLike = "",
        batch_size: int | None = None,
    ) -> None:
        check_count("batch_size", batch_size)
        self._blobs = [blobs] if isinstance(blobs, str) else list(dict.fromkeys(blobs))
        if not self._blobs:
            raise NetError("--blobs needs the name of a blob")
        model = model.in_folder(run_folder.DEPLOY)
        self._class_names: list[str] = []
        if inputs is None:
            _refuse_preprocessing(preprocessing)
            self.count, self._batches, read = _from_data_layers(model, self._blobs, batch_size)
        else:
            part = inference_part(model.definition(), self._blobs)
            samples = Samples(inputs, part, self._blobs, model.path, preprocessing, root)
            if samples.names_differ:
                raise DataError("the inputs have different classes; extract each by itself")
            self._class_names = samples.class_names
            runner = Runner(model, part, self._blobs, samples, batch_size)
            self.count, self._batches, read = samples.count, _from_samples(runner), samples.files
        self._files = [*model.files, *read]

    def batches(self, progress: Progress = unwatched) -> Iterator[Features]:
        """Run the net. This can be done once."""
        done, labels = 0, None
        progress(done, self.count)
        for batch in self._batches:
            if labels not in (None, set(batch.labels)):
                raise DataError("some of the inputs have labels and others do not")
            labels = set(batch.labels)
            yield batch
            done += len(batch.blobs[self._blobs[0]])
            progress(done, self.count)

    def write(
        self, path: PathLike, replace: bool = False, progress: Progress = unwatched
    ) -> dict[str, Shape]:
        """Run the net into an HDF5 file, and return the shape of each array there."""
        check_name(path, HDF5)
        check_not_input(path, self._files)
        for name in self._blobs:
            if inner := [other for other in self._blobs if other.startswith(f"{name}/")]:
                raise DataError(f'one HDF5 file cannot hold "{name}" and "{inner[0]}"; write two')
        shapes: dict[str, Shape] = {}

        def rows() -> Iterator[Arrays]:
            for arrays in map(_as_stored, self.batches(progress)):
                shapes.update({name: (self.count, *x.shape[1:]) for name, x in arrays.items()})
                yield arrays

        write_hdf5(path, rows(), replace, self._class_names)
        return shapes


def _refuse_preprocessing(options: Preprocessing | None) -> None:
    for name, value in vars(options or Preprocessing()).items():
        if value is not None and value is not False:
            raise NetError(f"--{name} is for INPUT files; a data layer uses its transform_param")


def _from_samples(runner: Runner) -> Iterator[Features]:
    for batch, arrays in runner.run():
        labels = stacked([sample.labels for sample in batch])
        yield Features(_copied(arrays), _copied(labels), [sample.name for sample in batch])


def _from_data_layers(
    model: Model, blobs: list[str], batch_size: int | None
) -> tuple[int, Iterator[Features], list[PathLike]]:
    """The number of records, their batches, and the files of arrays that hold them."""
    whole = model.definition()
    everything = inference_part(whole)
    tops = [name for spec in filter(reads_data, everything.layer) for name in spec.top]
    labels = [name for name in tops if name not in (*input_names(everything), *blobs)]
    part = inference_part(whole, blobs + labels)
    sources = list(filter(reads_data, part.layer))
    if not sources or any(role_of(spec.type) is Role.INPUT for spec in part.layer):
        raise NetError(f"the net has inputs that no data layer fills; {_GIVE_INPUTS}")
    for spec in sources:
        serve_in_order(spec, batch_size)
    net = model.build_trained(part)
    steps = [step for step in net.steps if reads_data(step.layer_param)]
    counts = {s.name: s.layer.record_count if isinstance(s.layer, Source) else None for s in steps}
    total, size = counts[steps[0].name], steps[0].top[0].shape[0]
    if not total or set(counts.values()) != {total}:
        found = ", ".join(f'"{name}" has {count or "no end"}' for name, count in counts.items())
        raise DataError(
            f"every data layer needs the same number of records, but {found}; {_GIVE_INPUTS}"
        )

    def batches() -> Iterator[Features]:
        for start in range(0, total, size):
            net.run_forward()
            used = min(size, total - start)  # The last batch wraps round to the first records.
            found = [_copied(rows_of(net, names, size, used)) for names in (blobs, labels)]
            yield Features(found[0], found[1], [])

    tables = [layer for layer in net.layers if isinstance(layer, HDF5Data)]
    return total, batches(), [path for layer in tables for path in layer.array_files]


def _copied(arrays: Arrays) -> Arrays:
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def _joined(batches: list[Arrays]) -> Arrays:
    for name in batches[0]:
        first, *others = dict.fromkeys(format_shape(batch[name].shape[1:]) for batch in batches)
        if others:
            raise DataError(
                f'the rows of "{name}" are {first} and {others[0]}; one array holds one shape'
            )
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _as_stored(batch: Features) -> Arrays:
    """The file's arrays. A label or "file" gets a prefix if a blob has its name."""
    import h5py

    beside = dict(batch.labels)
    if batch.names:
        beside["file"] = np.array(list(map(os.fsencode, batch.names)), h5py.string_dtype())
    taken = {name.partition("/")[0] for name in batch.blobs}
    return batch.blobs | {f"input_{k}" if k in taken else k: v for k, v in beside.items()}
