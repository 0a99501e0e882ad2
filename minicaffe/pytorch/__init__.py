"""A net as a PyTorch module. PyTorch itself is imported when the first one is made."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from minicaffe.errors import import_extra
from minicaffe.net import Net

if TYPE_CHECKING:
    from minicaffe.pytorch.module import TorchNet


def to_torch(net: Net, outputs: str | Sequence[str] = ()) -> "TorchNet":
    """A `torch.nn.Module` that runs the net's layers on the net's own weights.

    It takes what the Input and data layers would serve, and returns the blobs `outputs`. By default
    those are the net's last blobs before its losses and accuracies.
    """
    import_extra("torch", "torch", "to_torch")
    from minicaffe.pytorch.module import TorchNet

    return TorchNet(net, [outputs] if isinstance(outputs, str) else outputs)
