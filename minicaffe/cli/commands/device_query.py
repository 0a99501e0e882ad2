"""Describe the CPU and the GPUs that minicaffe can use.

Example:
    minicaffe device_query -gpu 0
"""

import argparse

from minicaffe.cli import flags
from minicaffe.cli.output import say


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from minicaffe.reports.devices import describe_cpu, describe_gpus

    say(describe_cpu(args.threads))
    for line in describe_gpus(None if args.gpu == "all" else args.gpu, required=bool(args.gpu)):
        say(line)
