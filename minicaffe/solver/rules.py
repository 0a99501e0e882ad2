"""The update rules. Each turns a gradient g and its history into a step and a new history."""

from collections.abc import Callable
from typing import NamedTuple

from minicaffe.ops.formula import Term, Terms, sqrt


def sgd(g: Term, rate: Term, h: Term, momentum: Term) -> Terms:
    h = momentum * h + rate * g
    return h, h


def nesterov(g: Term, rate: Term, h: Term, momentum: Term) -> Terms:
    ahead = momentum * h + rate * g
    return (1 + momentum) * ahead - momentum * h, ahead


def adagrad(g: Term, rate: Term, h: Term, delta: Term) -> Terms:
    h = h + g * g
    return rate * (g / (sqrt(h) + delta)), h


def rmsprop(g: Term, rate: Term, h: Term, decay: Term, delta: Term) -> Terms:
    h = decay * h + (1 - decay) * (g * g)
    return rate * (g / (sqrt(h) + delta)), h


def adadelta(g: Term, rate: Term, h: Term, v: Term, momentum: Term, delta: Term) -> Terms:
    h = momentum * h + (1 - momentum) * (g * g)
    q = g * sqrt((v + delta) / (h + delta))
    return rate * q, h, momentum * v + (1 - momentum) * (q * q)


def adam(
    g: Term, rate: Term, m: Term, v: Term, momentum: Term, momentum2: Term, delta: Term
) -> Terms:
    m = momentum * m + (1 - momentum) * g
    v = momentum2 * v + (1 - momentum2) * (g * g)
    return rate * (m / (sqrt(v) + delta)), m, v


def adam_correction(iteration: int, momentum: float, momentum2: float, delta: float) -> float:
    """Both averages start at zero, and this factor on the rate makes up for it."""
    return (1 - momentum2 ** (iteration + 1)) ** 0.5 / (1 - momentum ** (iteration + 1))


class Rule(NamedTuple):
    step: Callable[..., Terms]
    history: tuple[str, ...]
    """What each history blob accumulates: "steps", "gradients" or "squares"."""
    settings: tuple[str, ...]
    """The solver fields that `step` takes after the history."""
    correction: Callable[..., float] | None = None


RULES = {
    "SGD": Rule(sgd, ("steps",), ("momentum",)),
    "Nesterov": Rule(nesterov, ("steps",), ("momentum",)),
    "AdaGrad": Rule(adagrad, ("squares",), ("delta",)),
    "RMSProp": Rule(rmsprop, ("squares",), ("rms_decay", "delta")),
    "AdaDelta": Rule(adadelta, ("squares", "squares"), ("momentum", "delta")),
    "Adam": Rule(
        adam, ("gradients", "squares"), ("momentum", "momentum2", "delta"), adam_correction
    ),
}
