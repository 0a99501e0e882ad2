"""Timings beside real Caffe, PyTorch, OpenCV and ONNX Runtime. See docs/performance.md."""
