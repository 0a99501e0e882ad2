"""Scoring a trained net on its test data, with the log lines of `caffe test`."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import nan

import numpy as np

from minicaffe.data.classes import Labels
from minicaffe.data.dataset import Data
from minicaffe.data.examples import find_model
from minicaffe.errors import DataError, FileError, FormatError, NetError, NumericError, SolverError
from minicaffe.files import PathLike
from minicaffe.net import Net, run_folder
from minicaffe.net.feed import feed_from
from minicaffe.net.model import Model
from minicaffe.net.weights import require_trained
from minicaffe.progress import Progress, unwatched
from minicaffe.schema import NetSource, pb, source_path
from minicaffe.solver import report, scoring
from minicaffe.solver.detection import AP_VERSIONS
from minicaffe.solver.diagnosis import diagnose
from minicaffe.solver.epoch import Epoch
from minicaffe.solver.feeding import Records, lacks_data, sample_tops
from minicaffe.solver.figures import Evaluation as Evaluation
from minicaffe.solver.figures import Figure as Figure
from minicaffe.solver.tally import Tally, add_labels

logger = logging.getLogger(__name__)


def assess(
    net: Net,
    extent: Epoch | int,
    progress: Progress = unwatched,
    interrupted: Callable[[], bool] = lambda: False,
    param: pb.SolverParameter | None = None,
) -> Evaluation:
    """Every figure of a net, from one run over an epoch or so many batches. `param` says how to
    score detections."""
    tally = Tally(net, param)
    outputs, loss = scoring.score(
        net,
        extent,
        watch=tally.add,
        progress=progress,
        interrupted=interrupted,
        skipped=tally.row_blobs,
    )
    detections = tally.detections()
    outputs |= {name: np.array([found.mean]) for name, found in detections.items()}
    return Evaluation(
        dict(sorted(outputs.items())),
        loss if net.losses else nan,
        tally.precision(),
        tally.confusion,
        net.class_names,
        detections=detections,
    )


def recount(
    net: Net,
    found: Evaluation,
    batches: int,
    progress: Progress = unwatched,
    param: pb.SolverParameter | None = None,
) -> Evaluation:
    """Make the classes' figures, which came from so many full batches, count each record once."""
    if not (found.precision or found.confusion or found.detections):
        return found
    epoch = Epoch(net)
    if not epoch.records or epoch.records == batches * epoch.batches[0].size:
        return found
    tally = Tally(net, param)
    stop = max(map(net.steps.index, tally.steps)) + 1  # A loss checks its scores and labels.
    with closing(scoring.passes(net, epoch, stop, progress)) as passes:
        for batch in passes:
            tally.add(batch)
    return replace(
        found, precision=tally.precision(), confusion=tally.confusion, detections=tally.detections()
    )


def evaluate(
    model: Model | NetSource,
    data: Data | None = None,
    iterations: int | None = None,
    progress: Progress = unwatched,
    *,
    weights: PathLike | Sequence[PathLike] = (),
    labels: Labels = None,
    ap_version: str = "Integral",
    dialect: str | None = None,
) -> Evaluation:
    """Score a net, or a run's folder, as `minicaffe test` does.

    Each record counts once. With `iterations`, the outputs and the loss are instead means over so
    many full batches, as in Caffe. Data of unknown size gets 50.

    `data` fills the tops of the data or Input layers. A deploy net is scored
    against its labels, if it has any. `ap_version` is for a net with DetectionEvaluate.
    """
    if ap_version not in AP_VERSIONS:
        raise SolverError(f'ap_version is "{ap_version}"; choose one of {", ".join(AP_VERSIONS)}')
    param = pb.SolverParameter(ap_version=ap_version)
    if not isinstance(model, Model):
        model = Model(find_model(path) if (path := source_path(model)) else model)
    model = replace(model, weights=weights or model.weights, labels=labels or model.labels)
    model = replace(model, dialect=dialect or model.dialect).in_folder(run_folder.NET)
    if data and add_labels(labelled := model.definition()):
        try:
            found = _evaluate(model, labelled, data, iterations, progress, param)
            if found.precision or (found.confusion and found.confusion.pairs):
                return found
            problem = "they are not classes of the net's last top"
        except (DataError, FileError, FormatError, NetError) as error:
            problem = str(error)
        found = _evaluate(model, model.definition(), data, iterations, progress, param)
        logger.warning("There is no accuracy or mAP, for want of labels: %s", problem)
        return found
    return _evaluate(model, model.definition(), data, iterations, progress, param)


def _evaluate(
    model: Model,
    definition: pb.NetParameter,
    data: Data | None,
    iterations: int | None,
    progress: Progress,
    param: pb.SolverParameter,
) -> Evaluation:
    records = Records.TEST
    if data:
        feed_from(definition, data, definition.state.phase, model.path)
    elif lacks_data(definition):
        raise NetError("the net has Input or MemoryData layers; fill them with --data FILE")
    elif sample_tops(definition, model.path):
        records = Records.SYNTHETIC
        logger.info("This test reads a synthetic sample. --data FILE scores real features.")
    net = model.build(definition)
    require_trained(net)
    extent = iterations or scoring.whole_or(net)
    if isinstance(extent, Epoch):
        logger.info("Scoring each of %d records once.", extent.records)
    count = len(extent.batches) if isinstance(extent, Epoch) else extent
    logger.info("Running for %d iterations.", count)
    try:
        found = assess(net, extent, partial(_log_batch, net, progress), param=param)
    except NumericError as error:
        cause = diagnose(net, trained=False, updated=False)
        raise NumericError(f"{str(error).rstrip('.')}. {cause}") from None
    logger.info("Loss: %g", found.loss if net.losses else 0)
    for log, line in report.output_lines(net, found.outputs, logger):
        log.info("%s", line)
    if iterations:
        found = recount(net, found, iterations, progress, param)
    return replace(found, records=records)


def _log_batch(net: Net, progress: Progress, done: int, total: int) -> None:
    for name, values in report.outputs(net).items() if done else ():
        for value in values.tolist():
            report.progress_logger.info("Batch %d, %s = %g", done - 1, name, value)
    progress(done, total)
