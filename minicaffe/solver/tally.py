"""Finding a net's scores and labels, and counting them over a test's batches."""

from math import ceil, prod

import numpy as np

from minicaffe.layers.base import Role
from minicaffe.layers.loss.accuracy import Accuracy
from minicaffe.layers.loss.base import ClassLoss
from minicaffe.layers.loss.seg_accuracy import SegAccuracy
from minicaffe.layers.registry import role_of
from minicaffe.net import Net
from minicaffe.net.definition import in_state
from minicaffe.net.roles import is_loss_or_metric, is_multi_label_loss
from minicaffe.net.step import Step
from minicaffe.schema import pb
from minicaffe.solver.confusion import Confusion
from minicaffe.solver.detection import Detections, DetectionTally, row_blobs
from minicaffe.solver.epoch import Batch
from minicaffe.solver.metrics import Precision, precision_of

_PAIRING = "scores and labels"


def add_labels(definition: pb.NetParameter) -> bool:
    """Give a deploy net the input "label", and a layer that pairs it with the last top for a
    `Tally`. False if it is no deploy net."""
    layers = in_state(definition)
    inputs = [layer for layer in layers if role_of(layer.type) is Role.INPUT]
    if not (inputs and layers[-1].bottom and layers[-1].top) or any(map(is_loss_or_metric, layers)):
        return False
    scores, first = layers[-1].top[0], inputs[0]
    if not any("label" in layer.top for layer in layers):
        shapes = [[*shape.dim] for shape in first.input_param.shape]
        for dims in shapes * (len(first.top) - 1) if len(shapes) == 1 else ():
            first.input_param.shape.add(dim=dims)
        first.top.append("label")
        if shapes:
            first.input_param.shape.add(dim=shapes[0][:1])
    definition.layer.add(name=_PAIRING, type="Silence", bottom=[scores, "label"])
    return True


class Tally:
    """Call `add` after each pass. Of several heads it follows the last, which is the main one.

    Attributes:
        steps: the steps whose blobs it reads. There are none unless the net classifies or detects.
        confusion: only a net that gives each sample or position one class has one.
        row_blobs: a detector's matches, which `param` says how to score.
    """

    def __init__(self, net: Net, param: pb.SolverParameter | None = None) -> None:
        self._param = param or pb.SolverParameter()
        self._multi = next(filter(_is_multi_label, reversed(net.steps)), None)
        singles = [step for step in reversed(net.steps) if _classes(step) > 1]
        self._single = min(singles, key=lambda step: step.role is not Role.METRIC, default=None)
        self.row_blobs = row_blobs(net, self._param.eval_type)
        self.steps = [step for step in (self._multi, self._single) if step]
        self.steps += [step for step in net.steps if set(step.top).intersection(self.row_blobs)]
        self.confusion = _confusion_for(self._single) if self._single else None
        self._rows: list[list[np.ndarray]] = []
        self._detections = [DetectionTally(blob) for blob in self.row_blobs]

    def add(self, batch: Batch) -> None:
        for tally in self._detections:
            tally.add(batch)
        if self._multi:
            self._rows.append([batch.rows(blob) for blob in self._multi.bottom])
        if self._single and self.confusion:
            outer, _, inner = shape = _split(self._single)
            scores, labels = (blob.read() for blob in self._single.bottom[:2])
            new, layer = ceil(outer / batch.copies), self._single.layer
            if isinstance(layer, Accuracy) and layer.settings.min_is_better:
                scores = -scores
            self.confusion.add(scores.reshape(shape)[:new], labels.reshape(outer, inner)[:new])

    def detections(self) -> dict[str, Detections]:
        return {each.blob.name: each.finish(self._param.ap_version) for each in self._detections}

    def precision(self) -> Precision | None:
        """Only a multi-label net has one, and not with soft targets."""
        if not (self._multi and self._rows):
            return None
        joined = map(np.concatenate, zip(*self._rows, strict=True))
        scores, labels = (array.reshape(len(array), -1) for array in joined)
        if self._multi.name == _PAIRING and not np.isin(labels, (-1, 0, 1)).all():
            return None
        if self._multi.type != "HingeLossMultiLabel" and (labels % 1).any():
            return None
        settings = self._multi.layer_param.loss_param
        ignore = settings.ignore_label if settings.HasField("ignore_label") else None
        return precision_of(scores, labels, ignore, signed=settings.signed_labels)


def _is_multi_label(step: Step) -> bool:
    if step.name == _PAIRING:
        scores, labels = step.bottom
        return scores.count == labels.count and prod(scores.shape[2:]) == 1
    return bool(step.bottom) and is_multi_label_loss(step.layer_param, step.bottom[0].shape)


def _confusion_for(step: Step) -> Confusion:
    layer, shape, (outer, classes, inner) = step.layer, step.bottom[0].shape, _split(step)
    ignored = np.ravel(layer.ignore).tolist() if isinstance(layer, ClassLoss | SegAccuracy) else []
    return Confusion(classes, ignored, of_pixels=len(shape) > 3 and outer == shape[0] and inner > 1)


def _split(step: Step) -> tuple[int, int, int]:
    """The scores as outer, classes and inner."""
    scores = step.bottom[0]
    return step.layer.split(scores) if isinstance(step.layer, ClassLoss) else scores.around(1)


def _classes(step: Step) -> int:
    """How many classes the step's labels choose among, or 0 if it takes no class indices."""
    paired = step.name == _PAIRING and len(step.bottom[0].shape) > 1
    if not (paired or isinstance(step.layer, ClassLoss | SegAccuracy)):
        return 0
    outer, classes, inner = _split(step)
    return classes if step.bottom[1].count == outer * inner else 0
