"""The CPU and the GPUs that nets can run on."""

from collections.abc import Iterator, Sequence

import llvmlite.binding

from minicaffe.errors import DeviceError, MissingExtraError, import_extra
from minicaffe.machine import memory_limit
from minicaffe.ops.cpu import lanes_of
from minicaffe.system import get_num_threads


def describe_cpu(threads: int | None = None) -> str:
    return (
        f"CPU: {llvmlite.binding.get_host_cpu_name()}, {threads or get_num_threads()} "
        f"thread(s), {lanes_of('float32')} floats a vector, {memory_limit() / 1e9:.1f} GB"
    )


def describe_gpus(devices: Sequence[int] | None = None, required: bool = False) -> Iterator[str]:
    """A line for each of these GPUs, or for all. Unless `required`, PyTorch may be absent."""
    try:
        torch = import_extra("torch", "torch", "A GPU")
    except MissingExtraError as error:
        if required:
            raise
        yield f"GPU: none. {error}"
        return
    count = torch.cuda.device_count()
    for device in range(count) if devices is None else devices:
        if device >= count:
            raise DeviceError(
                f"there is no GPU {device}; PyTorch {torch.__version__} finds {count}"
            )
        gpu = torch.cuda.get_device_properties(device)
        yield (
            f"GPU {device}: {gpu.name}, compute capability {gpu.major}.{gpu.minor}, "
            f"{gpu.multi_processor_count} multiprocessors, {gpu.total_memory / 1e9:.1f} GB"
        )
    if not count:
        yield f"GPU: PyTorch {torch.__version__} finds none."
