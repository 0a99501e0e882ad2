"""Heavy primitives behind one interface, with a CPU provider and a PyTorch provider."""

from minicaffe.ops.base import Array, Ops, Shape, Window, permuted

__all__ = ["Array", "Ops", "Shape", "Window", "permuted"]
