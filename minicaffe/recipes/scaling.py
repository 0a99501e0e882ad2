"""Scaling features, with layers that every Caffe has."""

import numpy as np

from minicaffe.layers.base import TEST
from minicaffe.net import Net
from minicaffe.schema import pb

KINDS = ("raw", "unit-length", "standardised")


def layers(kind: str, top: str, x: np.ndarray) -> list[pb.LayerParameter]:
    """What turns the blob `top`, whose training values are `x`, into the last layer's top."""
    if kind == "unit-length":
        squares = _layer("Reduction", f"{top}_squares", top)
        squares.reduction_param.operation = pb.ReductionParameter.SUMSQ
        squares.reduction_param.axis = 1
        factor = _layer("Power", f"{top}_factor", squares.name)
        factor.power_param.power, factor.power_param.shift = -0.5, 1e-30  # Zeros stay zeros.
        scaled = _layer("Scale", f"{top}_scaled", top, factor.name)
        scaled.scale_param.axis = 0
        return [squares, factor, scaled]
    if kind == "standardised":
        mean, deviation = x.mean(axis=0, dtype=float), x.std(axis=0, dtype=float)
        gain = np.divide(1, deviation, np.zeros_like(mean), where=deviation > 1e-6 * abs(mean))
        scaled = _layer("Scale", f"{top}_scaled", top)
        scaled.scale_param.num_axes, scaled.scale_param.bias_term = -1, True
        for values in (gain, -mean * gain):
            scaled.param.add(lr_mult=0, decay_mult=0)
            scaled.blobs.add(shape=pb.BlobShape(dim=values.shape), data=values.ravel().tolist())
        return [scaled]
    return []


def _layer(kind: str, name: str, *bottom: str) -> pb.LayerParameter:
    return pb.LayerParameter(name=name, type=kind, bottom=bottom, top=[name])


def applied(kind: str, x: np.ndarray) -> np.ndarray:
    source = _layer("Input", "x")
    source.input_param.shape.add(dim=x.shape)
    specs = [source, *layers(kind, "x", x)]
    return Net(pb.NetParameter(layer=specs), TEST).forward(x=x)[specs[-1].name]
