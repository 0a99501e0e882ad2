"""Starting several training processes, and being one of them."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from minicaffe.cli import output
from minicaffe.cli.flags import Gpus
from minicaffe.errors import DeviceError

if TYPE_CHECKING:
    from minicaffe.solver.parallel import Workers

GRACE = 30.0  # seconds for a worker to end by itself, once another has
_ADDRESS = "MINICAFFE_WORKERS_MEET_AT"


def _is_worker() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and {"RANK", "MASTER_ADDR"} <= {*os.environ}


def rank() -> int:
    return int(os.environ["RANK"]) if _is_worker() else 0


def _worker_count(gpus: Gpus) -> int:
    if not gpus or (gpus != "all" and len(gpus) == 1) or _is_worker() or not find_spec("torch"):
        return 1
    import torch

    present = torch.cuda.device_count()
    if gpus == "all":
        return present
    if len(set(gpus)) < len(gpus):
        raise DeviceError("-gpu names a device twice; name each one once")
    if 0 < present <= max(gpus):
        raise DeviceError(
            f"there is no GPU {max(gpus)}; this machine has {present}, numbered from 0"
        )
    return len(gpus)


@contextmanager
def spread_over_gpus(gpus: Gpus, argv: list[str]) -> Iterator[None]:
    """For several GPUs, be the first worker meanwhile, and start this command line for each other.

    So the process that the user started takes signals and gives its status as it would alone.
    """
    if _ADDRESS in os.environ and rank():
        threading.Thread(target=_follow_leader, daemon=True).start()
    if (count := _worker_count(gpus)) < 2:
        yield
        return
    with ExitStack() as stack:
        place = Path(stack.enter_context(tempfile.TemporaryDirectory()), "workers")
        ended, followers = threading.Event(), []
        for index in range(1, count):
            command = [sys.executable, "-m", "minicaffe", *argv]
            variables = {**os.environ, **_variables(index, count, place)}
            follower = subprocess.Popen(command, stdin=subprocess.PIPE, env=variables)
            stack.enter_context(follower)
            stack.callback(follower.kill)
            followers.append(follower)
            threading.Thread(target=_watch, args=(follower, index, ended), daemon=True).start()
        stack.callback(ended.set)
        for name, value in _variables(0, count, place).items():
            if name in os.environ:
                stack.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                stack.callback(os.environ.pop, name)
            os.environ[name] = value
        yield
        for follower in followers:
            with suppress(subprocess.TimeoutExpired):  # Its work is done, and so is the job.
                follower.wait(GRACE)


def _variables(index: int, count: int, place: Path) -> dict[str, str]:
    """What `torchrun` would set. The workers meet through a file, so no port need be chosen."""
    variables = dict.fromkeys(("RANK", "LOCAL_RANK"), str(index))
    variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
    variables["MASTER_ADDR"] = "127.0.0.1"
    path = place.as_posix().lstrip("/")
    variables[_ADDRESS] = f"file:///{path}?rank={index}&world_size={count}"
    if sys.platform == "linux":
        variables["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", "lo")
    return variables


def _watch(follower: "subprocess.Popen[bytes]", index: int, ended: threading.Event) -> None:
    """End this process if a follower fails unnoticed, as it does before the workers have met."""
    if (status := follower.wait()) and not ended.wait(GRACE):
        output.error(f"Worker {index} ended with status {status}, so the job cannot go on.")
        os._exit(1)


def _follow_leader() -> None:
    """The first worker holds the other end of standard input, which closes when it dies."""
    os.read(0, 1)
    time.sleep(GRACE)
    os._exit(1)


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

    address = os.environ.get(_ADDRESS, "env://")
    return Workers(default_device.ops, address) if _is_worker() else None
