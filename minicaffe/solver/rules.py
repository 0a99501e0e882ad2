"""The update rules. Each turns a gradient g and its history into a step and a new history."""

from collections.abc import Callable
from typing import Any, NamedTuple

from minicaffe.ops.formula import sqrt


def sgd(g: Any, rate: Any, h: Any, momentum: Any) -> Any:
    h = momentum * h + rate * g
    return h, h


def nesterov(g: Any, rate: Any, h: Any, momentum: Any) -> Any:
    ahead = momentum * h + rate * g
    return (1 + momentum) * ahead - momentum * h, ahead


def adagrad(g: Any, rate: Any, h: Any, delta: Any) -> Any:
    h = h + g * g
    return rate * (g / (sqrt(h) + delta)), h


def rmsprop(g: Any, rate: Any, h: Any, decay: Any, delta: Any) -> Any:
    h = decay * h + (1 - decay) * (g * g)
    return rate * (g / (sqrt(h) + delta)), h


def adadelta(g: Any, rate: Any, h: Any, v: Any, momentum: Any, delta: Any) -> Any:
    h = momentum * h + (1 - momentum) * (g * g)
    q = g * sqrt((v + delta) / (h + delta))
    return rate * q, h, momentum * v + (1 - momentum) * (q * q)


def adam(g: Any, rate: Any, m: Any, v: Any, momentum: Any, momentum2: Any, delta: Any) -> Any:
    m = momentum * m + (1 - momentum) * g
    v = momentum2 * v + (1 - momentum2) * (g * g)
    return rate * (m / (sqrt(v) + delta)), m, v


def adam_correction(iteration: int, momentum: float, momentum2: float, delta: float) -> float:
    """Both averages start at zero, and this factor on the rate makes up for it."""
    return (1 - momentum2 ** (iteration + 1)) ** 0.5 / (1 - momentum ** (iteration + 1))


class Rule(NamedTuple):
    step: Callable[..., Any]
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
