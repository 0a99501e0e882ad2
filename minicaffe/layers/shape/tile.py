"""Tile."""

from minicaffe.layers.base import Blobs, OpsLayer, Reads, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import identity
from minicaffe.schema import pb


@register_layer("Tile")
class Tile(OpsLayer):
    """Joins `tiles` copies of the bottom along `axis` (1), as `np.tile` does."""

    backward_reads = Reads.NOTHING
    param_blocks = ("tile_param",)
    settings: pb.TileParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        tiles, axis = self.settings.tiles, bottom[0].axis(self.settings.axis)
        require(tiles > 0, "tile_param needs tiles above 0")
        outer, size, inner = bottom[0].around(axis)
        self.once, self.tiled = (outer, 1, size * inner), (outer, tiles, size * inner)
        self.repeats = [tiles if i == axis else 1 for i in range(len(bottom[0].shape))]
        top[0].reshape(*(a * b for a, b in zip(bottom[0].shape, self.repeats, strict=True)))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.ops.copy(bottom[0].value.reshape(self.once), top[0].value.reshape(self.tiled))

    def backward(self, top: Blobs, propagate_down: list[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx = bottom[0].grad.reshape(self.once)
            self.ops.fill(dx)
            self.ops.map(identity, top[0].grad.reshape(self.tiled), sums=dx)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        return [graph.node("Tile", inputs[0], self.repeats)]
