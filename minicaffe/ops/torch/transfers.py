"""Getting host arrays onto a device without stalling it."""

import weakref

import numpy as np
import torch
from torch import Tensor

from minicaffe.ops.array import HostArray


class Uploader:
    """Copies through pinned memory, so the host can prepare a batch while the last is computed.

    A slice of a read-only array is a batch of a data set held in memory. If there is room, the
    whole array moves to the device once, and later batches never cross the bus.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.cuda = device, device.type == "cuda"
        self.room = (
            torch.cuda.get_device_properties(device).total_memory // 8 if self.cuda else 2**30
        )
        self.resident: dict[int, Tensor] = {}

    def __call__(self, host: HostArray, out: Tensor) -> None:
        whole = host.base
        if (
            isinstance(whole, np.ndarray)
            and not whole.flags.writeable
            and whole.flags.owndata
            and whole.flags.c_contiguous
            and host.flags.c_contiguous
            and host.dtype == np.float32
            and (host.ctypes.data - whole.ctypes.data) % host.itemsize == 0
            and (id(whole) in self.resident or self._admit(whole))
        ):
            start = host.ctypes.data - whole.ctypes.data
            part = self.resident[id(whole)][start : start + host.nbytes]
            out.copy_(part.view(out.dtype).view(out.shape))
            return
        # PyTorch keeps pinned blocks for reuse, and frees one only when its copy has finished.
        staged = torch.empty(out.shape, dtype=out.dtype, pin_memory=self.cuda)
        staged.numpy()[...] = host
        out.copy_(staged, non_blocking=True)

    def _admit(self, whole: HostArray) -> bool:
        """It is kept as bytes, which is what the owner of an aligned array holds."""
        if whole.nbytes > self.room:
            return False
        try:
            resident = torch.tensor(whole.reshape(-1).view(np.uint8), device=self.device)
        except torch.cuda.OutOfMemoryError:
            self.room = 0
            return False
        self.resident[id(whole)] = resident
        self.room -= whole.nbytes
        weakref.finalize(whole, self._evict, id(whole))
        return True

    def _evict(self, key: int) -> None:
        self.room += self.resident.pop(key).nbytes
