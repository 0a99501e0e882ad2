"""Plot the loss, test results and learning rate in a log, or write them as CSV.

It reads minicaffe's logs and Caffe's. A resumed run is joined to the log before it, and separate
runs are drawn together. Pictures need the [plot] extra.

Example:
    minicaffe train -solver solver.prototxt 2> train.log
    minicaffe plot train.log -o curves.png -o curves.csv
"""

import argparse

from minicaffe.cli import flags
from minicaffe.cli.output import say
from minicaffe.errors import FileError


def configure(parser: argparse.ArgumentParser) -> None:
    text = "training logs, oldest first, or folders of them"
    parser.add_argument("logs", nargs="+", metavar="LOG", help=text)
    text = "a .png, .svg, .pdf or .csv file; may be repeated"
    parser.add_argument("-o", "--output", action="append", default=[], metavar="FILE", help=text)
    flags.add_switch(parser, "csv", "print the CSV")


def run(args: argparse.Namespace) -> None:
    from minicaffe.reports.curves import plot, to_csv

    if not (args.output or args.csv):
        raise FileError("name a file to write, such as -o curves.png, or print a table with --csv")
    runs = plot(args.logs, args.output)
    if args.csv:
        print(to_csv(runs), end="")
    else:
        for path in dict.fromkeys(args.output):
            say(f"Wrote {path}")
