"""List each layer's shapes, parameters, FLOPs and memory.

It needs no weights or data, and runs no Python layer. MODEL may also be a solver.

Example:
    minicaffe summary deploy.prototxt --shape data=1,3,227,227
"""

import argparse
import json
from typing import TYPE_CHECKING

from minicaffe.cli import flags
from minicaffe.cli.output import print_table, say
from minicaffe.errors import format_shape

if TYPE_CHECKING:
    from minicaffe.net.survey import Row, Summary

_MOST_TOPS = 3  # shown in one row


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_survey_flags(
        parser, "TRAIN for a solver or a net with layers for it alone, else TEST"
    )
    flags.add_weights_flag(parser)
    flags.add_switch(parser, "json", "print JSON, with memory in bytes")


def run(args: argparse.Namespace) -> None:
    from minicaffe.reports.summary import summary
    from minicaffe.schema import pb

    path, phase = flags.model_path(args), flags.phase(args)
    found = summary(
        path,
        dict(args.shape),
        weights=args.weights,
        phase=phase,
        level=args.level,
        stages=args.stage,
    )
    phase_name = pb.Phase.Name(found.phase)
    if args.json:
        print(json.dumps(_as_json(found, phase_name), indent=2))
        return
    say(f"{found.name or path}: {len(found.layers)} layers in the {phase_name} phase\n")
    total = ["Total" if found.complete else "Total of those known", "", "", *_figures(found)]
    header = ["Layer", "Type", "Output", "Parameters", "FLOPs", "Memory"]
    rows = [*map(_cells, found.layers), total]
    if args.weights:
        header.append("RMS of each blob")
        for cells, text in zip(rows, [*map(_weights, found.layers), ""], strict=True):
            cells.append(text)
    print_table(header, rows, "lllrrrl"[: len(header)])
    say("\nFLOPs: twice the multiply-adds in the matrix products of one batch, forward.")
    say("Memory: outputs and parameters in float32. Gradients take as much again.")
    _explain(found.doubts)


def _as_json(found: "Summary", phase: str) -> dict[str, object]:
    return {
        "name": found.name,
        "phase": phase,
        "layers": [vars(row) for row in found.layers],
        "total": {
            "parameters": found.parameters,
            "flops": found.flops,
            "memory": found.memory,
            "guessed": found.guessed,
            "complete": found.complete,
        },
        "doubts": found.doubts,
    }


def _cells(row: "Row") -> list[str]:
    mark = "~" if row.guessed else ""
    tops = ["?" if shape is None else mark + format_shape(shape) for shape in row.tops.values()]
    shown = ", ".join(tops[:_MOST_TOPS])
    if len(tops) > _MOST_TOPS:
        shown += f" and {len(tops) - _MOST_TOPS} more"
    figures = _figures(row)
    if row.parameter_shapes and row.parameters == 0:
        figures[0] = "shared"
    return [row.name, row.type, shown, *figures]


def _weights(row: "Row") -> str:
    if row.weights_rms is None:
        return "not in the weights" if row.parameters else ""
    return ", ".join(f"{value:.3g}" for value in row.weights_rms)


def _figures(found: "Row | Summary") -> list[str]:
    mark = "~" if found.guessed else ""
    writers = ("{:,}".format, _rounded, lambda size: _rounded(size) + "B")
    return [
        "?" if value is None else mark + write(value) if value else ""
        for value, write in zip((found.parameters, found.flops, found.memory), writers, strict=True)
    ]


def _rounded(count: int) -> str:
    """Three digits and a decimal prefix."""
    value = float(f"{count:.3g}")
    power = min((len(f"{value:.0f}") - 1) // 3, 5)
    return f"{value / 1000**power:g} {' kMGTP'[power].strip()}"


def _explain(doubts: dict[str, str]) -> None:
    if doubts:
        say("\n~ rests on a guess, and ? is unknown. To settle one: --shape BLOB=N,C,H,W")
    for reason in dict.fromkeys(doubts.values()):
        blobs = [name for name, why in doubts.items() if why == reason]
        say(f"  {', '.join(blobs)}: {reason}")
