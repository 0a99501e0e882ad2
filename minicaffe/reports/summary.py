"""The shapes and costs of a net, or of the net that a solver runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from minicaffe.files import PathLike
from minicaffe.layers.base import TEST, TRAIN
from minicaffe.net import run_folder
from minicaffe.net.definition import read_definition, set_state
from minicaffe.net.dialects import default_dialect
from minicaffe.net.model import Model
from minicaffe.net.survey import Summary, survey
from minicaffe.ops import Shape
from minicaffe.schema import NetSource, is_solver, pb, read_weights, source_path
from minicaffe.solver.load import net_definition, net_sources, read_settings

Shapes = Mapping[str, Sequence[int]] | Sequence[int] | None
"""Shapes by blob name, or one shape, which is that of the first input."""


def summary(
    model: NetSource,
    shapes: Shapes = None,
    *,
    weights: PathLike | Sequence[PathLike] = (),
    phase: int | None = None,
    level: int | None = None,
    stages: Sequence[str] = (),
    dialect: str | None = None,
) -> Summary:
    """Each layer's shapes, parameters, FLOPs and memory. No weights or data are needed, and no
    Python layer is run.

    Args:
        model: a prototxt file, its text, a NetParameter, a solver's file, or a run's folder.
        shapes: those of tops of Input, data or Python layers, by name; or just the first one's.
        weights: files whose values to measure, in each layer of the same name.
        phase: by default TRAIN for a solver, or a net with layers for that phase alone.
    """
    with default_dialect(dialect):
        found = survey(*find_net(model, phase, level, stages), by_name(shapes))
    for path in Model(model, weights).weight_files:
        stored = {layer.name: layer.blobs for layer in read_weights(path) if layer.blobs}
        for row in found.layers:
            if row.name in stored:
                row.weights_rms = [_rms(blob.data) for blob in stored[row.name]]
    return found


def _rms(values: np.ndarray) -> float:
    return float(np.linalg.norm(values.ravel()) / max(values.size, 1) ** 0.5)


def by_name(shapes: Shapes) -> dict[str, Shape]:
    """As `survey` takes them."""
    if shapes is None:
        return {}
    named = shapes if isinstance(shapes, Mapping) else {"": shapes}
    return {name: tuple(shape) for name, shape in named.items()}


def find_net(
    model: NetSource, phase: int | None, level: int | None, stages: Sequence[str]
) -> tuple[pb.NetParameter, Path | None]:
    """A definition in its state, and the file that holds it.

    A solver stands for its training net, or in the TEST phase for its first test net, in the state
    that it gives them. `level` then overrides the solver's, and `stages` add to its.
    """
    model = Model(model).in_folder(run_folder.DEPLOY).source
    path = source_path(model)
    if path and is_solver(path):
        param = read_settings(path)
        if phase == TEST and len(net_sources(param, path)) == 1:
            param.test_iter.append(1)  # It has no tests, so show what `train --test-data` would.
        definition, path = net_definition(param, path, 1 if phase == TEST else 0)
        usual, level = definition.state.phase, definition.state.level if level is None else level
    else:
        definition = read_definition(model)
        rules = [rule for layer in definition.layer for rule in layer.include]
        trains = any(rule.HasField("phase") and rule.phase == TRAIN for rule in rules)
        usual = TRAIN if trains else TEST
    set_state(definition, usual if phase is None else phase, level, stages)
    return definition, path
