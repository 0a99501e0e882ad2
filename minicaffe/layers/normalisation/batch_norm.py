"""BatchNorm."""

from minicaffe.layers.base import TEST, Blobs
from minicaffe.layers.normalisation.standardise import Standardise, inverse_deviation
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, Terms, where
from minicaffe.schema import pb


def _stored(means: Term, variances: Term, weight: Term, eps: Term) -> Terms:
    factor = where(weight == 0, 0, 1 / weight)
    return means * factor, inverse_deviation(variances * factor, eps)


def _decayed(stored: Term, fraction: Term, new: Term, factor: Term) -> Term:
    return stored * fraction + new * factor


@register_layer("BatchNorm")
class BatchNorm(Standardise):
    """y = (x − mean)/sqrt(variance + eps) for each channel. A Scale layer usually follows.

    The blobs are decayed sums of means (C), of unbiased variances (C) and of their weights (1).
    With `use_global_stats`, the default in TEST, their quotients replace the batch's statistics.
    OpenCV's `scale_bias` adds a gain and a shift as two more blobs.
    """

    param_blocks = ("batch_norm_param",)
    settings: pb.BatchNormParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        given = settings.HasField("use_global_stats")
        uses_stored = settings.use_global_stats if given else self.phase == TEST
        self.uses_batch_statistics = not uses_stored
        self.eps = settings.eps
        super().setup(bottom, top)
        channels = bottom[0].shape[1] if len(bottom[0].shape) > 1 else 1
        for size in (channels, channels, 1):
            self.blobs.add_blob(size)
        if settings.scale_bias:
            self.blobs.add_blob(channels, filler=pb.FillerParameter(value=1))
            self.blobs.add_blob(channels)
            self.affine_blobs = (3, 4)
        self.exclude_from_solver(0, 1, 2)

    def load_statistics(self) -> None:
        stored = self.per_channel(0), self.per_channel(1), self.blobs[2].value
        self.ops.map(_stored, *stored, self.eps, out=(self.mean, self.inverse))

    def store_statistics(self) -> None:
        means, variances, weight = self.per_channel(0), self.per_channel(1), self.blobs[2].value
        fraction = self.settings.moving_average_fraction
        unbias = self.samples / max(self.samples - 1, 1)
        self.ops.map(_decayed, means, fraction, self.mean, 1.0, out=means)
        self.ops.map(_decayed, variances, fraction, self.variance, unbias, out=variances)
        self.ops.map(_decayed, weight, fraction, 1.0, 1.0, out=weight)
