"""Lining a net's output map up with its input, whatever the net enlarges, trims or rounds."""

from fractions import Fraction
from math import ceil
from typing import NamedTuple

import numpy as np

from minicaffe.export import probes
from minicaffe.inference.samples import Arrays
from minicaffe.net import Net
from minicaffe.ops import Shape

_STRIDES = [2**power for power in range(8)]
_PROBE = 3 * _STRIDES[-1]  # a growth that every usual total stride divides


class _Axis(NamedTuple):
    """The input's `length` gives (length − 2·margin)·scale outputs."""

    length: int
    scale: Fraction
    margin: Fraction

    def padding(self, length: int, stride: int) -> tuple[int, int]:
        """The margins, and what brings the total to the net's own length, modulo `stride`."""
        side = max(ceil(self.margin), 0)
        return side, side + (self.length - length - 2 * side) % stride

    def window(self, length: int) -> slice:
        """The outputs that belong to an input of this length before it was padded."""
        start = int((max(ceil(self.margin), 0) - self.margin) * self.scale)
        return slice(start, start + ceil(length * self.scale))


class Frame:
    """Pads an input with its edge pixels, so that the output map covers all of it.

    Attributes:
        resizable: whether the map follows the input's size. If not, nothing is padded.
    """

    def __init__(self, net: Net, source: str, blob: str) -> None:
        self._net, self._source, self._blob = net, source, blob
        self._shapes = probes.input_shapes(net)
        size, made = net.blobs[source].shape[2:], net.blobs[blob].shape[2:]
        grown = self._map_size(tuple(n + _PROBE for n in size)) if len(size) == 2 else ()
        self.resizable = bool(grown) and all(np.greater(grown, made))
        self._axes = []
        for index, (n, m) in enumerate(zip(size if len(size) == 2 else made, made, strict=True)):
            scale = Fraction(grown[index] - m, _PROBE) if self.resizable else Fraction(m, n)
            self._axes.append(_Axis(n, scale, (n - m / scale) / 2))

    def _map_size(self, size: Shape) -> Shape:
        """The map's size for an input's, or () if the net refuses that."""
        shapes = {**self._shapes, self._source: (*self._shapes[self._source][:2], *size)}
        return self._net.blobs[self._blob].shape[2:] if probes.accepts(self._net, shapes) else ()

    def pad(self, inputs: Arrays) -> Arrays:
        """With the least padding that the net takes, and whose map reaches the last pixel."""
        batch = inputs[self._source]
        size = batch.shape[2:]
        for stride in _STRIDES if self.resizable else ():
            pairs = list(zip(self._axes, size, strict=True))
            padding = [axis.padding(n, stride) for axis, n in pairs]
            padded = tuple(n + sum(sides) for n, sides in zip(size, padding, strict=True))
            exact = tuple(
                (n - 2 * axis.margin) * axis.scale
                for axis, n in zip(self._axes, padded, strict=True)
            )
            if self._map_size(padded) == exact:
                return {**inputs, self._source: np.pad(batch, [(0, 0), (0, 0), *padding], "edge")}
        return inputs

    def crop(self, planes: np.ndarray, inputs: Arrays) -> np.ndarray:
        """The part of one sample's map (C, H, W) that belongs to its inputs without padding."""
        if not self.resizable:
            return planes
        (down, across), (height, width) = self._axes, inputs[self._source].shape[1:]
        return planes[:, down.window(height), across.window(width)]

    def enlarged(self, size: Shape) -> Shape:
        """A picture's size, times the net's enlargement if it has one."""
        pairs = zip(self._axes, size, strict=True)
        return tuple(max(n, ceil(n * axis.scale)) for axis, n in pairs)
