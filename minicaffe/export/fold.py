"""A net with BatchNorm, Scale and their like folded into its weights, checked against it."""

import logging
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple, cast

import numpy as np

from minicaffe.errors import ExportError
from minicaffe.export import probes
from minicaffe.export.deploy import lend, settled
from minicaffe.export.difference import difference
from minicaffe.export.probes import Arrays
from minicaffe.export.runs import Run, find_runs
from minicaffe.layers.base import TEST, OpsLayer
from minicaffe.net import Net
from minicaffe.net.step import Step
from minicaffe.net.stored_forms import take_blob_count
from minicaffe.random import Random
from minicaffe.schema import pb

logger = logging.getLogger(__name__)


class Folded(NamedTuple):
    net: Net
    definition: pb.NetParameter
    weights: list[list[np.ndarray]]
    """The blobs of each layer of the definition."""
    replaced: list[pb.LayerParameter]
    """The source's layers that were folded."""


def fold(source: Net, blobs: Sequence[str], only_products: bool = False) -> Folded:
    """Fold an `inference_copy`, which is run and so used up. `blobs` keep their names and values.

    A run whose folded form rounds too differently stays as it is.
    """
    runs = [run for run in find_runs(source, blobs) if run.has_product or not only_products]
    _store_once(runs)
    stored = {step: list(map(settled, step.layer.blobs)) for step in _stated(source)}
    known = {name: source.blobs[name].read().copy() for name in source.inputs}
    if not runs:
        return Folded(source, source.definition, list(stored.values()), [])
    inputs, _ = probes.sample(source, probes.input_shapes(source), known, blobs)
    while True:
        folded, ends = _rewritten(source, stored, runs)
        if not (fault := _first_fault(source, folded.net, ends, inputs, blobs)):
            probes.load(folded.net, known)
            return folded
        step, why = fault
        if not any(step in run.steps for run in runs):
            raise ExportError(f'the folded net disagrees at layer "{step.name}": {why}')
        logger.warning('Layer "%s" is left unfolded, since folded %s.', step.name, why)
        runs = [run for run in runs if step not in run.steps]


def _store_once(runs: list[Run]) -> None:
    """Layers that shared their weights, and are scaled alike, get the same array."""
    seen: dict[object, np.ndarray] = {}
    for run in runs:
        first = seen.setdefault(run.steps[0].layer.blobs[0].data_storage, run.blobs[0])
        if first is not run.blobs[0] and np.array_equal(first, run.blobs[0]):
            run.blobs[0] = first


def _stated(net: Net) -> list[Step]:
    """The step of each layer of the definition, which has no automatic Splits."""
    steps = iter(net.steps)
    return [
        next(step for step in steps if (step.name, step.type) == (spec.name, spec.type))
        for spec in net.definition.layer
    ]


def _replacement(spec: pb.LayerParameter, run: Run) -> pb.LayerParameter:
    if run.has_product:
        spec = deepcopy(spec)
        getattr(spec, cast(OpsLayer, run.steps[0].layer).param_blocks[0]).bias_term = True
        for param in spec.param:
            param.ClearField("name")
    else:
        spec = pb.LayerParameter(name=spec.name, type="Scale", bottom=spec.bottom)
        spec.scale_param.bias_term = True
    spec.top[:] = [run.steps[-1].top[0].name]
    return spec


def _rewritten(
    source: Net, stored: dict[Step, list[np.ndarray]], runs: list[Run]
) -> tuple[Folded, list[list[Step]]]:
    """The folded net, and for each of its stated layers the steps that it stands for."""
    definition, weights, origins, replaced = deepcopy(source.definition), [], [], []
    del definition.layer[:]
    run_of = {step: run for run in runs for step in run.steps}
    names = Counter(step.name for step in stored)
    for spec, (step, arrays) in zip(source.definition.layer, stored.items(), strict=True):
        run = run_of.get(step)
        if run and not (run.has_product and step is run.steps[0]):
            replaced.append(spec)
        if run and step is not run.steps[0]:
            continue
        definition.layer.append(_replacement(spec, run) if run else spec)
        weights.append(list(run.blobs) if run else arrays)
        origins.append(run.steps if run else [step])
        while run and names[definition.layer[-1].name] > (definition.layer[-1].name == spec.name):
            definition.layer[-1].name += "_folded"  # Its namesakes no longer share its weights.
        if definition.layer[-1].name != spec.name:
            names.update([definition.layer[-1].name])
            names.subtract([spec.name])
    net = Net(definition, TEST, context=source.context)
    net.untrained.clear()
    for step, arrays in zip(_stated(net), weights, strict=True):
        take_blob_count(step, len(arrays))
        for index, blob in enumerate(step.layer.blobs):
            arrays[index] = arrays[index].reshape(blob.shape)
            lend(arrays[index], blob)
    return Folded(net, definition, weights, replaced), origins


def _first_fault(
    source: Net, folded: Net, origins: list[list[Step]], inputs: Arrays, blobs: Sequence[str]
) -> tuple[Step, str] | None:
    """The source's first step whose top the folded net does not give, and how it differs.

    A last bit can reorder boxes or move a maximum. So where the outputs differ, each layer is
    judged alone: it is given the source's values, and must give the source's again.
    """

    def restart() -> None:
        for net in (source, folded):
            net.context.stream = Random(1)
            probes.start_afresh(net, inputs)

    restart()
    expected, found = source.forward(blobs), folded.forward(blobs)
    if not any(difference(found[name], expected[name]) for name in blobs):
        return None
    restart()
    tops: dict[Step, list[np.ndarray]] = {}
    for index, step in enumerate(source.steps):
        source.run_forward(index, index + 1)
        tops[step] = [blob.read().copy() for blob in step.top]
    ends = {own: steps[-1] for own, steps in zip(_stated(folded), origins, strict=True)}
    for index, step in enumerate(folded.steps):
        folded.run_forward(index, index + 1)
        for blob, values in zip(step.top, tops[ends[step]] if step in ends else (), strict=False):
            # A user's Python may draw from a random stream of its own.
            if isinstance(step.layer, OpsLayer) and (why := difference(blob.read(), values)):
                return ends[step], why
            blob.reshape(*values.shape)
            blob.data = values
    return None
