"""OpenCV's estimate of a layer's arithmetic, which is not Caffe's count of multiply-adds."""

from math import prod

from minicaffe.blob import Blob
from minicaffe.net.step import Step
from minicaffe.schema import pb

_FOR_EACH_RESULT = {
    **dict.fromkeys(("ReLU", "PReLU", "TanH", "AbsVal", "Log"), 1),
    **dict.fromkeys(("Scale", "ELU", "ReLU6", "ROIPooling", "PSROIPooling"), 2),
    **dict.fromkeys(("BatchNorm", "Sigmoid", "Exp", "Swish", "Mish"), 3),
    **dict.fromkeys(("Softmax", "Axpy"), 4),
    "BNLL": 5,
}


def flops(step: Step) -> int:
    """For the step's first top. Layers that OpenCV does not count give 0."""
    if not (step.bottom and step.top):
        return 0
    spec, x, y = step.layer_param, step.bottom[0], step.top[0]
    match step.type:
        case "Convolution" | "ConvolutionDepthwise":  # whatever the groups
            return y.count * (2 * prod(step.layer.blobs[0].shape[2:]) * x.shape[1] + 1)
        case "Deconvolution":
            return x.count * 2 * prod(step.layer.blobs[0].shape[2:]) * x.shape[1]
        case "InnerProduct":
            return y.count * 3 * step.layer.blobs[0].count // spec.inner_product_param.num_output
        case "Pooling":
            pool = spec.pooling_param
            area = pool.kernel_h * pool.kernel_w or pool.kernel_size**2 or 1
            return y.count * (area + (pool.pool != pb.PoolingParameter.MAX))
        case "Eltwise":
            return y.count * len(step.bottom)
        case "Power":
            return y.count * (2 if spec.power_param.power == 1 else 10)
        case "MVN":
            return 6 * y.count + 3 * prod(y.shape[: 1 if spec.mvn_param.across_channels else 2])
        case "LRN":
            return _lrn(spec.lrn_param, y)
        case "PriorBox":
            priors = y.shape[2] // 4 // prod(x.shape[2:])
            return 4 * priors * sum(prod(blob.shape[2:]) for blob in step.bottom)
    return y.count * _FOR_EACH_RESULT.get(step.type, 0)


def _lrn(settings: pb.LRNParameter, y: Blob) -> int:
    size, (images, channels, pixels) = settings.local_size, y.around(1)
    if settings.norm_region == pb.LRNParameter.WITHIN_CHANNEL:
        return y.count * (2 * size**2 + 2)
    sliding = 2 * channels - size if size // 2 < channels else 0
    return pixels * (images * (2 * min(size // 2, channels) + 4 * channels) + sliding)
