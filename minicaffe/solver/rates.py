"""Learning-rate policies."""

import math
from collections.abc import Callable
from typing import NamedTuple

from minicaffe.errors import SolverError
from minicaffe.schema import pb


def _poly(param: pb.SolverParameter, t: int, drops: int) -> float:
    if t > param.max_iter and param.power:
        raise SolverError(
            f'lr_policy "poly" ends at max_iter {param.max_iter}, and has no rate for '
            f"iteration {t}; raise max_iter"
        )
    left = 1 - t / max(param.max_iter, 1)
    return param.min_lr + (param.base_lr - param.min_lr) * left**param.power


def _sigmoid(param: pb.SolverParameter, t: int, drops: int) -> float:
    return param.base_lr * (1 / (1 + math.exp(min(param.gamma * (param.stepsize - t), 700))))


def _dropped(param: pb.SolverParameter, t: int, drops: int) -> float:
    return param.base_lr * param.gamma**drops


def _staged(param: pb.SolverParameter, t: int, drops: int) -> float:
    stages = zip(param.stagelr, param.stageiter, strict=False)
    return next((rate for rate, last in stages if t <= last), param.stagelr[-1])


class Policy(NamedTuple):
    rate: Callable[[pb.SolverParameter, int, int], float]
    """From the settings, the iteration and the count of drops."""
    needs: tuple[str, ...]


POLICIES = {
    "fixed": Policy(lambda p, t, drops: p.base_lr, ()),
    "step": Policy(_dropped, ("gamma", "stepsize")),
    "exp": Policy(lambda p, t, drops: p.base_lr * p.gamma**t, ("gamma",)),
    "inv": Policy(lambda p, t, _: p.base_lr * (1 + p.gamma * t) ** -p.power, ("gamma", "power")),
    "multistep": Policy(_dropped, ("gamma", "stepvalue")),
    "poly": Policy(_poly, ("max_iter",)),
    "sigmoid": Policy(_sigmoid, ("gamma", "stepsize")),
    "plateau": Policy(_dropped, ("gamma", "plateau_winsize")),  # `Plateau` counts its drops.
    "multifixed": Policy(_staged, ("stagelr", "stageiter")),
}


def uses_base_lr(param: pb.SolverParameter) -> bool:
    return param.lr_policy != "multifixed"


def rate_at(param: pb.SolverParameter, iteration: int, drops: int) -> tuple[float, int]:
    """The rate for an iteration and the count of drops so far, given the count before it."""
    policy = param.lr_policy
    if policy == "step":
        drops = iteration // param.stepsize
    elif policy == "multistep" and drops < len(param.stepvalue):
        # As in Caffe, at most one drop an iteration, so repeated or unsorted values lag.
        drops += iteration >= param.stepvalue[drops]
    if iteration < param.rampup_interval:
        rise = (param.base_lr - param.rampup_lr) * (iteration / param.rampup_interval) ** 2
        return max(param.rampup_lr + rise, param.min_lr), drops
    try:
        return max(POLICIES[policy].rate(param, iteration, drops), param.min_lr), drops
    except OverflowError:
        raise SolverError(
            f'the rate of lr_policy "{policy}" overflows at iteration {iteration}; '
            "check gamma and power"
        ) from None
