"""Describe the CPU and the GPUs that minicaffe can use.

Examples:
    minicaffe device_query -gpu 0
    minicaffe device_query --check
"""

import argparse

from minicaffe.cli import flags
from minicaffe.cli.output import say
from minicaffe.errors import DeviceError


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_device_flags(parser)
    flags.add_switch(parser, "check", "compare every operation, and training, with the CPU's")


def run(args: argparse.Namespace) -> None:
    from minicaffe.reports.devices import describe_cpu, describe_gpus

    say(describe_cpu(args.threads))
    for line in describe_gpus(None if args.gpu == "all" else args.gpu, required=bool(args.gpu)):
        say(line)
    if args.check:
        _check(args)


def _check(args: argparse.Namespace) -> None:
    from minicaffe import runtime
    from minicaffe.compare.device import check_device

    gpus = args.gpu if isinstance(args.gpu, list) else range(runtime.gpu_count())
    if not gpus:
        raise DeviceError("there is no GPU to check")
    runtime.set_tf32(args.tf32)
    failures = []
    for gpu in gpus:
        say(f"GPU {gpu} against the CPU:")
        for outcome in check_device(runtime.gpu_ops(gpu), tf32=args.tf32):
            say(f"  {outcome.name:<22}{'ok' if outcome.passed else 'FAILED':<8}{outcome.detail}")
            if not outcome.passed:
                failures.append(f"{outcome.name} on GPU {gpu}")
    if failures:
        raise DeviceError(f"These differ from the CPU: {', '.join(failures)}. Run without -gpu.")
    say("Everything matches the CPU.")
