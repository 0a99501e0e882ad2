"""DummyData: blobs made by fillers."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from minicaffe import fillers
from minicaffe.errors import ExportError
from minicaffe.layers.base import Blobs, require
from minicaffe.layers.data.source import Source
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb

T = TypeVar("T")

_OLD_AXES = ("num", "channels", "height", "width")


@register_layer("DummyData")
class DummyData(Source):
    """Random fillers draw again at every forward, from the net's stream. Constants are filled
    once, as in Caffe, so what a script or an in-place layer writes there stays."""

    param_blocks = ("dummy_data_param",)
    settings: pb.DummyDataParameter  # type: ignore[assignment]  # it has its own setup
    traced = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings

        def for_each_top(name: str, values: Sequence[T]) -> list[T]:
            require(
                len(values) in (1, len(top)),
                f"it has {len(top)} top(s) and {len(values)} {name}; give one, or one for each top",
            )
            return list(values) * (len(top) // len(values))

        if any(getattr(settings, name) for name in _OLD_AXES):
            require(not settings.shape, "it has both shape and num, channels, ...; keep shape")
            axes = [for_each_top(name, getattr(settings, name)) for name in _OLD_AXES]
            shapes = list(zip(*axes, strict=True))
        else:
            shapes = [tuple(shape.dim) for shape in for_each_top("shape", settings.shape)]
        self._fillers = [pb.FillerParameter()] * len(top)
        if settings.data_filler:
            self._fillers = for_each_top("data_filler", settings.data_filler)
        self._random = [i for i, filler in enumerate(self._fillers) if filler.type != "constant"]
        for blob, shape in zip(top, shapes, strict=True):
            blob.reshape(*shape)
        for blob, filler in zip(top, self._fillers, strict=True):
            if filler.type != "constant":
                fillers.fill(np.empty(0), filler, self.context.random)  # checks the type
            elif not self.context.dry:
                fillers.fill(blob.data, filler, self.context.random)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        for index in self._random:
            self.ops.host(partial(self._draw, self._fillers[index]), out=top[index].value)

    def _draw(self, filler: pb.FillerParameter, out: np.ndarray) -> None:
        fillers.fill(out, filler, self.context.random)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if self._random:
            raise ExportError("random data cannot be exported; put an Input layer in its place")
        pairs = zip(top, self._fillers, strict=True)
        return [graph.constant(np.full(blob.shape, f.value, np.float32)) for blob, f in pairs]
