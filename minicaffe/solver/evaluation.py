"""Scoring a trained net on its test data, with the log lines of `caffe test`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from minicaffe.errors import NetError, NumericError
from minicaffe.files import PathLike
from minicaffe.net import Net
from minicaffe.net.model import Model
from minicaffe.net.rewrite import feed_from
from minicaffe.net.weights import require_trained
from minicaffe.progress import Progress, unwatched
from minicaffe.solver import report, scoring
from minicaffe.solver.diagnosis import diagnose
from minicaffe.solver.feeding import Records, lacks_data, sample_tops
from minicaffe.solver.metrics import Precision

logger = logging.getLogger(__name__)

_CAFFE_ITERATIONS = 50


@dataclass
class Evaluation:
    outputs: report.Outputs
    """The mean of each output over the batches."""
    loss: float
    precision: Precision | None
    """Only a multi-label net has one."""
    records: Records


def evaluate(
    model: Model,
    data: PathLike | None = None,
    iterations: int | None = None,
    progress: Progress = unwatched,
) -> Evaluation:
    """Average the net's outputs over `iterations` batches: by default 50, or enough to cover
    `data`, an .h5 or .npz file with an array for each top of the data or Input layers."""
    definition, records = model.definition(), Records.TEST
    if data:
        feed_from(definition, data, definition.state.phase)
    elif lacks_data(definition):
        raise NetError("the net has Input or MemoryData layers; fill them with --data FILE")
    elif sample_tops(definition, model.path):
        records = Records.SYNTHETIC
        logger.info("This test reads a synthetic sample. --data FILE scores real features.")
    net = model.build(definition)
    require_trained(net)
    size = scoring.data_size(net)
    count = iterations or (size.batches if data and size else _CAFFE_ITERATIONS)
    total = count
    if scoring.multi_label_loss(net):
        total += size.batches if size else count

    logger.info("Running for %d iterations.", count)
    try:
        means, loss = report.mean_outputs(net, _logged_batches(net, count, total, progress))
    except NumericError as error:
        cause = diagnose(net, trained=False, updated=False)
        raise NumericError(f"{str(error).rstrip('.')}. {cause}") from None
    logger.info("Loss: %g", loss)
    for line in report.output_lines(net, means):
        logger.info("%s", line)
    precision = scoring.score_multi_label(net, count, lambda done, _: progress(count + done, total))
    return Evaluation(means, loss, precision, records)


def _logged_batches(net: Net, count: int, total: int, progress: Progress) -> Iterator[int]:
    """Yield for each forward pass that the caller is to run, and log its outputs afterwards."""
    progress(0, total)
    for index in range(count):
        yield index
        for name, values in report.outputs(net).items():
            for value in values.tolist():
                report.progress_logger.info("Batch %d, %s = %g", index, name, value)
        progress(index + 1, total)
