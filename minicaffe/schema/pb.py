"""Caffe's message classes and enums. pb.pyi lists them, with their fields."""

from minicaffe.schema.compiled import load as _load

globals().update(_load(__name__))
