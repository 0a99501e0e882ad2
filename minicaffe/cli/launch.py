"""Starting several training processes, and being one of them."""

import argparse
import logging
import os
import sys
from importlib.util import find_spec

from minicaffe import get_num_threads, runtime, set_num_threads
from minicaffe.cli import common
from minicaffe.errors import DeviceError
from minicaffe.solver.parallel import Workers


def _is_worker() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and {"RANK", "MASTER_ADDR"} <= {*os.environ}


def rank() -> int:
    return int(os.environ["RANK"]) if _is_worker() else 0


def spread_over_gpus(args: argparse.Namespace) -> None:
    """For `-gpu 0,1` and `-gpu all`, become a `torchrun` of this command, one worker a GPU."""
    several = args.gpu == "all" or len(args.gpu or ()) > 1
    if not several or _is_worker() or not find_spec("torch"):
        return
    import torch

    if args.gpu != "all" and len(set(args.gpu)) < len(args.gpu):
        raise DeviceError("-gpu names a device twice; name each one once")
    count = torch.cuda.device_count() if args.gpu == "all" else len(args.gpu)
    if count > 1:
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={count}"]
        os.execv(sys.executable, [sys.executable, *launcher, "-m", "minicaffe", *args.argv])


def take_device(args: argparse.Namespace, wants_gpu: bool) -> Workers | None:
    """Act on the device flags. A worker takes its share of the machine, and meets the others."""
    if not _is_worker():
        common.use_device(args)
        return None
    local = int(os.environ.get("LOCAL_RANK", "0"))
    if rank():
        logging.getLogger("minicaffe").setLevel(logging.ERROR)
    if not (args.threads or os.environ.get("MINICAFFE_THREADS")):
        set_num_threads(max(get_num_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1))
    if isinstance(args.gpu, list):
        if local >= len(args.gpu):
            raise DeviceError(
                f"-gpu names {len(args.gpu)} device(s), for at least {local + 1} workers"
            )
        args.gpu = [args.gpu[local]]
    elif args.gpu or wants_gpu:
        args.gpu = [local]
    common.use_device(args)
    return Workers(runtime.default_device.ops)
