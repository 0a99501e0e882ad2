"""BatchNorm."""

from minicaffe.layers.base import TEST, Blobs
from minicaffe.layers.normalisation.standardise import Standardise, inverse_deviation
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Array
from minicaffe.ops.formula import Term, Terms, where
from minicaffe.schema import pb

_LEAST_EPS = 1e-5  # cuDNN's, to which NVCaffe raises its own


def _stored(means: Term, variances: Term, weight: Term, eps: Term) -> Terms:
    factor = where(weight == 0, 0, 1 / weight)
    return means * factor, inverse_deviation(variances * factor, eps)


def _decayed(stored: Term, fraction: Term, new: Term, factor: Term) -> Term:
    return stored * fraction + new * factor


def _averaged(stored: Term, weight: Term, fraction: Term, new: Term, factor: Term) -> Term:
    """The first batch, which finds a weight of 0, is taken whole."""
    return where(
        weight == 0, new * factor, _decayed(stored / weight, fraction, new, (1 - fraction) * factor)
    )


@register_layer("BatchNorm")
class BatchNorm(Standardise):
    """y = (x − mean)/sqrt(variance + eps) for each channel. A Scale layer usually follows.

    The blobs are decayed sums of means (C), of unbiased variances (C) and of their weights (1).
    With `use_global_stats`, the default in TEST, their quotients replace the batch's statistics.

    NVCaffe's `scale_bias` or fillers add a gain and a shift as two more blobs, which its version
    0.15 puts first. Its statistics are plain moving averages, so their weight is 1, and the phase
    alone decides whether they are used.
    """

    param_blocks = ("batch_norm_param",)
    settings: pb.BatchNormParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings, dialect = self.settings, self.layer_param.dialect
        fillers = settings.HasField("scale_filler") or settings.HasField("bias_filler")
        self.gain_first = dialect == "nvcaffe15"
        is_nvcaffe = self.gain_first or (dialect == "nvcaffe" and (fillers or settings.scale_bias))
        given = settings.HasField("use_global_stats") and not is_nvcaffe
        uses_stored = settings.use_global_stats if given else self.phase == TEST
        self.uses_batch_statistics = not uses_stored
        self.eps = max(settings.eps, _LEAST_EPS) if is_nvcaffe else settings.eps
        super().setup(bottom, top)
        self.channels = bottom[0].shape[1] if len(bottom[0].shape) > 1 else 1
        if self.gain_first:
            self.add_gain()
        self.statistics = range(len(self.blobs), len(self.blobs) + 3)
        for size in (self.channels, self.channels, 1):
            self.blobs.add_blob(size)
        if not self.gain_first and (settings.scale_bias or is_nvcaffe):
            self.add_gain()
        for spec in self.layer_param.param[self.statistics[0] :][:3] if is_nvcaffe else ():
            spec.lr_mult = 0  # NVCaffe overrules the file here, where BVLC refuses it.
        self.exclude_from_solver(*self.statistics)

    def add_gain(self) -> None:
        settings, first = self.settings, len(self.blobs)
        given = settings.HasField("scale_filler")
        filler = settings.scale_filler if given else pb.FillerParameter(value=1)
        self.blobs.add_blob(self.channels, filler=filler)
        self.blobs.add_blob(self.channels, filler=settings.bias_filler)
        self.affine_blobs = (first, first + 1)

    def _statistics(self) -> tuple[Array, Array, Array]:
        means, variances, weight = self.statistics
        return self.per_channel(means), self.per_channel(variances), self.blobs[weight].value

    def load_statistics(self) -> None:
        self.ops.map(_stored, *self._statistics(), self.eps, out=(self.mean, self.inverse))

    def store_statistics(self) -> None:
        means, variances, weight = self._statistics()
        fraction = self.settings.moving_average_fraction
        unbias = self.samples / max(self.samples - 1, 1)
        if self.affine_blobs:
            self.ops.map(_averaged, means, weight, fraction, self.mean, 1.0, out=means)
            self.ops.map(
                _averaged, variances, weight, fraction, self.variance, unbias, out=variances
            )
            self.ops.fill(weight, 1)
            return
        self.ops.map(_decayed, means, fraction, self.mean, 1.0, out=means)
        self.ops.map(_decayed, variances, fraction, self.variance, unbias, out=variances)
        self.ops.map(_decayed, weight, fraction, 1.0, 1.0, out=weight)
