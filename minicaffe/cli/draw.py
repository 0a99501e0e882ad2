"""Draw a net's graph as SVG, PNG or DOT.

Arrows carry the blobs' shapes where those are known. Pictures need Graphviz.

Example:
    minicaffe draw deploy.prototxt -o net.svg
"""

import argparse
import logging
from collections import Counter

from minicaffe.cli import common
from minicaffe.cli.summary import add_survey_flags
from minicaffe.errors import FileError, MinicaffeError

logger = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_survey_flags(parser, "both")
    parser.add_argument("picture", nargs="?", metavar="PICTURE", help="the same as -o")
    common.flag(parser, "output", "-o", metavar="FILE", help="a .svg, .png, .pdf or .dot file")
    directions = ("TB", "BT", "LR", "RL")
    text = "which way the net runs; default TB, from top to bottom"
    common.flag(parser, "rankdir", type=str.upper, choices=directions, default="TB", help=text)
    common.flag(parser, "display_lrm", action="store_true", help="show each layer's lr_mult")


def run(args: argparse.Namespace) -> None:
    from minicaffe.cli import shapes
    from minicaffe.net.definition import active_layers
    from minicaffe.pycaffe import draw
    from minicaffe.schema import pb

    path, output = common.model_path(args), args.output or args.picture
    if not output:
        raise FileError("name the picture to write, such as: -o net.svg")
    definition, source = shapes.read_model(path)
    known = {}
    try:
        rows = shapes.survey(definition, source, args).rows
    except MinicaffeError as error:
        if args.shape:
            raise
        logger.warning("Drawing without shapes. %s", error)  # A picture helps to find the fault.
    else:
        tops = [(row, *top) for row in rows if not row.guessed for top in row.tops.items()]
        known = {(row.name, blob): shape for row, blob, shape in tops if shape is not None}
    phase = None
    if args.phase or args.stage or args.level is not None:
        phase = definition.state.phase
        definition = pb.NetParameter(name=definition.name, layer=active_layers(definition))
    # The TRAIN and TEST data layers often have one name, and batches of different sizes.
    names = Counter(layer.name for layer in definition.layer)
    known = {key: shape for key, shape in known.items() if names[key[0]] == 1}
    draw.write(draw.to_dot(definition, args.rankdir, phase, args.display_lrm, shapes=known), output)
    common.say(f"Wrote {output}")
