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
import logging
import math
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from minicaffe.cli import flags
from minicaffe.cli.output import print_table, say
from minicaffe.errors import format_shape

if TYPE_CHECKING:
    from minicaffe.compare.measure import Row
    from minicaffe.compare.report import Report

_KINDS = {
    "blob": "blob",
    "diff": "gradient",
    "param": "weights",
    "param_diff": "weight gradient",
    "update": "update",
    "loss": "loss",
}


class _Once(logging.Filter):
    """Drops repeated messages, since a comparison builds the same net several times."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._seen
        self._seen.add(record.getMessage())
        return is_new


def _tolerance(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number such as 1e-4, found {text!r}")
    return float(text)


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"expected a whole number below 2^31, found {text!r}")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_model_flags(parser, settable=False)
    add("--solver", dest="model", metavar="FILE", help="a solver; it may be MODEL too")
    add_mode = parser.add_mutually_exclusive_group(required=True).add_argument
    add_mode("--caffe", metavar="PYTHON", help="an interpreter that can import real caffe")
    add_mode("--script", metavar="FILE", help="write a recorder to run on another machine")
    add_mode("--reference", metavar="FILE", help="compare with what that recorder wrote")
    add("--data", metavar="FILE", help="inputs: a .npy, or a .npz or .h5 of arrays named like them")
    flags.add_switch(parser, "backward", "also gradients, or a solver's updates")
    add("--steps", type=flags.positive, metavar="N", help="of a solver; default 3")
    add("--seed", type=_seed, metavar="N", help="of inputs, weights and Dropout; default 0")
    text = "the largest relative L2 error that passes; default 1e-4"
    add("--tolerance", type=_tolerance, default=1e-4, metavar="X", help=text)
    flags.add_switch(parser, "json", "print JSON instead of a table")
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> int:
    from minicaffe import install_as_caffe
    from minicaffe.compare import modes
    from minicaffe.compare.jobs import read_model

    flags.use_device(args)
    options = modes.CompareOptions(
        data=args.data,
        phase=args.phase,
        level=args.level,
        stages=args.stage,
        backward=args.backward,
        steps=args.steps,
        seed=args.seed,
        tolerance=args.tolerance,
    )
    for handler in logging.getLogger("minicaffe").handlers:
        handler.addFilter(_Once())
    with redirect_stdout(sys.stderr):  # Python layers import caffe, and may print.
        install_as_caffe()
        subject = read_model(flags.model_path(args), args.weights)
        if args.script:
            modes.write_script(subject, args.script, options)
        elif args.reference:
            report = modes.compare_recorded(subject, args.reference, options)
        else:
            report = modes.compare_live(subject, args.caffe, options)
    if args.script:
        command = shlex.join(["python", Path(args.script).name, "recording.npz"])
        say(f"Wrote {args.script}. Where Caffe is, run: {command}")
        say("Then repeat this command with --reference recording.npz in place of --script.")
        return 0
    if args.json:
        print(json.dumps(_as_json(report), indent=1, allow_nan=False))
    else:
        _show(report)
    return int(report.first is not None)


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

    skipped = 0 if report.rows[0].name.step else 1  # Only a solver's table has the step column.
    table = []
    for row in report.rows:
        notes = ["DIFFERS"] if row.relative > report.tolerance else []
        if not row.finite:
            notes.append("NaN or inf")
        errors = f"{row.absolute:.1e}", f"{row.relative:.1e}"
        cells = (row.name.step, _KINDS[row.name.kind], label(row.name), _shapes(row), *errors)
        table.append((*cells, ", ".join(notes))[skipped:])
    header = ("step", "kind", "name", "shape", "absolute", "relative", "")
    print_table(header[skipped:], table, "rlllrrl"[skipped:])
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
        if images := report.decoding:
            say(
                f'The difference starts in image decoding: the images of layer "{images.layer}" '
                f"({images.type}) differ by {images.row.relative:.1e} before any layer computes. "
                "Builds of libjpeg decode a JPEG differently. To compare the layers, give both "
                "sides the same pixels: list PNG copies of the images, or make a database with "
                "minicaffe convert images, without --encoded, and read it with a Data layer."
            )
    else:
        say(f"All {len(table)} arrays match Caffe within {report.tolerance:g}.")
        worst = report.worst
        say(f"The largest relative error is {worst.relative:.1e}, in {subject(worst)}.")
        if not all(row.finite for row in report.rows):
            say("Some hold NaN or infinity on both sides, which proves little: check the inputs.")


def _as_json(report: "Report") -> dict[str, object]:
    def entry(row: "Row") -> dict[str, object]:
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
        "starts_in_image_decoding": report.decoding is not None,
        "rows": [entry(row) for row in report.rows],
    }
