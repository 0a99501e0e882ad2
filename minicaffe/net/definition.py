"""From a prototxt to the layers to build: its state, the state filter and automatic Splits."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from minicaffe.errors import MinicaffeError, NetError, UnsupportedError, suggest
from minicaffe.layers.base import TEST, TRAIN, Role
from minicaffe.layers.registry import LAYER_TYPES, role_of, type_problem
from minicaffe.net import dialects, run_folder
from minicaffe.schema import REGISTER_HINT, NetSource, pb, read_net, source_path

logger = logging.getLogger(__name__)

Writer = tuple[int, int]  # a layer's position, and which of its tops


def read_definition(
    source: NetSource, name: str | None = None, dialect: str | None = None
) -> pb.NetParameter:
    """The NetParameter of a file, a text or a message. `name` stands for it in errors."""
    definition = read_net(source, name=name, types=LAYER_TYPES)
    dialects.settle(definition, dialect)
    if (path := source_path(source)) and path.name in (run_folder.NET, run_folder.DEPLOY):
        run_folder.follow_move(definition, path.parent)
    return definition


def set_state(
    definition: pb.NetParameter,
    phase: int,
    level: int | None = None,
    stages: Iterable[str] | None = None,
) -> None:
    """As in Caffe, the phase and level replace the file's own, and the stages add to its."""
    if phase not in (TRAIN, TEST):
        raise NetError(f"phase must be TRAIN or TEST, not {phase!r}")
    definition.state.phase = phase
    definition.state.level = level or 0
    definition.state.stage.extend([stages] if isinstance(stages, str) else stages or ())


def layers_to_build(definition: pb.NetParameter, source: Path | None) -> list[pb.LayerParameter]:
    """Copies of the layers in the definition's state, and their Splits. Errors name `source`."""
    copy = pb.NetParameter()
    copy.CopyFrom(definition)
    try:
        layers = active_layers(copy)
        check_types(layers)
        dialects.place_crops(layers)
        if problem := only_inputs_problem(layers, copy):  # Caffe builds such a net.
            logger.warning("%s%s", f"{source}: " if source else "", problem)
        return with_splits(layers, copy)
    except MinicaffeError as error:
        if source:
            error.args = (f"{source}: {error}",)
        raise


def _holds(rule: pb.NetStateRule, state: pb.NetState) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and all(stage in state.stage for stage in rule.stage)
        and not any(stage in state.stage for stage in rule.not_stage)
    )


def is_included(layer: pb.LayerParameter, state: pb.NetState) -> bool:
    """Whether a layer's include or exclude rules keep it in a NetState."""
    if layer.include and layer.exclude:
        raise NetError(f'layer "{layer.name}" has both include and exclude rules; keep one kind')
    if layer.include:
        return any(_holds(rule, state) for rule in layer.include)
    return not any(_holds(rule, state) for rule in layer.exclude)


def in_state(definition: pb.NetParameter) -> list[pb.LayerParameter]:
    """The layers that the definition's state keeps."""
    return [layer for layer in definition.layer if is_included(layer, definition.state)]


def state_hint(definition: pb.NetParameter) -> str:
    """For a net that lacks something: which stages and levels would bring layers in, if any."""
    state = definition.state
    left_out = [layer for layer in definition.layer if not is_included(layer, state)]
    rules = [rule for layer in left_out for rule in (*layer.include, *layer.exclude)]
    rules = [rule for rule in rules if not rule.HasField("phase") or rule.phase == state.phase]
    stages = sorted({stage for rule in rules for stage in (*rule.stage, *rule.not_stage)})
    bounds = "min_level", "max_level"
    levels = sorted({getattr(r, bound) for r in rules for bound in bounds if r.HasField(bound)})
    hint = ""
    if stages:
        hint += (
            f"; its rules name the stages {_quoted(stages)}, and it was given "
            f"{_quoted(state.stage) or 'none'}: choose with -stage, or stages= in Python"
        )
    if levels:
        hint += (
            f"; its rules name the levels {', '.join(map(str, levels))}, and it is at "
            f"{state.level}: choose with -level, or level= in Python"
        )
    return hint


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def only_inputs_problem(layers: list[pb.LayerParameter], definition: pb.NetParameter) -> str:
    """What to say if the stages or the level leave nothing that computes."""
    hint = "" if any(layer.bottom for layer in layers) else state_hint(definition)
    return hint and f"the net has no layers but its inputs{hint}"


def active_layers(definition: pb.NetParameter) -> list[pb.LayerParameter]:
    """The layers that the definition's state keeps, each with its phase filled in."""
    layers = in_state(definition)
    if not layers:
        phase = pb.Phase.Name(definition.state.phase)
        raise NetError(f"the net has no layers in the {phase} phase{state_hint(definition)}")
    for layer in layers:
        if not layer.HasField("phase"):
            layer.phase = definition.state.phase
    return layers


def check_types(layers: list[pb.LayerParameter]) -> None:
    """Refuse every unsupported type at once."""
    users = defaultdict(list)
    for layer in layers:
        users[layer.type].append(layer.name)
    lines = [
        f'  layer "{names[0]}"{f" and {len(names) - 1} more" if names[1:] else ""}: {problem}'
        for kind, names in users.items()
        if (problem := type_problem(kind))
    ]
    if any(layer.top and not layer.bottom and type_problem(layer.type) for layer in layers):
        lines.append("Arrays or images can take a data layer's place: give them with --data.")
    if lines:
        raise UnsupportedError("\n".join(["unsupported layers:", *lines, REGISTER_HINT]))


def _missing_bottom(
    layer: pb.LayerParameter, name: str, known: list[str], definition: pb.NetParameter
) -> NetError:
    writers = [other for other in definition.layer if name in other.top and other is not layer]
    hint = suggest(name, known)
    if writers and not any(is_included(other, definition.state) for other in writers):
        hint = f'; layer "{writers[0].name}" is left out by this phase, level or stage'
        hint += state_hint(definition)
    elif any(name not in other.bottom for other in writers):
        hint = "; layers run in file order, so move the one that does above it"
    return NetError(f'layer "{layer.name}" reads "{name}", which no earlier layer writes{hint}')


def with_splits(
    layers: list[pb.LayerParameter], definition: pb.NetParameter
) -> list[pb.LayerParameter]:
    """Put a Split after each top that has several readers, and rename the readers' bottoms.

    A loss weight counts as a reader. Caffe forgets that for a loss layer's default weight, and
    then loses the gradient.
    """
    latest: dict[str, Writer] = {}
    sources: list[list[Writer]] = []
    readers: Counter[Writer] = Counter()
    for position, layer in enumerate(layers):
        for name in layer.bottom:
            if name not in latest:
                raise _missing_bottom(layer, name, list(latest), definition)
        sources.append([latest[name] for name in layer.bottom])
        readers.update(sources[-1])
        latest.update({name: (position, index) for index, name in enumerate(layer.top)})

    result = []
    branches: dict[Writer, list[str]] = {}
    for position, layer in enumerate(layers):
        for index, writer in enumerate(sources[position]):
            if writer in branches:
                layer.bottom[index] = branches[writer].pop()
        result.append(layer)
        weights = loss_weights(layer)
        for index, name in enumerate(layer.top):
            count = readers[position, index] + bool(weights[index])
            if count < 2:
                continue
            stem = f"{name}_{layer.name}_{index}_split"
            tops = [f"{stem}_{k}" for k in range(count)]
            split = pb.LayerParameter(name=stem, type="Split", bottom=[name], top=tops)
            split.phase = definition.state.phase
            branches[position, index] = tops[::-1]
            if weights[index]:
                split.loss_weight.extend([weights[index]] + [0] * (count - 1))
                branches[position, index].pop()
                weights[index] = 0
                layer.loss_weight[:] = weights
            result.append(split)
    return result


def loss_weights(layer: pb.LayerParameter, tops: int | None = None) -> list[float]:
    """One weight for each top."""
    tops = len(layer.top) if tops is None else tops
    if not layer.loss_weight:
        return [float(role_of(layer.type) is Role.LOSS), *[0.0] * tops][:tops]
    if len(layer.loss_weight) != max(tops, 1):
        raise NetError(
            f'layer "{layer.name}" has {tops} tops and {len(layer.loss_weight)} loss weights; '
            "give one for each top, or none"
        )
    return list(layer.loss_weight)
