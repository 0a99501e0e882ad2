"""Caffe's message classes and enums, under the module name that protoc gives them."""

from minicaffe.schema import pb as _pb

globals().update((name, value) for name, value in vars(_pb).items() if not name.startswith("_"))
