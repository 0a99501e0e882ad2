"""Draw a net's graph as SVG, PNG or DOT.

Arrows carry the blobs' shapes where those are known. Pictures need Graphviz.

Example:
    minicaffe draw deploy.prototxt -o net.svg
"""

import argparse

from minicaffe.cli import flags
from minicaffe.cli.output import say
from minicaffe.errors import FileError


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_survey_flags(parser, "both")
    parser.add_argument("picture", nargs="?", metavar="PICTURE", help="the same as -o")
    parser.add_argument("-o", "--output", metavar="FILE", help="a .svg, .png, .pdf or .dot file")
    directions = ("TB", "BT", "LR", "RL")
    text = "which way the net runs; default TB, from top to bottom"
    parser.add_argument("--rankdir", type=str.upper, choices=directions, default="TB", help=text)
    flags.add_switch(parser, "display-lrm", "show each layer's lr_mult")
    flags.add_switch(parser, "merge", "put in-place layers, such as ReLU, in the box before them")


def run(args: argparse.Namespace) -> None:
    from minicaffe.reports.graph import draw_model

    path, picture = flags.model_path(args), args.output or args.picture
    if not picture:
        raise FileError("name the picture to write, such as: -o net.svg")
    draw_model(
        path,
        picture,
        dict(args.shape),
        phase=flags.phase(args),
        level=args.level,
        stages=args.stage,
        rankdir=args.rankdir,
        display_lrm=args.display_lrm,
        merge=args.merge,
    )
    say(f"Wrote {picture}")
