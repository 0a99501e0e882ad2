"""ImageSegData, the reader of DeepLab, DeconvNet and Xilinx's segmenters."""

from dataclasses import replace

from minicaffe.data.pair_lists import Column
from minicaffe.data.pairs import PairFormat
from minicaffe.layers.base import require
from minicaffe.layers.data.pair_source import PairSource
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb

_Types = pb.ImageDataParameter
_COLUMNS = {_Types.NONE: Column.NOTHING, _Types.IMAGE: Column.NUMBER, _Types.PIXEL: Column.MAP}
_LARGEST_SCALE = 1000


@register_layer("ImageSegData")
class ImageSegData(PairSource):
    """Pictures, labels, and each picture's own height and width (N, 1, 1, 2), at most the top's.

    By `label_type`, a name is followed by a label image (PIXEL), by one class for every pixel
    (IMAGE), or by nothing, for a map of `ignore_label` (NONE). Unless it is set, the list tells
    which of the first two. A pair is resized by one of `scale_factors`. If it is smaller than the
    crop, it is extended below and to the right, with the mean and with `ignore_label`. `mirror`
    may be in either block.
    """

    top_count = (1, 3)
    obsolete = ("scale", "mean_file", "crop_size")
    own_transforms = (*PairSource.own_transforms, "scale_factors")

    def column(self, tops: int) -> Column | None:
        if tops == 1:
            return Column.NOTHING
        return _COLUMNS[self.settings.label_type] if self.settings.HasField("label_type") else None

    def read_format(self) -> PairFormat:
        form, scales = super().read_format(), tuple(self.layer_param.transform_param.scale_factors)
        require(
            all(0 < scale <= _LARGEST_SCALE for scale in scales),
            f"scale_factors must be above 0, and at most {_LARGEST_SCALE}",
        )
        mirror = form.mirror or self.settings.mirror
        return replace(form, scales=scales, void=self.settings.ignore_label, mirror=mirror)
