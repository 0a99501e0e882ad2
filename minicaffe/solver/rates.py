"""Learning-rate policies."""

import math
from collections.abc import Callable
from typing import NamedTuple

from minicaffe.errors import SolverError
from minicaffe.schema import pb


def _poly(param: pb.SolverParameter, t: int, drops: int) -> float:
    if t > param.max_iter:
        raise SolverError(
            f'lr_policy "poly" ends at max_iter {param.max_iter}, and has no rate for '
            f"iteration {t}; raise max_iter"
        )
    return (1 - t / param.max_iter) ** param.power


def _sigmoid(param: pb.SolverParameter, t: int, drops: int) -> float:
    return 1 / (1 + math.exp(min(param.gamma * (param.stepsize - t), 700)))


class Policy(NamedTuple):
    factor: Callable[[pb.SolverParameter, int, int], float]
    """The rate over `base_lr`, from the settings, the iteration and the count of drops."""
    needs: tuple[str, ...]


POLICIES = {
    "fixed": Policy(lambda p, t, drops: 1.0, ()),
    "step": Policy(lambda p, t, drops: p.gamma**drops, ("gamma", "stepsize")),
    "exp": Policy(lambda p, t, drops: p.gamma**t, ("gamma",)),
    "inv": Policy(lambda p, t, drops: (1 + p.gamma * t) ** -p.power, ("gamma", "power")),
    "multistep": Policy(lambda p, t, drops: p.gamma**drops, ("gamma", "stepvalue")),
    "poly": Policy(_poly, ("power", "max_iter")),
    "sigmoid": Policy(_sigmoid, ("gamma", "stepsize")),
}


def rate_at(param: pb.SolverParameter, iteration: int, drops: int) -> tuple[float, int]:
    """The rate for an iteration and the count of drops so far, given the count before it."""
    policy = param.lr_policy
    if policy == "step":
        drops = iteration // param.stepsize
    elif policy == "multistep" and drops < len(param.stepvalue):
        # As in Caffe, at most one drop an iteration, so repeated or unsorted values lag.
        drops += iteration >= param.stepvalue[drops]
    try:
        return param.base_lr * POLICIES[policy].factor(param, iteration, drops), drops
    except OverflowError:
        raise SolverError(
            f'the rate of lr_policy "{policy}" overflows at iteration {iteration}; '
            "check gamma and power"
        ) from None
