"""An int8 ONNX model of a trained net: calibrated on some samples, and judged on the others."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minicaffe import files
from minicaffe.errors import DataError, ExportError, NumericError
from minicaffe.export.checked import require_extra, to_onnx
from minicaffe.export.deploy import require_exportable
from minicaffe.export.from_files import check_target, shaped
from minicaffe.export.int8 import products_of, to_int8
from minicaffe.export.metadata import PREPROCESSING, metadata
from minicaffe.export.session import open_session, runtime_errors
from minicaffe.inference.agreement import Agreement, Comparison
from minicaffe.inference.kinds import Output
from minicaffe.inference.preprocessing import Preprocessing
from minicaffe.inference.samples import Arrays, Inputs, Sample, Samples
from minicaffe.net import Net, run_folder
from minicaffe.net.model import Model
from minicaffe.net.rewrite import inference_part
from minicaffe.ops import Shape
from minicaffe.outputs import ONNX, check_name
from minicaffe.progress import Progress, unwatched
from minicaffe.schema import pb

if TYPE_CHECKING:
    import onnx

logger = logging.getLogger(__name__)

LEAST_AGREEMENT = 0.8
_AIM = 0.9  # for every measure, on the samples that calibrate
_FEWEST = 10
_MOST_CALIBRATED = 200
_TIMED_RUNS = 9


class Cost(NamedTuple):
    bytes: int
    seconds: float
    """The median time of a run on one sample, or on one batch if that is fixed."""


@dataclass(frozen=True)
class Quantised:
    model: "onnx.ModelProto"
    float32: Cost
    int8: Cost
    agreements: list[Agreement]
    """With the float net, on the held-out samples."""
    left_float: int
    """How many of the first convolutions and inner products stay in float32."""
    calibrated: list[str]
    held_out: list[str]
    """The samples' names. A sample that repeats another is in neither list."""


def quantise(
    model: Model,
    inputs: Inputs,
    path: files.PathLike,
    *,
    preprocessing: Preprocessing | None = None,
    root: files.PathLike = "",
    outputs: Sequence[str] = (),
    shapes: Mapping[str, Shape] | None = None,
    dynamic: bool = True,
    min_agreement: float = LEAST_AGREEMENT,
    overwrite: bool = False,
    progress: Progress = unwatched,
) -> Quantised:
    """Write an int8 model, or raise ExportError if an output agrees less than `min_agreement`.

    `inputs`, `preprocessing` and `root` are as in `predict`, and `outputs`, `shapes` and `dynamic`
    as in `export_model`. Half of the samples, up to 200, calibrate. The others are held out.
    """
    check_name(path, ONNX)
    if not 0 <= min_agreement <= 1:
        raise ExportError(f"--min-agreement is a share from 0 to 1, not {min_agreement:g}")
    given = [inputs] if isinstance(inputs, str | os.PathLike | np.ndarray) else list(inputs)
    if not given:
        raise DataError("--int8 needs samples like those that the net will see: add --data FOLDER")
    require_extra()
    model = model.in_folder(run_folder.DEPLOY)
    whole, options = model.definition(), preprocessing or Preprocessing()
    part = inference_part(whole, outputs)
    is_as_stated = all(value is None or value is False for value in vars(options).values())
    stated = next(iter((shapes or {}).values()), ())
    if len(stated) == 4 and options.size is None:
        options = replace(options, size=(stated[2], stated[3]))

    def read() -> Samples:
        return Samples(given, part, list(outputs), model.path, options, root)

    samples = read()
    check_target(path, [*model.files, *samples.files], overwrite)
    distinct: dict[bytes, tuple[int, str]] = {}
    for index, sample in enumerate(samples):
        distinct.setdefault(_digest(sample.arrays.values()), (index, sample.name))
    if len(distinct) < _FEWEST:
        raise DataError(
            f"--int8 needs at least {_FEWEST} different samples, half to calibrate on and half to "
            f"check on, and found {len(distinct)}; give more with --data, ideally 100 or more"
        )
    first = next(iter(read()))
    sizes = {name: (samples.batch_size, *x.shape) for name, x in first.arrays.items()}
    definition = shaped(part, model, outputs, {**sizes, **(shapes or {})})
    require_exportable(definition)
    net = model.build_trained(definition)
    blobs = list(dict.fromkeys(outputs or net.outputs))
    exact = to_onnx(net, outputs=outputs, dynamic=dynamic)

    def comparisons() -> list[Comparison]:
        return [_comparison(net, name, part, whole) for name in blobs]

    split = _Split(exact, read, list(distinct.values()), progress)
    left_float, rounded = _best_model(exact, split, comparisons)
    agreements = _compare(exact, rounded, split, split.held_out, judges := comparisons())
    _require_agreement(agreements, min_agreement, len(split.held_out))
    for name, judge in zip(blobs, judges, strict=True):
        if judge.has_one_class:
            logger.warning(
                'The float net gives one class for all of "%s", so agreement on it proves little. '
                "Check the preprocessing, and give more varied samples.",
                name,
            )
    timed = next(split.batches(split.held_out))
    for key, value in metadata(part, model.path, net.class_names).items():
        if key != PREPROCESSING or is_as_stated:
            rounded.metadata_props.add(key=key, value=value)
    costs = _cost(exact, timed), _cost(rounded, timed)
    with files.atomic_path(path, replace=overwrite) as temporary:
        temporary.write_bytes(rounded.SerializeToString())
    names = list(split.calibrated.values()), list(split.held_out.values())
    return Quantised(rounded, *costs, agreements, left_float, *names)


def _digest(arrays: Iterable[np.ndarray]) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


class _Split:
    """Samples' names by their positions, in two parts. The choice is random but fixed, since files
    are often sorted by class. Each pass reads them anew, so that they need not fit in memory."""

    def __init__(
        self,
        model: "onnx.ModelProto",
        read: Callable[[], Samples],
        samples: list[tuple[int, str]],
        progress: Progress,
    ) -> None:
        self._dims = {
            end.name: [dim.dim_value for dim in end.type.tensor_type.shape.dim]
            for end in model.graph.input
        }
        self._read, self._progress = read, progress
        count = len(samples)
        chosen = np.random.RandomState(0).permutation(count) < min(count // 2, _MOST_CALIBRATED)
        self.calibrated = dict(compress(samples, chosen))
        self.held_out = dict(compress(samples, ~chosen))
        self.batch = max(dims[0] for dims in self._dims.values()) or 1

    def batches(self, part: Collection[int]) -> Iterator[Arrays]:
        """The model's inputs for each sample of a part."""
        samples = (sample for index, sample in enumerate(self._read()) if index in part)
        for done, sample in enumerate(samples):
            self._progress(done, len(part))
            yield {name: self._batch(sample, name) for name in self._dims}
        self._progress(len(part), len(part))

    def _batch(self, sample: Sample, name: str) -> np.ndarray:
        """The sample alone, or as many times as a fixed batch needs."""
        x, (rows, *dims) = np.asarray(sample.arrays[name], np.float32), self._dims[name]
        if not np.isfinite(x).all():
            raise DataError(f'"{sample.name}" holds NaN or infinite values; leave it out')
        if len(dims) != x.ndim or any(n not in (0, m) for n, m in zip(dims, x.shape, strict=True)):
            raise DataError(
                f'"{sample.name}" has the shape {list(x.shape)}, and input "{name}" takes '
                f"{[n or 'any' for n in dims]}; give samples of that size, or choose with --size"
            )
        return np.repeat(x[None], rows or 1, axis=0)


def _comparison(net: Net, name: str, part: pb.NetParameter, whole: pb.NetParameter) -> Comparison:
    writer = [spec for spec in part.layer if name in spec.top][-1]
    readers = [spec for spec in whole.layer if name in spec.bottom and name not in spec.top]
    blob = net.blobs[name]
    named = blob.shape[1:2] == (len(net.class_names),)
    return Comparison(Output(name, blob.shape, writer, readers), named)


def _best_model(
    exact: "onnx.ModelProto", split: _Split, comparisons: Callable[[], list[Comparison]]
) -> tuple[int, "onnx.ModelProto"]:
    """How many products stay float, and the model. The held-out samples have no say in this.

    The first products have the fewest weights, and their errors pass through all the others. So
    ever more of them are left out until the model agrees well, up to a third.
    """
    products, left, best = products_of(exact.graph), 0, (-1.0, 0, exact)
    while best[0] < _AIM and left <= len(products) // 3:
        rounded = to_int8(exact, products[left:], split.batches(split.calibrated))
        agreements = _compare(exact, rounded, split, split.calibrated, comparisons())
        if (share := min(each.share for each in agreements)) > best[0]:
            best = share, left, rounded
        left = 2 * left + 1
    return best[1:]


def _compare(
    exact: "onnx.ModelProto",
    rounded: "onnx.ModelProto",
    split: _Split,
    part: dict[int, str],
    comparisons: list[Comparison],
) -> list[Agreement]:
    sessions, results = [open_session(model, False) for model in (exact, rounded)], set[bytes]()
    for name, inputs in zip(part.values(), split.batches(part), strict=True):
        with runtime_errors():
            expected, found = (session.run(None, inputs) for session in sessions)
        if not all(np.isfinite(array).all() for array in expected):
            raise NumericError(
                f'the float net gives NaN or infinite values for "{name}"; '
                "check the weights and the preprocessing"
            )
        results.add(_digest(expected))
        for comparison, *pair in zip(comparisons, expected, found, strict=True):
            is_repeated = all(x.shape[:1] == (split.batch,) for x in pair)
            comparison.add(*(x[:1] if is_repeated else x for x in pair))
    if len(results) == 1:
        raise DataError(
            "the float net gives the same outputs for every sample, so they cannot test an int8 "
            "model; check the preprocessing, and give samples in which the net finds something"
        )
    return [each for comparison in comparisons for each in comparison.agreements()]


def _require_agreement(agreements: list[Agreement], least: float, count: int) -> None:
    worst = min((each for each in agreements if each.decides), key=lambda each: each.share)
    if worst.share < least:
        raise ExportError(
            f'int8 changes "{worst.blob}" too much, so nothing was written: the agreement with the '
            f"float net ({worst.measure}) is {worst.share:.1%} on {count} held-out samples, and "
            f"{least:.0%} is needed. Check the preprocessing flags, give more samples, or export "
            f"without --int8. To accept it, add --min-agreement {int(worst.share * 100) / 100:g}"
        )


def _cost(model: "onnx.ModelProto", inputs: Arrays) -> Cost:
    session, times = open_session(model, True), []
    for _ in range(1 + _TIMED_RUNS):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return Cost(model.ByteSize(), median(times[1:]))
