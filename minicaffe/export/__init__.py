"""Nets as ONNX models: written to a file, or run by ONNX Runtime. Needs the [onnx] extra."""

from minicaffe.export.checked import to_onnx, write_onnx
from minicaffe.export.frozen import FrozenNet, freeze

__all__ = ["FrozenNet", "freeze", "to_onnx", "write_onnx"]
