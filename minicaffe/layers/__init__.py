"""Layers: the contract, the registry, and a folder for each family."""

from importlib import import_module
from pkgutil import walk_packages

from minicaffe.layers.base import TEST, TRAIN, Context, Layer, OpsLayer, Reads, Role
from minicaffe.layers.registry import layer_type_list, register_layer

__all__ = [
    "TEST",
    "TRAIN",
    "Context",
    "Layer",
    "OpsLayer",
    "Reads",
    "Role",
    "layer_type_list",
    "register_layer",
]

# Importing a layer's file registers it. Kernels wait for their first use, since Numba loads slowly.
for _module in walk_packages(__path__, f"{__name__}."):
    if not _module.name.endswith("_kernels"):
        import_module(_module.name)
