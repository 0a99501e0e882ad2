"""Write the example nets, their solvers and their synthetic sample into a folder.

Example:
    minicaffe examples tutorial && minicaffe train tutorial/models/fc8voc.prototxt
"""

import argparse
from pathlib import Path

from minicaffe.cli.output import say
from minicaffe.data.examples import write_examples


def configure(parser: argparse.ArgumentParser) -> None:
    text = "where to make models/; default: the working directory"
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help=text)


def run(args: argparse.Namespace) -> None:
    folder = Path(args.folder, "models")
    write_examples(folder)
    say(f"The examples are in {folder}. Next: minicaffe train {folder / 'fc8voc.prototxt'}")
