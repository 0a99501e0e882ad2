"""The search for a linear head, whose ranges follow from the data's size and scale."""

from dataclasses import replace
from functools import cache, lru_cache
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from minicaffe.data.dataset import Dataset
from minicaffe.errors import DataError
from minicaffe.layers.base import TRAIN, Role
from minicaffe.net.feed import open_for
from minicaffe.net.roles import role_in_net, takes_samples
from minicaffe.recipes import scaling
from minicaffe.recipes.plan import Plan, reading_of
from minicaffe.recipes.search import Axis, Candidate, Judge, Settings, climb
from minicaffe.schema import pb

# The most that each loss's slope changes for a change of 1 in a score. A plain hinge gets the
# squared one's.
_CURVATURE = {
    **dict.fromkeys(("HingeLoss", "HingeLossMultiLabel", "MulticlassHingeLoss"), 2.0),
    "SoftmaxWithLoss": 0.5,
    "SigmoidCrossEntropyLoss": 0.25,
    "EuclideanLoss": 1.0,
}
_BATCH, _MOMENTUM = 256, 0.9
_FEWEST_STEPS, _MOST_STEPS, _FEWEST_EPOCHS = 200, 500, 10
_VALUES_A_FIT = 2e8  # Steps are added while a fit reads fewer features than this in all.
_SAMPLED_ROWS = 512


class _Spread(NamedTuple):
    """The mean of x·xᵀ: the sum of its eigenvalues, and the largest."""

    total: float
    largest: float


def _spread(x: np.ndarray) -> _Spread:
    rows = x[np.random.RandomState(0).permutation(len(x))[:_SAMPLED_ROWS]].astype(np.float64)
    rows = rows.reshape(len(rows), -1)
    total = float(np.einsum("nd,nd", rows, rows)) / len(rows)
    direction, largest = rows[abs(rows).sum(axis=1).argmax()], 0.0
    for _ in range(8 if total else 0):  # the power method, off BLAS and its threads
        unit = direction / np.sqrt((direction**2).sum())
        direction = np.einsum("nd,n", rows, np.einsum("nd,d", rows, unit)) / len(rows)
        largest = float(np.sqrt((direction**2).sum()))
    return _Spread(total or 1.0, largest or 1.0)


def _ladder(lowest: int, highest: int) -> Axis:
    """Half powers of ten, starting from 1."""
    return Axis([f"{10 ** (n / 2):g}" for n in range(2 * lowest, 2 * highest + 1)], "1", True)


def head_and_loss(plan: Plan) -> tuple[pb.LayerParameter, pb.LayerParameter] | None:
    """The net's two layers, if it is nothing but an InnerProduct and a loss that is known."""
    specs = [spec for spec in plan.layers(TRAIN) if role_in_net(spec) is not Role.METRIC]
    match [spec for spec in specs if not takes_samples(spec)]:
        case [head, loss] if head.type == "InnerProduct" and loss.type in _CURVATURE:
            return head, loss
    return None


class LinearSearch:
    """Weight decay and the rate are searched as multiples of what suits the features.

    `fixed` are the user's assignments. They have the last word, and are not searched.
    """

    trials = 20
    """About how many it takes."""

    def __init__(self, plan: Plan, dataset: Dataset, fixed: list[str]) -> None:
        layers = head_and_loss(plan)
        assert layers
        self._plan, self._dataset, self._fixed = plan, dataset, fixed
        self._head, self._loss = layers
        arrays, self._top = dataset.arrays(), self._head.bottom[0]
        self._x, labels = arrays[self._top], arrays[self._loss.bottom[1]]
        faulty = ~np.isfinite(self._x).reshape(len(self._x), -1).all(axis=1)
        if faulty.any():
            raise DataError(
                f'Record {faulty.argmax()} of "{self._top}" holds NaN or infinity; '
                "repair or remove it."
            )
        self._scaled = lru_cache(1)(self._scale)
        self._spread = cache(lambda kind: _spread(self._scaled(kind).arrays()[self._top]))

        axes = {"weight_decay": _ladder(-4, 4), "features": Axis(scaling.KINDS, "raw")}
        name, settings = self._loss.name, self._loss.loss_param
        if "Hinge" in self._loss.type:
            axes[f"{name}.hinge_loss_param.norm"] = Axis(("L1", "L2"), "L2")
        is_open = self._loss.type == "HingeLossMultiLabel" and not settings.ListFields()
        if is_open and (labels < 0).any() and (labels == 0).any():
            axes[f"{name}.loss_param.signed_labels"] = Axis(("false", "true"), "false")
        axes["base_lr"] = _ladder(-1, 2)
        given = {text.partition("=")[0].strip() for text in fixed}
        self._axes = {name: axis for name, axis in axes.items() if name not in given}
        if not any(name.endswith("batch_size") for name in given):
            self._plan = replace(plan, batch_size=min(_BATCH, dataset.count))

    def search(self, judge: Judge) -> Settings:
        return climb(self._axes, judge)

    def _scale(self, kind: str) -> Dataset:
        if kind == "raw":
            return self._dataset
        arrays = {**self._dataset.arrays(), self._top: scaling.applied(kind, self._x)}
        return open_for(self._plan.definition(TRAIN), arrays)

    def candidate(self, settings: Settings) -> Candidate:
        """Its features are scaled beforehand, and not at every step."""
        chosen = {**settings}
        kind = chosen.pop("features")
        count, spread = self._dataset.count, self._spread(kind)
        batch = self._plan.batch_size or next(
            filter(None, map(_batch_size, self._plan.layers(TRAIN))), 1
        )
        # As for an SVM whose C is 1, on features of unit length.
        decay = float(settings.get("weight_decay", 1)) * spread.total / count
        # A step must be stable along the features' main direction, along which the bias is given
        # as much again, and against the noise that momentum gathers from batches.
        stiffness = 2 * spread.largest + spread.total / batch / (1 - _MOMENTUM)
        rate = float(settings.get("base_lr", 1)) / (_CURVATURE[self._loss.type] * stiffness + decay)
        for name, value in {"weight_decay": decay, "base_lr": rate}.items():
            chosen |= {name: f"{value:.2g}"} if name in chosen else {}

        steps = np.clip(_VALUES_A_FIT / batch / prod(self._x.shape[1:]), _FEWEST_STEPS, _MOST_STEPS)
        steps = max(ceil(steps / 100) * 100, ceil(_FEWEST_EPOCHS * count / batch))
        usual = (
            "type=SGD",
            f"momentum={_MOMENTUM}",
            "lr_policy=poly",
            "power=1",
            f"max_iter={steps}",
        )
        plan = self._plan.changed([*usual, *(f"{k}={v}" for k, v in chosen.items())])
        _start_at_zero(_head_of(plan), bias_rate=float(f"{spread.largest:.2g}"))
        return Candidate(
            {"features": kind, **chosen}, plan.changed(self._fixed), lambda: self._scaled(kind)
        )

    def whole(self, settings: Settings) -> Plan:
        """The candidate as a net that takes the raw features."""
        plan = self.candidate(settings).plan
        head = _head_of(plan)
        at = list(plan.net.layer).index(head)
        for spec in reversed(added := scaling.layers(settings["features"], self._top, self._x)):
            plan.net.layer.insert(at, spec)
        head.bottom[0] = added[-1].top[0] if added else self._top
        return plan


def _batch_size(spec: pb.LayerParameter) -> int:
    return reading_of(spec).batch_size


def _head_of(plan: Plan) -> pb.LayerParameter:
    return next(spec for spec in plan.layers(TRAIN) if spec.type == "InnerProduct")


def _start_at_zero(head: pb.LayerParameter, bias_rate: float) -> None:
    """The problem is convex, so random weights would only be noise to unlearn."""
    settings = head.inner_product_param
    settings.ClearField("weight_filler")
    settings.ClearField("bias_filler")
    del head.param[:]
    head.param.add(lr_mult=1, decay_mult=1)
    if settings.bias_term:
        head.param.add(lr_mult=bias_rate, decay_mult=0)
