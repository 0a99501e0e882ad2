"""Nets as ONNX models, checked in ONNX Runtime. Needs the [onnx] extra."""

from minicaffe.export.checked import to_onnx, write_onnx

__all__ = ["to_onnx", "write_onnx"]
