"""Scoring a trained net on its test data, with the log lines of `caffe test`."""

import logging
from dataclasses import dataclass
from functools import partial

from minicaffe.data.dataset import Data
from minicaffe.errors import NetError, NumericError
from minicaffe.net import Net
from minicaffe.net.feed import feed_from
from minicaffe.net.model import Model
from minicaffe.net.weights import require_trained
from minicaffe.progress import Progress, unwatched
from minicaffe.solver import report, scoring
from minicaffe.solver.diagnosis import diagnose
from minicaffe.solver.epoch import Epoch
from minicaffe.solver.feeding import Records, lacks_data, sample_tops
from minicaffe.solver.metrics import Precision

logger = logging.getLogger(__name__)


@dataclass
class Evaluation:
    outputs: report.Outputs
    """The mean of each output."""
    loss: float
    precision: Precision | None
    """Only a multi-label net has one."""
    records: Records


def evaluate(
    model: Model,
    data: Data | None = None,
    iterations: int | None = None,
    progress: Progress = unwatched,
) -> Evaluation:
    """Score each record once, or as Caffe does average over `iterations` full batches, which
    are 50 for data of unknown size.

    `data` fills the tops of the data or Input layers.
    """
    definition, records = model.definition(), Records.TEST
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
    loss = scoring.multi_label_loss(net)
    kept = loss.bottom if loss and not iterations else ()
    try:
        found = scoring.score(net, extent, keep=kept, progress=partial(_log_batch, net, progress))
    except NumericError as error:
        cause = diagnose(net, trained=False, updated=False)
        raise NumericError(f"{str(error).rstrip('.')}. {cause}") from None
    logger.info("Loss: %g", found.loss)
    for line in report.output_lines(net, found.outputs):
        logger.info("%s", line)
    if iterations:  # Average precision counts each record once all the same.
        precision = scoring.score_multi_label(net, iterations, progress)
    else:
        precision = scoring.precision_from(loss, found.rows) if loss else None
    return Evaluation(found.outputs, found.loss, precision, records)


def _log_batch(net: Net, progress: Progress, done: int, total: int) -> None:
    for name, values in report.outputs(net).items() if done else ():
        for value in values.tolist():
            report.progress_logger.info("Batch %d, %s = %g", done - 1, name, value)
    progress(done, total)
