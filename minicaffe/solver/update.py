"""From gradients to new weights, in one pass over each parameter."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from minicaffe.blob import Blob
from minicaffe.errors import NumericError
from minicaffe.net import Net
from minicaffe.ops.formula import Formula, not_finite, sign, sqrt, where
from minicaffe.schema import Message
from minicaffe.solver.rules import RULES


@cache
def _whole_update(rule: Callable[..., Any]) -> Formula:
    def update(
        w: Any, g: Any, scale: Any, l2: Any, l1: Any, rate: Any, lr_mult: Any, *rest: Any
    ) -> Any:
        step, *history = rule(g * scale + (l2 * w + l1 * sign(w)), rate * lr_mult, *rest)
        w = w - step
        return w, step, *history, not_finite(w)

    return update


def _square(g: Any) -> Any:
    return g * g


def _clipping_scale(squares: Any, limit: Any, scale: Any) -> Any:
    norm = sqrt(squares)
    return where(norm > limit, limit / norm, 1) * scale


class BrokenUpdate(NumericError):
    """The passes were finite, and the update was not."""


def _broken() -> Exception:
    return BrokenUpdate("the update made weights that are not finite")


class Updater:
    """Clips, averages, decays and applies the gradients. It owns the rule's history.

    Nothing here reads a value back from a device.
    """

    def __init__(self, net: Net, param: Message) -> None:
        self.net, self.param = net, param
        self.rule = RULES[param.type]
        self.device = device = net.context.device
        self._formula = _whole_update(self.rule.step)
        self._settings = [attrgetter(name) for name in self.rule.settings]
        common = "weight_decay regularization_type elastic_net_beta clip_gradients iter_size"
        self._fixed = attrgetter(*common.split(), *self.rule.settings)
        self.history = [
            Blob(learnable.blob.shape, learnable.blob.name, device)
            for _ in self.rule.history
            for learnable in net.learnables
        ]
        self._squares, self._scale, self._faults = (Blob((), device=device) for _ in range(3))
        self.plan()
        for _, history, _, _ in self._moving:
            net.context.claim(history[0].shape, len(history))

    def plan(self, restored: bool = False) -> None:
        """Set aside the frozen parameters whose update would change nothing, history included."""
        learnables, forced = self.net.learnables, self.net.definition.force_backward
        self._moving: list[tuple[Blob, list[Blob], float, float]] = []
        self._frozen: list[Blob] = []  # those that have gradients all the same
        for index, learnable in enumerate(learnables):
            history = self.history[index :: len(learnables)]
            fed = forced or (learnable.decay_mult and self.param.weight_decay)
            if (
                learnable.lr_mult
                or (fed and self.rule.history != ("steps",))
                or (restored and any(blob.read().any() for blob in history))
            ):
                entry = learnable.blob, history, learnable.lr_mult, learnable.decay_mult
                self._moving.append(entry)
            elif forced:
                self._frozen.append(learnable.blob)

    def basis(self) -> tuple[Any, ...]:
        """Everything but the rate that a recorded `apply` depends on."""
        return len(self._moving), self._fixed(self.param)

    def corrected(self, rate: float, iteration: int) -> float:
        """The rate to hand to `apply`."""
        if self.rule.correction is None:
            return rate
        return rate * self.rule.correction(iteration, *[get(self.param) for get in self._settings])

    def scale(self) -> Any:
        """The factor on every gradient: clipping, then the mean over `iter_size`."""
        limit, mean = self.param.clip_gradients, 1 / self.param.iter_size
        if limit < 0:
            return mean
        ops, squares = self.device.ops, self._squares.value
        ops.fill(squares)
        for blob in (*(entry[0] for entry in self._moving), *self._frozen):
            ops.map(_square, blob.grad, sums=squares)
        ops.map(_clipping_scale, squares, limit, mean, out=self._scale.value)
        return self._scale.value

    def apply(self, rate: Any) -> None:
        """Move the weights, and leave the step in their diffs. `rate` may be a provider's array."""
        param, ops, faults = self.param, self.device.ops, self._faults.value
        scale, settings = self.scale(), [get(param) for get in self._settings]
        l2, l1, kind = param.weight_decay, 0.0, param.regularization_type
        if kind != "L2":
            l2, l1 = 0.0 if kind == "L1" else 2 * param.elastic_net_beta * l2, l2
        for blob, history, lr_mult, decay_mult in self._moving:
            w, g, past = blob.value, blob.grad, [h.value for h in history]
            operands = w, g, scale, l2 * decay_mult, l1 * decay_mult, rate, lr_mult
            ops.map(self._formula, *operands, *past, *settings, out=(w, g, *past), sums=faults)
        for blob in self._frozen:
            ops.fill(blob.grad)
        ops.check(faults, _broken)

    def forgive(self) -> None:
        """Forget a fault, so that training can go on from repaired weights."""
        self.device.ops.fill(self._faults.value)
