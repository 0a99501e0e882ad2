"""The log lines of a solver's test, as Caffe and SSD write them."""

import logging

import numpy as np

from minicaffe.net import Net
from minicaffe.schema import pb
from minicaffe.solver import report
from minicaffe.solver.detection import Detections
from minicaffe.solver.figures import Evaluation


def log_test(log: logging.Logger, net: Net, found: Evaluation, param: pb.SolverParameter) -> None:
    if param.test_compute_loss:
        log.info("Test loss: %g", found.loss if net.losses else 0)
    if param.eval_type == "detection" and not found.detections:
        log.warning('eval_type is "detection", but there is no mAP; add a DetectionEvaluate layer.')
    index = 0
    for name, values in {**found.outputs, **_other_figures(net, found)}.items():
        if name in found.detections:
            _log_classes(log, found.detections[name], param.show_per_class_result)
        report.log_outputs(log, "Test", net, {name: values}, index)
        index += values.size


def _other_figures(net: Net, found: Evaluation) -> report.Outputs:
    """The mAP, accuracy and mean IoU, unless the net gives them itself."""
    figures, (name, value, _) = {}, found.figure
    measured = name == "accuracy" and any(step.type == "Accuracy" for step in net.steps)
    if not (measured or found.detections or name == "loss"):
        figures[name] = value
    if found.confusion and found.confusion.of_pixels and not found.detections:
        figures["mIoU"] = found.confusion.mean_iou
    return {
        name: np.array([value])
        for name, value in figures.items()
        if not (name in found.outputs or np.isnan(value))
    }


def _log_classes(log: logging.Logger, found: Detections, show_each: bool) -> None:
    for label, value, detected in zip(found.classes, found.by_class, found.detected, strict=True):
        if not detected:
            log.warning("Missing true_pos for label: %d", label)
        elif show_each:
            log.info("class%d: %g", label, value)
