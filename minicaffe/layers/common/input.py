"""Input: blobs that the user fills."""

from minicaffe.layers.base import Blobs, OpsLayer, Reads, Role, require
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb


@register_layer("Input")
class Input(OpsLayer):
    """Tops of the given shapes: one for all, one each, or none until the user reshapes them."""

    bottom_count = (0, 0)
    top_count = (1, None)
    role = Role.INPUT
    backward_reads = Reads.NOTHING
    param_blocks = ("input_param",)
    settings: pb.InputParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        shapes = self.settings.shape
        require(
            len(shapes) in (0, 1, len(top)),
            f"it has {len(top)} tops and {len(shapes)} shapes; give one shape, or one for each top",
        )
        for index, blob in enumerate(top if shapes else []):
            blob.reshape(*shapes[index % len(shapes)].dim)
