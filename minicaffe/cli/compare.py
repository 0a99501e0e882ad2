"""Check a net or solver against real Caffe, blob by blob.

Both run on the same inputs and weights; what no file gives is seeded. The exit status is 1 if
anything differs by more than the tolerance.

Examples:
    minicaffe compare deploy.prototxt -weights model.caffemodel --caffe /usr/bin/python2
    minicaffe compare solver.prototxt --steps 5 --caffe /usr/bin/python2
    minicaffe compare deploy.prototxt --script record.py      # to run where Caffe is
    minicaffe compare deploy.prototxt --reference recording.npz
"""

import argparse
import json
import math
import shlex
import sys
import tempfile
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minicaffe import files
from minicaffe.cli import common
from minicaffe.cli.common import flag, say
from minicaffe.errors import DataError, MinicaffeError, format_shape

if TYPE_CHECKING:
    from minicaffe.compare.jobs import Subject
    from minicaffe.compare.measure import Row
    from minicaffe.compare.report import Report
    from minicaffe.compare.runners import Job

_KINDS = {
    "blob": "blob",
    "diff": "gradient",
    "param": "weights",
    "param_diff": "weight gradient",
    "update": "update",
    "loss": "loss",
}


def _tolerance(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number such as 1e-4, found {text!r}")
    return float(text)


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"expected a whole number below 2^31, found {text!r}")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_model_flags(parser)
    flag(parser, "solver", dest="model", metavar="FILE", help="a solver; it may be MODEL too")
    other = parser.add_mutually_exclusive_group(required=True)
    flag(other, "caffe", metavar="PYTHON", help="an interpreter that can import real caffe")
    flag(other, "script", metavar="FILE", help="write a recorder to run on another machine")
    flag(other, "reference", metavar="FILE", help="compare with what that recorder wrote")
    flag(parser, "data", metavar="FILE", help="inputs: a .npy, or a .npz of arrays named like them")
    flag(parser, "backward", action="store_true", help="also gradients, or a solver's updates")
    flag(parser, "steps", type=common.positive, metavar="N", help="of a solver; default 3")
    flag(parser, "seed", type=_seed, metavar="N", help="of inputs, weights and Dropout; default 0")
    text = "the largest relative L2 error that passes; default 1e-4"
    flag(parser, "tolerance", type=_tolerance, default=1e-4, metavar="X", help=text)
    flag(parser, "json", action="store_true", help="print JSON instead of a table")
    common.add_device_flags(parser)


def run(args: argparse.Namespace) -> int:
    from minicaffe import install_as_caffe
    from minicaffe.compare import jobs, runners

    common.use_device(args)
    with redirect_stdout(sys.stderr):  # Python layers import caffe, and may print.
        install_as_caffe()
        model = jobs.read_model(common.model_path(args), args.weights)
        if args.script:
            text = runners.script([_plan(model, args)])
        else:
            report = _against_reference(model, args) if args.reference else _live(model, args)
    if args.script:
        with files.atomic_path(args.script, replace=False) as path:
            path.write_text(text, "ascii")
        command = shlex.join(["python", Path(args.script).name, "recording.npz"])
        say(f"Wrote {args.script}. Where Caffe is, run: {command}")
        say("Then repeat this command with --reference recording.npz in place of --script.")
        return 0
    if args.json:
        print(json.dumps(_as_json(report), indent=1, allow_nan=False))
    else:
        _show(report)
    return int(report.first is not None)


def _read_inputs(path: str) -> dict[Any, Any]:
    from zipfile import BadZipFile

    import numpy as np

    try:
        with files.reading(path, "data"), open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {None: loaded}
            return {name: np.asarray(values) for name, values in loaded.items()}
    except (ValueError, EOFError, BadZipFile):
        raise DataError(
            f'"{path}" is not a .npy or .npz file of numbers; write it with numpy.save or savez'
        ) from None


def _plan(model: "Subject", args: argparse.Namespace) -> "Job":
    from minicaffe.compare.jobs import make_job

    if args.steps and not model.solver:
        raise MinicaffeError("--steps is for a solver, and MODEL is a net")
    if model.solver and (args.level or args.stage):
        raise MinicaffeError("-level and -stage are for a net; a solver has train_state")
    return make_job(
        model,
        _read_inputs(args.data) if args.data else None,
        phase=args.phase,
        level=args.level or 0,
        stages=args.stage,
        backward=args.backward,
        steps=args.steps or 3,
        seed=args.seed or 0,
    )


def _live(model: "Subject", args: argparse.Namespace) -> "Report":
    from minicaffe.compare.report import compare
    from minicaffe.compare.runners import CaffeError, run_caffe

    job = _plan(model, args)
    with tempfile.TemporaryDirectory(prefix="minicaffe-") as folder:
        [recording] = run_caffe(args.caffe, [job], Path(folder))
        if isinstance(recording, CaffeError):
            raise recording
        with closing(recording):
            return compare(job, recording, args.tolerance)


def _against_reference(model: "Subject", args: argparse.Namespace) -> "Report":
    """The recording says what to run. Flags may repeat that, but not contradict it."""
    import numpy as np

    from minicaffe.compare.jobs import recorded_job
    from minicaffe.compare.report import compare
    from minicaffe.compare.runners import Recording

    with closing(Recording(args.reference)) as recording:
        job = recorded_job(model, recording)
        asked = {"seed": args.seed, "steps": args.steps, "level": args.level}
        asked.update(backward=args.backward or None, stages=args.stage or None)
        asked["phase"] = None if args.phase == "TEST" else args.phase
        other = [name for name, value in asked.items() if value not in (None, job.get(name))]
        for name, array in (_read_inputs(args.data) if args.data else {}).items():
            then = job["inputs"].get(name or next(iter(job["inputs"]), ""))
            same = array.dtype.kind in "biuf"
            if not (
                same
                and isinstance(then, np.ndarray)
                and array.astype("<f4").tobytes() == then.tobytes()
            ):
                other.append("data")
        if other:
            raise MinicaffeError(
                f'"{args.reference}" was not recorded with this setting for {other[0]}; '
                "leave the flag out, or give it to --script and record again"
            )
        return compare(job, recording, args.tolerance)


def _shapes(row: "Row") -> str:
    ours, theirs = (
        "absent" if s is None else format_shape(s) for s in (row.shape, row.caffe_shape)
    )
    return ours if ours == theirs else f"{ours} (Caffe: {theirs})"


def _show(report: "Report") -> None:
    from minicaffe.compare.report import label

    def subject(row: "Row") -> str:
        name, step = row.name, f" at step {row.name.step}" if row.name.step else ""
        return (
            f"the loss{step}"
            if name.kind == "loss"
            else f'{_KINDS[name.kind]} "{label(name)}"{step}'
        )

    skipped = 0 if report.rows[0].name.step else 1
    table = []
    for row in report.rows:
        notes = ["DIFFERS"] * (row.relative > report.tolerance) + ["NaN or inf"] * (not row.finite)
        errors = f"{row.absolute:.1e}", f"{row.relative:.1e}"
        cells = (row.name.step, _KINDS[row.name.kind], label(row.name), _shapes(row), *errors)
        table.append((*cells, ", ".join(notes))[skipped:])
    header = ("step", "kind", "name", "shape", "absolute", "relative", "")
    common.print_table(header[skipped:], table, "rlllrrl"[skipped:])
    say()
    if report.unaligned:
        say(
            "Backward passes started from Caffe's forward values. From our own, rounding at "
            f"ReLU kinks and pooling ties gave errors of up to {report.unaligned:.1e}."
        )
    if first := report.first:
        count = sum(row.relative > report.tolerance for row in report.rows)
        say(f"{count} of {len(table)} arrays differ from Caffe by more than {report.tolerance:g}.")
        lead = (
            f'First layer that differs: "{first.layer}" ({first.type}), in'
            if first.layer
            else "First to differ:"
        )
        say(f"{lead} {subject(first.row)}.")
    else:
        say(f"All {len(table)} arrays match Caffe within {report.tolerance:g}.")
        worst = report.worst
        say(f"The largest relative error is {worst.relative:.1e}, in {subject(worst)}.")
        if not all(row.finite for row in report.rows):
            say("Some hold NaN or infinity on both sides, which proves little: check the inputs.")


def _as_json(report: "Report") -> dict[str, Any]:
    def entry(row: "Row") -> dict[str, Any]:
        errors = {"absolute": row.absolute, "relative": row.relative}
        return {
            **row.name._asdict(),
            "kind": _KINDS[row.name.kind],
            "shape": row.shape,
            "caffe_shape": row.caffe_shape,
            **{key: value if math.isfinite(value) else None for key, value in errors.items()},
            "finite": row.finite,
            "match": row.relative <= report.tolerance,
        }

    first = report.first
    return {
        "match": first is None,
        "tolerance": report.tolerance,
        "aligned_at_kinks": report.unaligned is not None,
        "first_difference": first
        and {"layer": first.layer, "type": first.type, **entry(first.row)},
        "rows": [entry(row) for row in report.rows],
    }
