"""From gradients to new weights, in one pass over each parameter."""

from functools import cache
from operator import attrgetter

from minicaffe.blob import Blob, watch
from minicaffe.errors import NumericError
from minicaffe.net import Net
from minicaffe.ops import Operand, Slot
from minicaffe.ops.formula import Formula, Term, Terms, not_finite, results_of, sign, sqrt, where
from minicaffe.schema import pb
from minicaffe.solver.plateau import Plateau
from minicaffe.solver.rates import rate_at
from minicaffe.solver.rules import RULES

_SETTINGS = ("weight_decay", "regularization_type", "elastic_net_beta", "clip_gradients")


@cache
def _whole_update(rule: Formula) -> Formula:
    def update(w: Term, g: Term, scale: Term, *operands: Term) -> Terms:
        l2, l1, decay_mult, rate, lr_mult, *rest = operands
        decay = l2 * decay_mult * w + l1 * decay_mult * sign(w)
        step, *history = results_of(rule, g * scale + decay, rate * lr_mult, *rest)
        w = w - step
        return w, step, *history, not_finite(w)

    return update


def _square(g: Term) -> Term:
    return g * g


def _clipping_scale(squares: Term, limit: Term, scale: Term) -> Term:
    norm = sqrt(squares)
    return where(norm > limit, limit / norm, 1) * scale


class BrokenUpdate(NumericError):
    """The passes were finite, and the update was not."""


def _broken() -> Exception:
    return BrokenUpdate("the update made weights that are not finite")


class Updater:
    """Clips, averages, decays and applies the gradients. It owns the rule's history.

    The solver's numbers reach `apply` through slots, which `read_settings` fills. Nothing here
    reads a value back from a device.

    Attributes:
        drops: how often the rate policy has lowered the rate.
        last_rate: the policy's rate in the latest update.
        program_key: whatever decides which operations `apply` submits.
    """

    def __init__(self, net: Net, param: pb.SolverParameter) -> None:
        self.net, self.param, self.rule = net, param, RULES[param.type]
        self.drops, self.last_rate = 0, 0.0
        self.plateau = Plateau(param, logs=net.context.rank == 0)
        device = net.context.device
        self.history = [
            Blob(learnable.blob.shape, learnable.blob.name, device)
            for _ in self.rule.history
            for learnable in net.learnables
        ]
        self._squares, self._scale, self._faults = (Blob((), device=device) for _ in range(3))
        self._rate, self._l2, self._l1, self._limit = (Slot() for _ in range(4))
        self._rule_slots = [Slot() for _ in self.rule.settings]
        self._settings_of = attrgetter(*_SETTINGS, *self.rule.settings)
        self._settings: tuple[object, ...] = ()
        self._coasting: frozenset[int] = frozenset()
        self.program_key: object = None

    def note_history(self) -> None:
        """After a restore: a parameter that is frozen now may still have momentum."""
        count = len(self.net.learnables)
        frozen = [i for i in range(len(self.history)) if not self.net.learnables[i % count].lr_mult]
        self._coasting = frozenset(i % count for i in frozen if self.history[i].read().any())
        self._settings = ()

    @property
    def follows_loss(self) -> bool:
        """Whether the rate policy needs `note_loss` before each `read_settings`."""
        return self.param.lr_policy == "plateau"

    def note_loss(self, loss: float) -> None:
        iteration = int(self.net.context.iteration.value)
        self.drops = self.plateau.drops_after(loss, iteration, self.drops)

    def read_settings(self) -> None:
        """Advance the rate policy to this iteration, and fill the slots."""
        param, iteration = self.param, int(self.net.context.iteration.value)
        if (settings := self._settings_of(param)) != self._settings:
            decay, kind, beta, self._limit.value, *own = self._settings = settings
            self._l2.value = {"L2": decay, "L1": 0.0}.get(kind, 2 * beta * decay)
            self._l1.value = 0.0 if kind == "L2" else decay
            for slot, value in zip(self._rule_slots, own, strict=True):
                slot.value = value
            self.program_key = self._limit.value < 0, decay == 0, self._coasting
        rate, self.drops = rate_at(param, iteration, self.drops)
        self.last_rate = rate
        if self.rule.correction:
            rate *= self.rule.correction(iteration, *[slot.value for slot in self._rule_slots])
        self._rate.value = rate

    def _changes_anything(self, index: int) -> bool:
        """A frozen parameter's update is skipped, unless it would show in the history."""
        learnable = self.net.learnables[index]
        if learnable.lr_mult or index in self._coasting:
            return True
        decays = learnable.decay_mult and (self._l2.value or self._l1.value)
        return self.rule.history != ("steps",) and bool(decays or learnable.may_have_diff())

    def _gradient_scale(self, mean: float) -> Operand:
        """The factor on every gradient: clipping, then the mean over `iter_size`."""
        if self._limit.value < 0:
            return mean
        ops, squares = self.net.passes.ops, self._squares.value
        ops.fill(squares)
        for learnable in self.net.learnables:
            if learnable.may_have_diff():
                ops.map(_square, learnable.blob.grad, sums=squares)
        ops.map(_clipping_scale, squares, self._limit, mean, out=self._scale.value)
        return self._scale.value

    def apply(self, batches: int) -> None:
        """Move the weights by the gradients of so many batches, and leave the step in the diffs."""
        watch(self)
        ops, faults, learnables = self.net.passes.ops, self._faults.value, self.net.learnables
        formula, scale = _whole_update(self.rule.step), self._gradient_scale(1 / batches)
        for index, learnable in enumerate(learnables):
            if self._changes_anything(index):
                w, g = learnable.blob.value, learnable.blob.grad
                past = [blob.value for blob in self.history[index :: len(learnables)]]
                numbers = self._l2, self._l1, learnable.decay_mult, self._rate, learnable.lr_mult
                operands = (w, g, scale, *numbers, *past, *self._rule_slots)
                ops.map(formula, *operands, out=(w, g, *past), sums=faults)
            elif learnable.may_have_diff():
                ops.fill(learnable.blob.grad)
        ops.check(faults, _broken)

    def clear_fault(self) -> None:
        """So that training can go on from repaired weights."""
        self._faults.data = 0
