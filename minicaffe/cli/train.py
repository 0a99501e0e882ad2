"""Train a net, from a solver or from the net's own file.

For a net, the solver is <name>_solver.prototxt beside it; without one, the defaults are printed.

Examples:
    minicaffe train models/fc8voc.prototxt
    minicaffe train models/fc8voc.prototxt --data train.h5 --test-data val.h5 --set max_iter=2000
    minicaffe train -solver lenet_solver.prototxt -snapshot lenet_iter_5000.solverstate
"""

import argparse

from minicaffe.cli import common
from minicaffe.cli.common import flag
from minicaffe.cli.signals import EFFECTS


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a solver or a net")
    flag(parser, "solver", metavar="FILE", help="the same as FILE")
    flag(parser, "model", help=argparse.SUPPRESS)
    common.add_weights_flag(parser)
    flag(parser, "snapshot", metavar="FILE", help="a .solverstate to resume from")
    flag(parser, "data", metavar="FILE", help="an .h5 or .npz with an array for each data top")
    flag(parser, "test-data", metavar="FILE", help="the same for the test nets")
    text = "change a solver field; may be repeated"
    flag(parser, "set", action="append", default=[], metavar="FIELD=VALUE", help=text)
    for name, default in (("sigint_effect", "stop"), ("sighup_effect", "snapshot")):
        flag(parser, name, choices=EFFECTS, default=default, help=f"default {default}")
    common.add_state_flags(parser)
    common.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from minicaffe.cli.launch import spread_over_gpus
    from minicaffe.cli.training import Training

    spread_over_gpus(args)
    Training(args).run()
