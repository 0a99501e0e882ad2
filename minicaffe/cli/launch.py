"""Starting several training processes, and being one of them."""

import logging
import os
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

from minicaffe.cli.flags import Gpus
from minicaffe.errors import DeviceError

if TYPE_CHECKING:
    from minicaffe.solver.parallel import Workers


def _is_worker() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and {"RANK", "MASTER_ADDR"} <= {*os.environ}


def rank() -> int:
    return int(os.environ["RANK"]) if _is_worker() else 0


def spread_over_gpus(gpus: Gpus, argv: list[str]) -> None:
    """For several GPUs, become a `torchrun` of this command line, one worker a GPU."""
    if not gpus or (gpus != "all" and len(gpus) == 1) or _is_worker() or not find_spec("torch"):
        return
    import torch

    if gpus != "all" and len(set(gpus)) < len(gpus):
        raise DeviceError("-gpu names a device twice; name each one once")
    count = torch.cuda.device_count() if gpus == "all" else len(gpus)
    if count > 1:
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={count}"]
        os.execv(sys.executable, [sys.executable, *launcher, "-m", "minicaffe", *argv])


def quiet_followers() -> None:
    """Every worker but the first logs only errors."""
    if rank():
        logging.getLogger("minicaffe").setLevel(logging.ERROR)


def own_share(gpus: Gpus, threads: int | None, wants_gpu: bool) -> tuple[Gpus, int | None]:
    """The GPU and the number of threads of this process, which as a worker shares the machine."""
    from minicaffe.system import get_num_threads

    if not _is_worker():
        return gpus, threads
    local = int(os.environ.get("LOCAL_RANK", "0"))
    if not (threads or os.environ.get("MINICAFFE_THREADS")):
        threads = max(get_num_threads() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1)
    if not isinstance(gpus, list):
        return [local] if gpus or wants_gpu else None, threads
    if local >= len(gpus):
        raise DeviceError(f"-gpu names {len(gpus)} device(s), for at least {local + 1} workers")
    return [gpus[local]], threads


def meet_workers() -> "Workers | None":
    """Join the other workers, if there are any, on the device that has been chosen."""
    from minicaffe.runtime import default_device
    from minicaffe.solver.parallel import Workers

    return Workers(default_device.ops) if _is_worker() else None
