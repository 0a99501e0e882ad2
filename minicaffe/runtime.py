"""What Caffe keeps for the whole process: the mode and the device."""

import logging
from functools import cache

from minicaffe.errors import MissingExtraError, import_extra
from minicaffe.ops import Provider
from minicaffe.ops.cpu import CpuOps
from minicaffe.random import thread_stream

logger = logging.getLogger(__name__)


class Device:
    """Where a set of nets compute. They follow a change of provider at their next pass."""

    def __init__(self, ops: Provider) -> None:
        self.ops = ops


CPU = CpuOps()
default_device = Device(CPU)
_device = 0


def gpu_count() -> int:
    """How many GPUs PyTorch finds."""
    return int(import_extra("torch", "torch", "A GPU").cuda.device_count())


@cache
def gpu_ops(device: int) -> Provider:
    """The provider for a GPU. With none to be had, say so once and return the CPU's."""
    try:
        torch = import_extra("torch", "torch", "A GPU")
    except MissingExtraError as error:
        logger.warning("Running on the CPU. %s", error)
        return CPU
    if not torch.cuda.is_available():
        logger.warning("Running on the CPU: a GPU was asked for, and PyTorch finds none.")
        return CPU
    from minicaffe.ops.torch import TorchOps

    return TorchOps(f"cuda:{device}")


def set_mode_cpu() -> None:
    """Run nets on the CPU, those that exist already included."""
    default_device.ops = CPU


def set_mode_gpu() -> None:
    """Run nets on the GPU that `set_device` chose, or on the CPU if there is none."""
    default_device.ops = gpu_ops(_device)


def set_device(device: int) -> None:
    """Choose the GPU and run nets on it."""
    global _device
    _device = int(device)
    set_mode_gpu()


def set_tf32(allowed: bool) -> None:
    """Let the GPU round the factors of products to TF32. The default is strict float32."""
    import_extra("torch", "torch", "TF32")
    from minicaffe.ops.torch.kernels import Kernels

    Kernels.tf32 = allowed


def set_random_seed(seed: int) -> None:
    """Restart this thread's stream, which is behind fillers, Dropout and shuffling."""
    thread_stream().seed(seed)
