"""Checking a solver's settings, and building the nets that it names."""

import logging
import math
from collections.abc import Callable, Iterable, MutableSequence
from dataclasses import replace
from pathlib import Path

from minicaffe.errors import SolverError, suggest
from minicaffe.layers.base import Context
from minicaffe.net import Net
from minicaffe.schema import pb
from minicaffe.solver.detection import AP_VERSIONS
from minicaffe.solver.load import TRAIN_NET_FIELDS, net_definition, net_sources
from minicaffe.solver.rates import POLICIES, uses_base_lr
from minicaffe.solver.rules import RULES

logger = logging.getLogger(__name__)

Edit = Callable[[pb.NetParameter], object]

_LEAST = {
    **dict.fromkeys(("base_lr", "gamma", "weight_decay", "elastic_net_beta", "delta"), 0),
    **dict.fromkeys(("max_iter", "display", "snapshot", "test_interval", "device_id"), 0),
    **dict.fromkeys(("min_lr", "rampup_lr", "rampup_interval", "stagelr", "test_iter"), 0),
    **dict.fromkeys(("plateau_winsize", "iter_size", "average_loss"), 1),
}


def check(param: pb.SolverParameter, where: str) -> None:
    """Refuse settings that cannot mean what they say."""
    try:
        _check_numbers(param)
        _check_rule(param)
        _check_policy(param)
        _check_nets(param)
        _choose(param, "eval_type", ("classification", "detection"))
        _choose(param, "ap_version", AP_VERSIONS)
    except SolverError as error:
        raise SolverError(f"{where}: {error}") from None
    if param.clip_gradients == 0:
        logger.warning("%s: clip_gradients 0 zeroes every gradient; -1 turns clipping off.", where)
    if param.lr_policy == "poly" and param.max_iter and not param.HasField("power"):
        logger.warning('%s: "poly" has no power, so the rate never falls, as in Caffe.', where)


def only_scores(param: pb.SolverParameter) -> bool:
    """Whether the solver is there to test weights, and not to train."""
    return param.HasField("max_iter") and param.max_iter == 0 and bool(param.test_iter)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise SolverError(message)


def _choose(param: pb.SolverParameter, field: str, choices: Iterable[str]) -> None:
    value = getattr(param, field)
    found = f'is "{value}"{suggest(value, choices)}' if value else "is missing"
    _require(value in choices, f"{field} {found}; choose one of {', '.join(choices)}")


def _check_numbers(param: pb.SolverParameter) -> None:
    for field, given in param.ListFields():
        for value in given if isinstance(given, MutableSequence) else [given]:
            if isinstance(value, int | float):
                fine = math.isfinite(value) or (field.name == "clip_gradients" and value > 0)
                _require(fine, f"{field.name} is {value}; give a finite number")
                least = _LEAST.get(field.name, -math.inf)
                _require(value >= least, f"{field.name} is {value:g}; it must be at least {least}")


def _check_rule(param: pb.SolverParameter) -> None:
    _choose(param, "type", RULES)
    _choose(param, "regularization_type", ("L2", "L1", "ElasticNet"))
    settings = RULES[param.type].settings
    _require(
        "momentum" in settings or not param.momentum, f"{param.type} has no momentum; remove it"
    )
    for name in {"momentum", "momentum2", "rms_decay"}.intersection(settings):
        value = getattr(param, name)
        _require(0 <= value < 1, f"{name} is {value:g}; it must be at least 0 and below 1")


def _check_policy(param: pb.SolverParameter) -> None:
    _choose(param, "lr_policy", POLICIES)
    given = {field.name: value for field, value in param.ListFields()}
    policy = f'lr_policy "{param.lr_policy}"'
    needs = POLICIES[param.lr_policy].needs
    missing = [name for name in needs if name not in given]
    _require(not missing, f"{policy} needs {' and '.join(missing)}, which the solver lacks")
    if "stepsize" in needs:
        _require(param.stepsize > 0, f"{policy} needs a stepsize above 0, found {param.stepsize}")
    if "stagelr" in needs:
        rates, ends = len(param.stagelr), len(param.stageiter)
        _require(rates == ends, f"found {rates} stagelr for {ends} stageiter; give one for each")
    if uses_base_lr(param) and not only_scores(param):
        _require("base_lr" in given, "base_lr is missing, so nothing would be learned")


def _check_nets(param: pb.SolverParameter) -> None:
    named = [field for field in TRAIN_NET_FIELDS if param.HasField(field)]
    _require(
        len(named) == 1,
        f"expected one of {', '.join(TRAIN_NET_FIELDS)}; found {' and '.join(named) or 'none'}",
    )
    count, listed = len(param.test_iter), len(param.test_net) + len(param.test_net_param)
    _require(
        count >= listed if named[0] in ("net", "net_param") else count == listed,
        f"found {count} test_iter for {listed} test net(s); give one test_iter for each",
    )
    _require(
        len(param.test_state) in (0, count),
        f"found {len(param.test_state)} test_state for {count} test_iter; give one each, or none",
    )
    _require(param.test_interval or not count, "test_iter needs a test_interval above 0")


def build_nets(
    param: pb.SolverParameter, context: Context, edit: Edit | None, fused: bool
) -> list[Net]:
    """The training net, then the test nets, which only the first worker has."""
    nets: list[Net] = []
    for index in range(len(net_sources(param, context.source)) if context.rank == 0 else 1):
        definition, source = net_definition(param, context.source, index)
        own = replace(context, source=source)
        if nets:
            own = replace(own, world=1)
            _name_as(definition, nets[0])
        if edit:
            edit(definition)
        state = definition.state
        nets.append(Net(definition, state.phase, state.level, context=own, fused=fused))
    return nets


def _name_as(definition: pb.NetParameter, trained: Net) -> None:
    """Test data must number its classes and order its features as the training data does."""
    if trained.class_names:
        definition.class_name[:] = trained.class_names
    if trained.columns:
        definition.columns = trained.columns


def snapshot_prefix(param: pb.SolverParameter, source: Path | None) -> str:
    """Without one, the solver file's own name; and that name inside it, if it is a folder."""
    prefix = param.snapshot_prefix
    if not prefix:
        return str(source.with_suffix("")) if source else "solver"
    if prefix.endswith("/") or Path(prefix).is_dir():
        return str(Path(prefix, source.stem if source else "solver"))
    return prefix


def asks_for_gpu(param: pb.SolverParameter) -> bool:
    """The schema's default is the GPU, but only a solver that says so is taken to want one."""
    return param.HasField("solver_mode") and param.solver_mode == pb.SolverParameter.GPU
