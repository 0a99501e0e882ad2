"""Heavy primitives behind one interface, with a CPU provider and a PyTorch provider."""

from minicaffe.ops.array import Array, Operand, Shape, Slot, Window, permuted
from minicaffe.ops.base import Ops, Provider
from minicaffe.ops.op import Op

__all__ = ["Array", "Op", "Operand", "Ops", "Provider", "Shape", "Slot", "Window", "permuted"]
