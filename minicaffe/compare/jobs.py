"""From a net or solver file to the job that both sides run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.compare import recorder, seeding
from minicaffe.compare.runners import Job, Recording
from minicaffe.errors import DataError, NetError, format_shape, suggest
from minicaffe.layers.base import TRAIN, Context
from minicaffe.layers.data.data import Data
from minicaffe.net import Net
from minicaffe.net.definition import read_definition, set_state
from minicaffe.net.dialects import default_dialect
from minicaffe.net.step import Step
from minicaffe.ops import Shape
from minicaffe.random import Random
from minicaffe.schema import NetSource, is_solver, pb, read_net, source_path, to_text
from minicaffe.solver import settings
from minicaffe.solver.load import net_sources, read_settings, set_net_state, weight_files

_KINKED = ("ReLU", "ReLU6", "PReLU", "Clip", "AbsVal", "Pooling", "SPP", "ROIPooling", "HingeLoss")
_NOT_TRAINING = re.compile(
    r"test_|snapshot|(train_)?net|display|debug_info|weights$|device_id|random_seed"
)


@dataclass
class Subject:
    """A net, and the solver that trains it if one was given, as both sides are to see them."""

    text: str
    definition: pb.NetParameter
    source: Path | None
    solver: pb.SolverParameter | None
    weights: list[str]


@default_dialect("bvlc", unless_set=True)  # that of the Caffe to compare with
def read_model(source: NetSource, weights: Sequence[files.PathLike] = ()) -> Subject:
    """Read a net's file or text, or a solver's file.

    Caffe gets the net's own text where possible, so that upgrades of old formats are compared too.
    """
    path, solver = source_path(source), None
    if path and is_solver(path):
        solver = read_settings(path)
        settings.check(solver, str(path))
        weights = weights or weight_files(solver, path)
        source = net_sources(solver, path)[0]
        path = source_path(source) or path
        for field, _ in solver.ListFields():
            if _NOT_TRAINING.match(field.name):
                solver.ClearField(field.name)
        solver.solver_mode = solver.CPU
    definition = read_definition(source)
    file = source_path(source)
    text = files.read_text(file, "net") if file else source
    shuffled = [layer for layer in definition.layer if layer.hdf5_data_param.shuffle]
    for layer in shuffled:
        layer.hdf5_data_param.shuffle = False  # Caffe's order there follows no seed.
    if shuffled or not isinstance(text, str) or re.search("[\0-\x08]", text):
        text = to_text(definition)
    return Subject(text, definition, path, solver, [os.fspath(name) for name in weights])


def _build(model: Subject, job: Job) -> Net:
    definition = read_definition(model.definition)
    if model.solver:
        set_net_state(definition, model.solver, 0)
    else:
        set_state(definition, pb.Phase.Value(job["phase"]), job["level"], job["stages"])
    context = Context(stream=Random(job["seed"]), source=model.source)
    net = Net(definition, definition.state.phase, definition.state.level, context=context)
    for path in model.weights:
        net.copy_from(path)
    return net


def make_job(
    model: Subject,
    inputs: Mapping[str | None, np.ndarray | Shape] | None = None,
    *,
    phase: str = "TEST",
    level: int = 0,
    stages: Sequence[str] = (),
    backward: bool = False,
    steps: int = 3,
    seed: int = 0,
) -> Job:
    """Plan a comparison. Whatever `inputs` and the weights files leave open is seeded.

    An input is given values, or only a new shape. The name None stands for a net's only input.
    """
    job: Job = {"net": model.text, "weights": model.weights, "seed": seed, "backward": backward}
    job.update({"phase": phase, "level": level, "stages": list(stages)})
    net = _build(model, job)
    given = {_input_name(net, name): value for name, value in (inputs or {}).items()}
    for name, value in given.items():
        net.blobs[name].reshape(*(value if isinstance(value, tuple) else _fit(value, net, name)))
    net.reshape()
    job["inputs"] = seeding.input_recipes(net, seed)
    for name, value in given.items():
        if not isinstance(value, tuple):
            job["inputs"][name] = value.astype(np.float32).reshape(net.blobs[name].shape)
    job["params"] = seeding.param_recipes(net, seed)
    if job["params"]:
        seeding.calibrate(net, job)
    job["layers"] = [
        (step.name, step.type, [b.name for b in step.bottom], [b.name for b in step.top])
        for step in net.steps
    ]
    reused = {step.top[index] for step in net.steps for index in step.in_place}
    job["decoded"] = [s.top[0].name for s in net.steps if _decodes(s) and s.top[0] not in reused]
    if model.solver:
        kinked = {b.name for s in net.steps if s.type in _KINKED for b in s.bottom}
        job["kinks"] = sorted(kinked.union(job["decoded"]))
        return {**job, "solver": to_text(model.solver), "steps": steps}
    job["trace"] = {
        "forward": {s.name: blob.name for s in net.steps for blob in s.top if blob in reused},
        "backward": {s.name: blob.name for s in net.steps for blob in s.bottom if blob in reused},
    }
    statistics = [each for each in net.learnables if not (each.lr_mult or each.blob.shape[1:])]
    job["state"] = sorted({each.step.name for each in statistics if each.step.layer.phase == TRAIN})
    if backward and not net.losses:
        text = re.sub(r"\bforce_backward\s*:\s*\w+[,;]?", "", model.text)
        job["net"] = f"{text}\nforce_backward: true\n"
        job["diffs"] = {n: seeding.drawn(f"{n} diff", seed, "normal", 0, 1) for n in net.outputs}
    return job


def _decodes(step: Step) -> bool:
    encoded = isinstance(step.layer, Data) and step.layer.encoded
    return encoded or step.type in ("ImageData", "WindowData")


def _input_name(net: Net, name: str | None) -> str:
    if name is None and len(net.inputs) == 1:
        return net.inputs[0]
    if name is None:
        raise DataError(f"the net's inputs are {net.inputs}; give a .npz with arrays named so")
    if name not in net.inputs:
        near = suggest(name, net.inputs)
        raise DataError(f'the net has no input "{name}"{near}; its inputs are {net.inputs}')
    return name


def _fit(array: np.ndarray, net: Net, name: str) -> Shape:
    """The shape that an array gives an input: its own, with a batch axis if it lacks that."""
    shape = net.blobs[name].shape
    missing = len(shape) - array.ndim if net.blobs[name].count else 0
    if array.dtype.kind not in "biuf" or missing not in (0, 1) or not array.size:
        raise DataError(
            f'input "{name}" takes numbers shaped like {format_shape(shape)}; '
            f"found {array.dtype} values shaped {format_shape(array.shape)}"
        )
    return (1,) * missing + array.shape


def recorded_job(model: Subject, recording: Recording) -> Job:
    """The job behind a recording, once it is known to be of this model and these weights."""
    job, where = recording.job, f'"{recording.path}" was recorded'
    nets = [read_net(model.text + "\n"), read_net(job["net"] + "\n", name=str(recording.path))]
    for net in nets:
        net.ClearField("force_backward")
    solver = to_text(model.solver) if model.solver else None
    if nets[0] != nets[1] or solver != job.get("solver"):
        raise NetError(f"{where} from another net or solver; record this one")
    checksums = []
    for path in model.weights:
        with files.reading(path, "weights"):
            checksums.append(recorder.checksum(path))
    if checksums != recording.checksums:
        then = f"the weights {', '.join(job['weights'])}" if recording.checksums else "no weights"
        raise NetError(f"{where} with {then}, and -weights must give the same")
    return {**job, "weights": model.weights}
