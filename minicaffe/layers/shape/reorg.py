"""Reorg: YOLOv2's trade between a map's size and its channels."""

from minicaffe.layers.base import Blobs, describe, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.registry import register_layer
from minicaffe.layers.shape.rearrange import _ViewCopy
from minicaffe.ops import Array, permuted
from minicaffe.schema import pb

_DOWN, _UP = [0, 3, 5, 1, 2, 4], [0, 3, 4, 1, 5, 2]


@register_layer("Reorg")
class Reorg(_ViewCopy):
    """(N, C, H, W) becomes (N, C·s², H/s, W/s), for s = `stride`, in Darknet's order.

    That is not space-to-depth: the bottom is viewed as (N, C/s², H, s, W, s), and the two axes of
    length s move in front of the second. With `reverse` the top is (N, C/s², H·s, W·s), as from
    ONNX's DepthToSpace in DCR mode, which does not undo the other direction.
    """

    param_blocks = ("reorg_param",)
    settings: pb.ReorgParameter

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        s, shape = self.settings.stride, bottom[0].shape
        require(s, "reorg_param needs a stride of 1 or more")
        require(
            len(shape) == 4 and shape[1] % (s * s) == 0,
            f"stride is {s}, so it needs N×C×H×W with C a multiple of {s * s}, and found "
            f"{describe(bottom[0])}",
        )
        images, channels, height, width = shape
        self.few = channels // (s * s)
        if self.settings.reverse:
            self.split = (images, s, s, self.few, height, width)
            top[0].reshape(images, self.few, height * s, width * s)
        else:
            require(
                height % s == width % s == 0,
                f"stride is {s}; it must divide the height and width of {describe(bottom[0])}",
            )
            self.split = (images, self.few, height, s, width, s)
            top[0].reshape(images, channels * s * s, height // s, width // s)

    def view(self, array: Array) -> Array:
        return permuted(array.reshape(self.split), _UP if self.settings.reverse else _DOWN)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        s, x = self.settings.stride, inputs[0]
        if self.settings.reverse:
            return [graph.node("DepthToSpace", x, blocksize=s, mode="DCR")]
        size = graph.shape(x, 2, 4)
        x = graph.reshape(x, 0, self.few, graph.node("Mul", size, s))
        x = graph.node("SpaceToDepth", x, blocksize=s)
        return [graph.reshape(x, 0, top[0].shape[1], graph.node("Div", size, s))]
