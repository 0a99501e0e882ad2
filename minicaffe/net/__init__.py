"""The net: from a definition to a list of steps, and passes over them."""

from minicaffe.layers import TEST, TRAIN
from minicaffe.net.net import Net

__all__ = ["TEST", "TRAIN", "Net"]
