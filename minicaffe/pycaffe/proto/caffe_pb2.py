"""Caffe's message classes and enums, under the module name that protoc gives them."""

from minicaffe.schema.pb import *  # noqa: F403
