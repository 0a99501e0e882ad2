"""List each layer's shapes, parameters, FLOPs and memory.

It needs no weights or data, and runs no Python layer. MODEL may also be a solver.

Example:
    minicaffe summary deploy.prototxt --shape data=1,3,227,227
"""

import argparse
import json
import re
from typing import TYPE_CHECKING, Any

from minicaffe.cli import common
from minicaffe.errors import format_shape

if TYPE_CHECKING:
    from minicaffe.cli.shapes import Row, Survey

_FIGURES = ("parameters", "flops", "memory")


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = re.split(r"\s*[,x×]\s*|\s+", sizes.strip("()[] "))
    if not all(part.isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"expected a shape like data=1,3,224,224, found {text!r}")
    return name, tuple(map(int, parts))


def add_survey_flags(parser: argparse.ArgumentParser, default_phase: str) -> None:
    """Add the model, -phase, -level, -stage and --shape."""
    common.add_model_flags(parser, phase=None, weights=False)
    phases = ("TRAIN", "TEST")
    common.flag(parser, "phase", type=str.upper, choices=phases, help=f"default: {default_phase}")
    common.flag(
        parser,
        "shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="[BLOB=]N,C,H,W",
        help="the shape of a top of an Input, data or Python layer; may be repeated",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    add_survey_flags(parser, "TRAIN if the net has layers for it alone, else TEST")
    common.flag(parser, "json", action="store_true", help="print JSON, with memory in bytes")


def run(args: argparse.Namespace) -> None:
    from minicaffe.cli import shapes
    from minicaffe.schema import pb

    path = common.model_path(args)
    survey = shapes.survey(*shapes.read_model(path), args)
    phase = pb.Phase.Name(survey.definition.state.phase)
    total: dict[str, Any] = {
        figure: sum(getattr(row, figure) or 0 for row in survey.rows) for figure in _FIGURES
    }
    total["guessed"] = any(row.guessed and (row.parameters or row.flops) for row in survey.rows)
    total["complete"] = all(row.parameters is not None for row in survey.rows)
    if args.json:
        layers = [vars(row) for row in survey.rows]
        report = {"name": survey.definition.name, "phase": phase, "layers": layers, "total": total}
        print(json.dumps({**report, "doubts": survey.doubts}, indent=2))
        return
    common.say(
        f"{survey.definition.name or path}: {len(survey.rows)} layers in the {phase} phase\n"
    )
    last = ["Total" if total["complete"] else "Total of those known", "", ""]
    last += _figures([total[figure] for figure in _FIGURES], total["guessed"])
    header = ["Layer", "Type", "Output", "Parameters", "FLOPs", "Memory"]
    common.print_table(header, [*map(_cells, survey.rows), last], "lllrrr")
    common.say("\nFLOPs: twice the multiply-adds in the matrix products of one batch, forward.")
    common.say("Memory: outputs and parameters in float32. Gradients take as much again.")
    _explain_doubts(survey)


def _cells(row: "Row") -> list[str]:
    mark = "~" * row.guessed
    tops = ["?" if shape is None else mark + format_shape(shape) for shape in row.tops.values()]
    shown = ", ".join(tops[:3]) + f" and {len(tops) - 3} more" * (len(tops) > 3)
    figures = _figures([getattr(row, figure) for figure in _FIGURES], row.guessed)
    if row.parameter_shapes and row.parameters == 0:
        figures[0] = "shared"
    return [row.name, row.type, shown, *figures]


def _figures(values: list[int | None], guessed: bool) -> list[str]:
    writers = ("{:,}".format, _rounded, lambda size: _rounded(size) + "B")
    return [
        "?" if value is None else "~" * guessed + write(value) if value else ""
        for value, write in zip(values, writers, strict=True)
    ]


def _rounded(count: int) -> str:
    """Three digits and a decimal prefix."""
    value = float(f"{count:.3g}")
    power = min((len(f"{value:.0f}") - 1) // 3, 5)
    return f"{value / 1000**power:g} {' kMGTP'[power].strip()}"


def _explain_doubts(survey: "Survey") -> None:
    if survey.doubts:
        common.say("\n~ rests on a guess, and ? is unknown. To settle one: --shape BLOB=N,C,H,W")
    for reason in dict.fromkeys(survey.doubts.values()):
        blobs = [name for name, why in survey.doubts.items() if why == reason]
        common.say(f"  {', '.join(blobs)}: {reason}")
