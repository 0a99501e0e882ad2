"""CUDA graphs as far as CPU tensors can imitate them."""

import os

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from minicaffe.ops.torch import TorchOps


class Tape(TorchDispatchMode):
    """Keeps PyTorch's calls with their very tensors, and undoes them when the capture ends.

    As with a graph, a replay runs none of our Python, and a capture may not read a value.
    """

    def __init__(self):
        super().__init__()
        self.calls, self._overwritten = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        if function._schema.is_mutable:
            self._overwritten.append((args[0], args[0].clone()))
        result = function(*args, **kwargs or {})
        if not function.is_view:
            self.calls.append((function, args, kwargs or {}, result))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        for tensor, before in reversed(self._overwritten):
            tensor.copy_(before)

    def replay(self):
        for function, args, kwargs, kept in self.calls:
            result = function(*args, **kwargs)
            for place, value in zip(tree_leaves(kept), tree_leaves(result), strict=True):
                if place is not value:
                    place.copy_(value)


class Capturing(TorchOps):
    """Counts replays, trials included. Nothing may pass between host and device in a capture."""

    tape = None
    replays = 0

    def __init__(self, device="cpu"):
        super().__init__(device)
        self.captures = True

    def __getattribute__(self, name):
        assert name not in ("zeros", "upload", "download") or self.tape is None
        return super().__getattribute__(name)

    def spoil(self, tape):
        """A test's chance to damage a graph."""

    def capture(self, work):
        if self.cuda:
            graph = super().capture(work)
        else:
            self.tape = tape = Tape()
            try:
                with tape:
                    work()
            finally:
                self.tape = None
            self.spoil(tape)
            graph = tape.replay

        def replay():
            self.replays += 1
            graph()

        return replay


def device_ops():
    return Capturing(os.environ.get("MINICAFFE_TEST_DEVICE", "cpu"))
