"""What pycaffe says about a net's wiring. Scripts use its private names as freely as the rest."""

from functools import cached_property

from minicaffe.blob import Blob
from minicaffe.layers.base import Layer
from minicaffe.net.by_name import ByName
from minicaffe.net.step import Step


class PycaffeNames:
    """A base class of Net, which sets these five."""

    steps: list[Step]
    blobs: ByName[Blob]
    inputs: list[str]
    outputs: list[str]
    losses: list[tuple[int, Blob, float]]

    @cached_property
    def layer_dict(self) -> ByName[Layer]:
        return ByName((step.name, step.layer) for step in self.steps)

    @cached_property
    def top_names(self) -> ByName[list[str]]:
        return ByName((s.name, [blob.name for blob in s.top]) for s in self.steps)

    @cached_property
    def bottom_names(self) -> ByName[list[str]]:
        return ByName((s.name, [blob.name for blob in s.bottom]) for s in self.steps)

    @cached_property
    def blob_loss_weights(self) -> ByName[float]:
        weights = ByName((name, 0.0) for name in self.blobs)
        weights.update((blob.name, weight) for _, blob, weight in self.losses)
        return weights

    @cached_property
    def _layer_names(self) -> list[str]:
        return [step.name for step in self.steps]

    _blob_names = property(lambda self: list(self.blobs))
    _blobs = property(lambda self: list(self.blobs.values()))
    _blob_loss_weights = property(lambda self: list(self.blob_loss_weights.values()))
    _inputs = property(lambda self: [self._blob_names.index(name) for name in self.inputs])
    _outputs = property(lambda self: [self._blob_names.index(name) for name in self.outputs])

    def _bottom_ids(self, index: int) -> list[int]:
        return [self._blob_names.index(blob.name) for blob in self.steps[index].bottom]

    def _top_ids(self, index: int) -> list[int]:
        return [self._blob_names.index(blob.name) for blob in self.steps[index].top]
