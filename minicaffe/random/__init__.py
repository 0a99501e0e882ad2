"""Caffe's random stream."""

from minicaffe.random.stream import Random, thread_stream

__all__ = ["Random", "thread_stream"]
