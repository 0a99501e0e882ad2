"""The three ways to compare: with Caffe here, or by a script for elsewhere and its recording."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from minicaffe import files
from minicaffe.compare.jobs import Subject, make_job, recorded_job
from minicaffe.compare.measure import TOLERANCE
from minicaffe.compare.report import Report, compare
from minicaffe.compare.runners import CaffeError, Job, Recording, run_caffe, script
from minicaffe.data.arrays import ArrayFile
from minicaffe.errors import MinicaffeError
from minicaffe.outputs import SCRIPT, check_name

_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    """What to run. None leaves a choice to its default, or to the recording."""

    data: files.PathLike | None = None
    """Inputs: an .npy for a net with one, or a file of arrays named like them."""
    phase: str = "TEST"
    level: int | None = None
    stages: Sequence[str] = ()
    backward: bool = False
    steps: int | None = None
    seed: int | None = None
    tolerance: float = TOLERANCE


def compare_live(subject: Subject, python: files.PathLike, options: CompareOptions) -> Report:
    """Compare with the Caffe that an interpreter can import."""
    job = _plan(subject, options)
    with tempfile.TemporaryDirectory(prefix="minicaffe-") as folder:
        [recording] = run_caffe(python, [job], Path(folder))
        if isinstance(recording, CaffeError):
            raise recording
        with closing(recording):
            return compare(job, recording, options.tolerance)


def write_script(subject: Subject, path: files.PathLike, options: CompareOptions) -> None:
    """Write a program that records Caffe's side. An existing file is never replaced."""
    check_name(path, SCRIPT)
    text = script([_plan(subject, options)])
    with files.atomic_path(path, replace=False) as temporary:
        temporary.write_text(text, "ascii")


def compare_recorded(subject: Subject, path: files.PathLike, options: CompareOptions) -> Report:
    """The recording says what to run. The options may repeat that, but not contradict it."""
    with closing(Recording(path)) as recording:
        job = recorded_job(subject, recording)
        if other := _contradicted(job, options):
            raise MinicaffeError(
                f'"{path}" was not recorded with this setting for {other}; '
                "leave the flag out, or give it to --script and record again"
            )
        return compare(job, recording, options.tolerance)


def _plan(subject: Subject, options: CompareOptions) -> Job:
    if options.steps and not subject.solver:
        raise MinicaffeError("--steps is for a solver, and MODEL is a net")
    if subject.solver and (options.level or options.stages):
        raise MinicaffeError("-level and -stage are for a net; a solver has train_state")
    return make_job(
        subject,
        _inputs(options),
        phase=options.phase,
        level=options.level or 0,
        stages=options.stages,
        backward=options.backward,
        steps=options.steps or _STEPS,
        seed=options.seed or 0,
    )


def _inputs(options: CompareOptions) -> dict[str | None, np.ndarray]:
    """As `make_job` takes them, with None for the name of an .npy file's array."""
    if not options.data:
        return {}
    file = ArrayFile(options.data, unnamed="")
    return {name or None: file.read(name) for name in file.names()}


def _contradicted(job: Job, options: CompareOptions) -> str | None:
    """The first option that was set, and not to the job's value."""
    asked = {
        "seed": options.seed,
        "steps": options.steps,
        "level": options.level,
        "backward": options.backward or None,
        "stages": list(options.stages) or None,
        "phase": None if options.phase == "TEST" else options.phase,
    }
    for setting, value in asked.items():
        if value not in (None, job.get(setting)):
            return setting
    for name, array in _inputs(options).items():
        recorded = job["inputs"].get(name or next(iter(job["inputs"]), ""))
        if (
            not isinstance(recorded, np.ndarray)
            or array.astype("<f4").tobytes() != recorded.tobytes()
        ):
            return "data"
    return None
