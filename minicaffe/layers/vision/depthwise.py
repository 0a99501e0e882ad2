"""The two depthwise convolutions of the MobileNet ports."""

from minicaffe.layers.registry import register_layer
from minicaffe.layers.vision.convolution import Convolution


@register_layer("DepthwiseConvolution")
class DepthwiseConvolution(Convolution):
    """An ordinary Convolution: `num_output` and `group` say how the channels are filtered."""


@register_layer("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """Filters each channel alone, with weights (C, 1, kh, kw) and an optional bias (C,).

    Like its fork, it ignores `num_output` and `group`.
    """

    def outputs_and_groups(self) -> tuple[int, int]:
        return self.channels, self.channels
