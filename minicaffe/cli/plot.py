"""Plot the loss, test results and learning rate in a log, or write them as CSV.

It reads minicaffe's logs and Caffe's. A resumed run is joined to the log before it, and separate
runs are drawn together. Pictures need the [plot] extra.

Example:
    minicaffe train -solver solver.prototxt 2> train.log
    minicaffe plot train.log -o curves.png -o curves.csv
"""

import argparse
import csv
import io
import math
import os
import re
from pathlib import Path
from typing import Any

from minicaffe import files
from minicaffe.cli import common
from minicaffe.cli.curves import LOSS, RATE, Curve, Run, read_runs
from minicaffe.errors import FileError, import_extra

_FORMATS = ("png", "svg", "pdf", "csv")
_MOST_NAMED = 12  # curves in one legend
_PANELS = ("Loss", "Other outputs", "Learning rate")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOG", help="training logs, oldest first")
    text = "a .png, .svg, .pdf or .csv file; may be repeated"
    common.flag(parser, "output", "-o", action="append", default=[], metavar="FILE", help=text)
    common.flag(parser, "csv", action="store_true", help="print the CSV")


def run(args: argparse.Namespace) -> None:
    if not (args.output or args.csv):
        raise FileError("name a file to write, such as -o curves.png, or print a table with --csv")
    formats = {output: Path(output).suffix[1:].lower() for output in args.output}
    for output, kind in formats.items():
        if kind not in _FORMATS:
            raise FileError(f'cannot write "{output}"; end its name in .png, .svg, .pdf or .csv')
        if os.path.realpath(output) in map(os.path.realpath, args.logs):
            raise FileError(f'"{output}" is one of the logs; choose another name for the output')
    runs = read_runs(args.logs)
    for output, kind in formats.items():
        content = _table(runs).encode() if kind == "csv" else _picture(runs, kind)
        with files.atomic_path(output) as temporary:
            temporary.write_bytes(content)
        if not args.csv:
            common.say(f"Wrote {output}")
    if args.csv:
        print(_table(runs), end="")


def _cell(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, whichever separator it splits at."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", common.plain(text).replace("\n", "\\n"))


def _table(runs: list[Run]) -> str:
    """A row for each iteration of each run, and a column for each curve."""
    tables = [{run.label(curve): points for curve, points in run.curves.items()} for run in runs]
    found = dict.fromkeys(label for table in tables for label in table)
    labels = sorted(found, key=lambda label: (label != "loss", label != "lr"))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["log", "iteration", *map(_cell, labels)])
    for run, table in zip(runs, tables, strict=True):
        name, columns = _cell(run.name), [table.get(label, {}) for label in labels]
        for at in sorted(set().union(*columns)):
            writer.writerow([name, at, *(column.get(at) for column in columns)])
    return text.getvalue()


def _panel(run: Run, curve: Curve) -> str:
    return _PANELS[0 if curve in run.losses else 2 if curve == RATE else 1]


def _shown(run: Run) -> list[Curve]:
    """All but a lone training loss, which the solver's smoothed loss repeats."""
    parts = [curve for curve in run.losses if curve.side == "train"]
    hidden = parts if len(parts) == 1 and LOSS in run.curves else []
    return [curve for curve, points in run.curves.items() if points and curve not in hidden]


def _picture(runs: list[Run], kind: str) -> bytes:
    matplotlib = import_extra("matplotlib", "plot", "A picture")
    from matplotlib.figure import Figure

    panels: dict[str, list[tuple[Run, Curve]]] = {title: [] for title in _PANELS}
    for run in runs:
        for curve in _shown(run):
            panels[_panel(run, curve)].append((run, curve))
    panels = {title: curves for title, curves in panels.items() if curves}
    heights = [1.5 if title == _PANELS[2] else 2.8 for title in panels]
    content, colours = io.BytesIO(), dict[object, str]()
    with matplotlib.rc_context({"text.parse_math": True, "text.usetex": False}):
        figure = Figure(figsize=(9, sum(heights) + 0.6), dpi=130, layout="constrained")
        grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
        for axes, (title, curves) in zip(grid[:, 0], panels.items(), strict=True):
            _draw_panel(axes, title, curves, colours, name_runs=len(runs) > 1)
        grid[-1, 0].set_xlabel("Iteration")
        grid[-1, 0].xaxis.get_major_locator().set_params(integer=True)
        figure.savefig(content, format=kind)
    return content.getvalue()


def _draw_panel(
    axes: Any,
    title: str,
    curves: list[tuple[Run, Curve]],
    colours: dict[object, str],
    name_runs: bool,
) -> None:
    lines, labels, finite = [], [], []
    for run, curve in curves:
        points = sorted(run.curves[curve].items())
        tested = curve.side.startswith("test")
        dots = len(points) < (60 if tested else 3)
        style = {
            "marker": "o" if dots else None,
            "markersize": 3,
            "linewidth": 1.6 if tested else 1,
        }
        # A run's rate has the colour of its loss.
        colour = colours.setdefault((run.name, curve.side and curve), f"C{len(colours)}")
        (line,) = axes.plot(*zip(*points, strict=True), color=colour, **style)
        label = ("train loss" if curve == LOSS else run.label(curve)) + f", {run.name}" * name_runs
        label = common.plain(label if len(label) <= 48 else f"{label[:22]}...{label[-22:]}")
        for broke in [at for at, value in points if not math.isfinite(value)][:1]:
            axes.axvline(broke, color=colour, linestyle=":")
            label += f"\n(not finite at {broke})"
        lines.append(line)
        labels.append(label)
        finite += [value for _, value in points if math.isfinite(value)]
    if title != _PANELS[1] and finite and 0 < 30 * min(finite) < max(finite):
        axes.set_yscale("log")
    axes.set_ylabel(title)
    axes.grid(alpha=0.3)
    if title != _PANELS[2] or name_runs:
        more = f"{_MOST_NAMED} of {len(lines)} curves" if len(lines) > _MOST_NAMED else None
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
        legend = axes.legend(
            lines[:_MOST_NAMED], labels[:_MOST_NAMED], title=more, fontsize=8, **place
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
