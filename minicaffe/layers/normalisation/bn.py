"""BN, the name of two different batch normalisations: SegNet's and PSPNet's."""

from minicaffe.layers.base import TEST, Blobs, Context, Layer, require
from minicaffe.layers.graph import Graph
from minicaffe.layers.normalisation.standardise import Standardise, inverse_deviation
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term
from minicaffe.schema import pb

_TWO_BLOB_FIELDS = ("bn_mode", "scale_filler", "shift_filler")
_FOUR_BLOB_FIELDS = ("slope_filler", "bias_filler", "frozen", "momentum")


@register_layer("BN")
def choose_form(layer_param: pb.LayerParameter, context: Context) -> Layer:
    """Tell the forms apart by their fields, or else by the tops and inline blobs.

    With no sign at all it is the four-blob form, since a two-blob deploy file names its
    `bn_mode`. A wrong choice cannot pass unseen: the weights then have another number of blobs.
    """
    given = layer_param.bn_param.HasField
    two, four = (list(filter(given, names)) for names in (_TWO_BLOB_FIELDS, _FOUR_BLOB_FIELDS))
    require(
        not (two and four),
        f"bn_param mixes SegNet's BN ({', '.join(two)}) with PSPNet's ({', '.join(four)}); "
        "keep the fields of one",
    )
    if two or (not four and (len(layer_param.top) > 1 or len(layer_param.blobs) == 2)):
        return TwoBlobBN(layer_param, context)
    return FourBlobBN(layer_param, context)


def _blend(old: Term, new: Term, momentum: Term) -> Term:
    return momentum * old + (1 - momentum) * new


class _BN(Standardise):
    """The first two blobs are the gain and the shift."""

    param_blocks = ("bn_param",)
    settings: pb.BNParameter
    affine_blobs = (0, 1)

    def add_blobs(self, bottom: Blobs, *fillers: pb.FillerParameter | None) -> None:
        for filler in fillers:
            self.blobs.add_blob(1, bottom[0].around(1)[1], 1, 1, filler=filler)


class TwoBlobBN(_BN):
    """SegNet's and ENet's form, which stores only a gain and a shift, each (1, C, 1, 1).

    With `bn_mode: INFERENCE`, y = gain·x + shift. With LEARN, the default, x is first standardised
    by the batch's own mean and variance, in the TEST phase too, and a second and third top
    receive those as (1, C, 1, 1). No gradient flows back from these two.
    """

    top_count = (1, 3)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.uses_batch_statistics = settings.bn_mode == settings.LEARN
        require(
            self.uses_batch_statistics or len(top) == 1,
            "only bn_mode: LEARN has a second and third top",
        )
        self.eps = settings.eps if settings.HasField("eps") else 1e-9
        super().setup(bottom, top)
        self.add_blobs(bottom, settings.scale_filler, settings.shift_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        for blob in top[1:]:
            blob.reshape(*self.blobs[0].shape)

    def load_statistics(self) -> None:
        self.ops.fill(self.mean)
        self.ops.fill(self.inverse, 1.0)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        super().forward(bottom, top)
        for blob, statistic in zip(top[1:], (self.mean, self.variance), strict=False):
            self.ops.copy(statistic, blob.value.reshape(self.lined_up))

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        if not self.uses_batch_statistics:
            return super().to_onnx(graph, inputs, bottom, top)
        mean, variance = self.onnx_statistics(graph, inputs[0], len(bottom[0].shape))
        y = self.onnx_from_batch(graph, inputs[0], mean, variance)
        return [y, *(graph.reshape(x, 1, -1, 1, 1) for x in (mean, variance)[: len(top) - 1])]


class FourBlobBN(_BN):
    """PSPNet's and TSN's form: y = gain·(x − mean)/sqrt(variance + eps) + shift.

    The blobs are gain, shift, mean and variance, each (1, C, 1, 1). The stored statistics serve in
    TEST and when `frozen`, which also fixes the gain and shift. Otherwise the batch's are used,
    and each stored one becomes momentum·old + (1 − momentum)·batch.
    """

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings = self.settings
        self.uses_batch_statistics = not (settings.frozen or self.phase == TEST)
        self.eps = settings.eps
        super().setup(bottom, top)
        start = type(settings.bias_filler)(value=float(settings.frozen))
        self.add_blobs(bottom, settings.slope_filler, settings.bias_filler, None, start)
        fixed = range(0 if settings.frozen else 2, 4)
        for spec in self.layer_param.param[fixed.start : fixed.stop]:
            spec.lr_mult = 0  # the forks overrule the file here, and published files rely on it
        self.exclude_from_solver(*fixed)

    def load_statistics(self) -> None:
        self.ops.copy(self.per_channel(2), self.mean)
        self.ops.map(inverse_deviation, self.per_channel(3), self.eps, out=self.inverse)

    def store_statistics(self) -> None:
        for index, measured in ((2, self.mean), (3, self.variance)):
            stored = self.per_channel(index)
            self.ops.map(_blend, stored, measured, self.settings.momentum, out=stored)

    def to_onnx(self, graph: Graph, inputs: list[str], bottom: Blobs, top: Blobs) -> list[str]:
        stored = [blob.read().reshape(-1) for blob in self.blobs]
        return [graph.node("BatchNormalization", inputs[0], *stored, epsilon=self.eps)]
