"""The curves of training runs, as a table or a picture."""

import csv
import io
import math
import os
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from minicaffe import files
from minicaffe.errors import FileError, import_extra
from minicaffe.reports.text import plain
from minicaffe.solver.logs import LOSS, RATE, Curve, Run, read_runs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMATS = ("png", "svg", "pdf", "csv")
_MOST_NAMED = 12  # curves in one legend
_LOSS, _SCORE, _OTHER, _RATE = _PANELS = ("Loss", "Score", "Other outputs", "Learning rate")
_SCORES = re.compile(r"acc|top.?\d|det.*eval|(?<![a-z])m?(ap|iou)(?![a-z])", re.IGNORECASE)
_DASHES = ("-", "--", "-.", ":")
_STEEP = 5  # A largest value this many times the median squeezes the rest of a linear plot.


def plot(logs: Sequence[files.PathLike], outputs: Sequence[files.PathLike]) -> list[Run]:
    """Read logs, oldest first, and write their runs in the format that each output's name says.

    A folder stands for the *.log files in it.
    """
    logs = [log for given in logs for log in _logs_at(given)]
    formats = {output: Path(output).suffix[1:].lower() for output in outputs}
    for output, kind in formats.items():
        if kind not in _FORMATS:
            raise FileError(f'cannot write "{output}"; end its name in .png, .svg, .pdf or .csv')
        if os.path.realpath(output) in map(os.path.realpath, logs):
            raise FileError(f'"{output}" is one of the logs; choose another name for the output')
    runs = read_runs(os.fspath(log) for log in logs)
    for output, kind in formats.items():
        content = to_csv(runs).encode() if kind == "csv" else _picture(runs, kind)
        with files.atomic_path(output) as temporary:
            temporary.write_bytes(content)
    return runs


def _logs_at(path: files.PathLike) -> Sequence[files.PathLike]:
    """The file itself, or a folder's logs, oldest first."""
    if not (folder := Path(path)).is_dir():
        return [path]
    if not (logs := sorted(folder.glob("*.log"), key=lambda log: (log.stat().st_mtime, log))):
        raise FileError(f'The folder "{folder}" holds no .log file; name the log itself.')
    return logs


def _cell(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, whichever separator it splits at."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", plain(text).replace("\n", "\\n"))


def to_csv(runs: list[Run]) -> str:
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
    if curve in run.losses or curve == RATE:
        return _RATE if curve == RATE else _LOSS
    return _SCORE if _SCORES.search(curve.name) else _OTHER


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
    heights = [1.5 if title == _RATE else 2.8 for title in panels]
    content, colours = io.BytesIO(), {run.name: f"C{i}" for i, run in enumerate(runs)}
    with matplotlib.rc_context({"text.parse_math": True, "text.usetex": False}):
        figure = Figure(figsize=(9, sum(heights) + 0.6), dpi=130, layout="constrained")
        grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
        for axes, (title, curves) in zip(grid[:, 0], panels.items(), strict=True):
            _draw_panel(axes, title, curves, colours)
        grid[-1, 0].set_xlabel("Iteration")
        grid[-1, 0].xaxis.get_major_locator().set_params(integer=True)
        figure.savefig(content, format=kind)
    return content.getvalue()


def _draw_panel(
    axes: "Axes",
    title: str,
    curves: list[tuple[Run, Curve]],
    colours: dict[str, str],
) -> None:
    """A run has one colour. Its training curves are faint, and those of one side differ in dashes.

    A lone run with more curves than there are dashes gives each a colour instead.
    """
    lines, labels, finite = [], [], []
    name_runs, drawn = len(colours) > 1, Counter[tuple[str, bool]]()
    crowded = not name_runs and len(curves) > len(_DASHES) + 1
    for index, (run, curve) in enumerate(curves):
        points = sorted(run.curves[curve].items())
        tested = curve.side.startswith("test")
        dots = len(points) < (60 if tested else 3)
        style = {
            "marker": "o" if dots else None,
            "markersize": 3,
            "linewidth": 1.8 if tested else 1,
            "alpha": 1 if tested or title == _RATE else 0.55,
            "linestyle": _DASHES[0 if crowded else drawn[run.name, tested] % len(_DASHES)],
        }
        drawn[run.name, tested] += 1
        colour = f"C{index}" if crowded else colours[run.name]
        (line,) = axes.plot(*zip(*points, strict=True), color=colour, **style)
        label = "train loss" if curve == LOSS else run.label(curve)
        if name_runs:
            label += f", {run.name}"
        label = plain(label if len(label) <= 48 else f"{label[:22]}...{label[-22:]}")
        for broke in [at for at, value in points if not math.isfinite(value)][:1]:
            axes.axvline(broke, color=colour, linestyle=":")
            label += f"\n(not finite at {broke})"
        lines.append(line)
        labels.append(label)
        finite += [value for _, value in points if math.isfinite(value)]
    if title in (_LOSS, _RATE):
        _choose_scale(axes, finite)
    axes.set_ylabel(title)
    axes.grid(alpha=0.3)
    if title != _RATE or name_runs:
        more = f"{_MOST_NAMED} of {len(lines)} curves" if len(lines) > _MOST_NAMED else None
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
        legend = axes.legend(
            lines[:_MOST_NAMED], labels[:_MOST_NAMED], title=more, fontsize=8, **place
        )
        for text in legend.get_texts():
            text.set_parse_math(False)


def _choose_scale(axes: "Axes", values: list[float]) -> None:
    """Logarithmic if the values span much, or a few large ones would flatten the rest."""
    positive = [value for value in values if value > 0]
    if not positive or min(values) < 0:
        return
    if max(positive) > min(_STEEP * statistics.median(positive), 30 * min(positive)):
        if len(positive) == len(values):
            axes.set_yscale("log")
        else:  # A hinge loss can reach 0.
            axes.set_yscale("symlog", linthresh=min(positive))
            axes.set_ylim(bottom=0)
