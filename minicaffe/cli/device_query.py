"""Describe the CPU and the GPUs that minicaffe can use.

Example:
    minicaffe device_query -gpu 0
"""

import argparse

from minicaffe.cli import common
from minicaffe.errors import DeviceError, MissingExtraError, import_extra


def configure(parser: argparse.ArgumentParser) -> None:
    common.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    import llvmlite.binding

    from minicaffe import get_num_threads
    from minicaffe.ops.cpu.jit.simd import lanes_of
    from minicaffe.system import memory_limit

    common.say(
        f"CPU: {llvmlite.binding.get_host_cpu_name()}, {args.threads or get_num_threads()} "
        f"thread(s), {lanes_of('float32')} floats a vector, {memory_limit() / 1e9:.1f} GB"
    )
    try:
        torch = import_extra("torch", "torch", "A GPU")
    except MissingExtraError as error:
        if args.gpu:
            raise
        common.say(f"GPU: none. {error}")
        return
    count = torch.cuda.device_count()
    for device in args.gpu if isinstance(args.gpu, list) else range(count):
        if device >= count:
            raise DeviceError(
                f"there is no GPU {device}; PyTorch {torch.__version__} finds {count}"
            )
        gpu = torch.cuda.get_device_properties(device)
        common.say(
            f"GPU {device}: {gpu.name}, compute capability {gpu.major}.{gpu.minor}, "
            f"{gpu.multi_processor_count} multiprocessors, {gpu.total_memory / 1e9:.1f} GB"
        )
    if not count:
        common.say(f"GPU: PyTorch {torch.__version__} finds none.")
