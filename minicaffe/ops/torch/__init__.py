"""The PyTorch provider: tensors, cuBLAS and cuDNN, with no autograd and no `torch.nn`."""

from minicaffe.ops.torch.provider import TorchOps

__all__ = ["TorchOps"]
