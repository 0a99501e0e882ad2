"""C3D's Convolution3D and Pooling3D, on N×C×L×H×W clips."""

from functools import cached_property

from minicaffe.layers.base import Blobs, describe, require
from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.convolution import Convolution
from minicaffe.layers.vision.pooling import AVE, Pooling
from minicaffe.ops import Shape
from minicaffe.schema import pb


def _window(
    given: pb.Convolution3DParameter | pb.Pooling3DParameter, block: str, temporal_pad: int
) -> dict[str, pb.BlobShape]:
    require(
        given.kernel_size and given.kernel_depth and given.stride and given.temporal_stride,
        f"{block} needs a kernel_size and a kernel_depth; they and the strides must be at least 1",
    )
    return {
        "kernel_shape": pb.BlobShape(dim=[given.kernel_depth, *[given.kernel_size] * 2]),
        "stride_shape": pb.BlobShape(dim=[given.temporal_stride, *[given.stride] * 2]),
        "pad_shape": pb.BlobShape(dim=[temporal_pad, *[given.pad] * 2]),
    }


def _require_clips(bottom: Blobs) -> None:
    require(len(bottom[0].shape) == 5, f"expected an N×C×L×H×W bottom, found {describe(bottom[0])}")


@register_layer("Convolution3D")
class Convolution3D(Convolution):
    """Convolution with `kernel_depth`, `temporal_stride` and `temporal_pad` for the first spatial
    axis. The bias is (1, 1, 1, 1, num_output).

    Like its fork, it ignores `group`. There `filter_group` only divides the work.
    """

    param_blocks = ("convolution3d_param",)

    @cached_property
    def settings(self) -> pb.ConvolutionParameter:  # type: ignore[override]
        given = self.layer_param.convolution3d_param
        own = pb.ConvolutionParameter(num_output=given.num_output, bias_term=given.bias_term)
        for name, shape in _window(given, self.param_blocks[0], given.temporal_pad).items():
            getattr(own, name).CopyFrom(shape)
        own.weight_filler.CopyFrom(given.weight_filler)
        own.bias_filler.CopyFrom(given.bias_filler)
        return own

    def bias_shape(self) -> Shape:
        return (1, 1, 1, 1, self.outputs)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        _require_clips(bottom)
        super().setup(bottom, top)


@register_layer("Pooling3D")
class Pooling3D(Pooling):
    """Pooling with `kernel_depth` and `temporal_stride` for the first spatial axis, which is never
    padded. Only AVE takes a `pad`, and a last window that starts in the padding is kept."""

    top_count = (1, 1)
    param_blocks = ("pooling3d_param",)
    drops_last = False

    @cached_property
    def settings(self) -> pb.PoolingParameter:  # type: ignore[override]
        given = self.layer_param.pooling3d_param
        require(given.pool == AVE or not given.pad, "only AVE pooling takes a pad here; remove it")
        own = pb.PoolingParameter(pool=given.PoolMethod.Name(given.pool))
        for name, shape in _window(given, self.param_blocks[0], 0).items():
            getattr(own, name).CopyFrom(shape)
        return own

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        _require_clips(bottom)
        super().setup(bottom, top)
