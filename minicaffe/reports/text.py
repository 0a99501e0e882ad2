"""Showing names from users' files."""

from minicaffe.glog import plain

__all__ = ["plain"]
