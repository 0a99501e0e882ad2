"""What runs a job: real Caffe in another interpreter, and minicaffe in this one."""

import os
import re
import signal
import subprocess
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from minicaffe import files
from minicaffe.compare import recorder
from minicaffe.errors import FormatError, MinicaffeError
from minicaffe.layers.base import Context
from minicaffe.net import TEST, TRAIN, Net
from minicaffe.ops import Provider, Shape
from minicaffe.random import Random
from minicaffe.runtime import Device, default_device
from minicaffe.solver import Solver, get_solver


class Draw(TypedDict, total=False):
    """Values from a method of NumPy's RandomState. With `shape`, the blob is reshaped first."""

    draw: str
    args: list[float]
    seed: int
    shape: Shape


Recipe = np.ndarray | Draw


class Job(TypedDict, total=False):
    """What both sides run. recorder.py, which must suit Python 2, describes the fields."""

    net: str
    solver: str
    phase: str
    level: int
    stages: list[str]
    seed: int
    weights: list[str]
    steps: int
    backward: bool
    inputs: dict[str, Recipe]
    diffs: dict[str, Recipe]
    params: dict[str, list[Draw | None]]
    state: list[str]
    trace: dict[str, dict[str, str]]
    kinks: list[str]
    decoded: list[str]
    """The blobs that hold images which a data layer decoded."""
    layers: list[tuple[str, str, list[str], list[str]]]
    """Each one's name, type, bottoms and tops."""


class Name(NamedTuple):
    """What a recorded array is. `position` counts a layer's blobs, and `step` a solver's steps."""

    kind: str
    name: str
    position: int = 0
    step: int = 0


class CaffeError(MinicaffeError):
    """Real Caffe could not be started, or could not run a job."""


class MinicaffeRunner:
    """minicaffe, as much of the `caffe` module as the recorder calls."""

    TRAIN, TEST = TRAIN, TEST

    def __init__(self, ops: Provider | None = None, fused: bool = True) -> None:
        self.context = Context(device=Device(ops) if ops else default_device, stream=Random(0))
        self.fused = fused

    def set_random_seed(self, seed: int) -> None:
        self.context.random.seed(seed)

    def Net(self, source: str, phase: int, level: int = 0, stages: Sequence[str] = ()) -> Net:
        return Net(source, phase, level, stages, context=replace(self.context), fused=self.fused)

    def get_solver(self, path: str) -> Solver:
        return get_solver(path, context=replace(self.context))

    def results(self, job: Job) -> Iterator[tuple[Name, np.ndarray]]:
        """Each array is valid until the next is asked for."""
        built = recorder.build(self, job)
        return ((Name(*name), values) for name, values in recorder.results(built, job))


class Recording(Mapping[Name, np.ndarray]):
    """A file that the recorder wrote. Arrays are read when they are asked for."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = path
        try:
            with files.reading(path, "recording"):
                self._archive = zipfile.ZipFile(path)
                index = recorder.decode(self._archive.read("index.json"))
            if index["format"] != recorder.FORMAT:
                raise ValueError("another version of the recorder wrote it")
            self.job: Job = index["job"]
            self.checksums: list[int] = index["checksums"]
            self._numbers = {Name(*name): number for number, name in enumerate(index["names"])}
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> FormatError:
        return FormatError(
            f'"{self.path}" is not a whole recording ({error}). '
            "Make one with the script that `minicaffe compare --script` writes."
        )

    def __getitem__(self, name: Name) -> np.ndarray:
        member = f"{self._numbers[name]}.npy"
        try:
            with self._archive.open(member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise self._damaged(error) from None

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __iter__(self) -> Iterator[Name]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    def close(self) -> None:
        self._archive.close()


def script(jobs: Sequence[Job]) -> str:
    """The recorder's source, with the jobs written into it."""
    source = Path(recorder.__file__).read_text("ascii")
    return source.replace('JOBS = "[]"', f"JOBS = {recorder.encode(jobs)!r}", 1)


def run_caffe(
    python: files.PathLike, jobs: Sequence[Job], folder: Path
) -> list[Recording | CaffeError]:
    """Record jobs into an empty folder. One process runs them all, unless one of them kills it."""
    outcomes: list[Recording | CaffeError] = []
    while waiting := jobs[len(outcomes) :]:
        program, stem = folder / "record.py", str(folder / f"from{len(outcomes)}.npz")
        program.write_text(script(waiting), "ascii")
        settings = {**os.environ, "GLOG_minloglevel": "2"}
        try:
            ended = subprocess.run(
                [python, program, stem], env=settings, stdin=subprocess.DEVNULL, capture_output=True
            )
        except OSError as error:
            raise CaffeError(
                f'Cannot start "{python}": {error.strerror}. '
                "Name a Python interpreter that can import caffe."
            ) from None
        for number in range(len(waiting)):
            path = f"{stem}.{number}" if number else stem
            if not os.path.exists(path):
                outcomes.append(CaffeError(f'Caffe in "{python}" stopped: {_reason(ended)}'))
                break
            outcomes.append(Recording(path))
    return outcomes


def _reason(ended: subprocess.CompletedProcess[bytes]) -> str:
    """The one line that matters in what a dying interpreter wrote."""
    text = ended.stderr.decode(errors="replace")
    for pattern in (r"Error parsing text-format .*", r"(?m)^F\d+ [^\]]*\] (.*)"):
        if found := re.search(pattern, text):
            return re.sub(r" \(known types: .*", "", found[found.lastindex or 0]).strip()
    if ended.returncode < 0:
        return f"it was ended by a signal ({signal.strsignal(-ended.returncode)})"
    lines = text.strip().splitlines()
    return lines[-1] if lines else f"it recorded nothing, and its status was {ended.returncode}"
