"""DenseImageData, the reader of SegNet and ENet."""

from dataclasses import replace
from functools import cached_property

from minicaffe.data.pairs import PairFormat
from minicaffe.layers.base import Blobs, require
from minicaffe.layers.data.pair_source import PairSource, both_or_neither
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb


@register_layer("DenseImageData")
class DenseImageData(PairSource):
    """Pictures and maps of classes. Its own block has `mirror`, and a crop that is random in both
    phases. The label top is `label_divide_factor` (1) times smaller than the pictures."""

    param_blocks = ("dense_image_data_param", "transform_param")
    obsolete = ("mean_file",)
    own_transforms = ()

    @cached_property
    def settings(self) -> pb.ImageDataParameter:  # type: ignore[override]
        """The fields that its block has in common with ImageData's."""
        own, shared = self.layer_param.dense_image_data_param, pb.ImageDataParameter(batch_size=0)
        for field, value in own.ListFields():
            if hasattr(shared, field.name):
                setattr(shared, field.name, value)
        return shared

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        transform = self.layer_param.transform_param
        require(
            not (transform.mirror or transform.crop_size),
            "transform_param cannot mirror or crop here; set mirror, crop_height and crop_width in "
            "dense_image_data_param",
        )
        super().setup(bottom, top)

    def read_format(self) -> PairFormat:
        own = self.layer_param.dense_image_data_param
        crop = both_or_neither(own.crop_height, own.crop_width, "crop_height and crop_width")
        divisor = own.label_divide_factor
        require(divisor, "label_divide_factor must be at least 1, and is 0")
        require(divisor == 1 or not crop, "label_divide_factor cannot go with a crop; remove one")
        form = replace(super().read_format(), crop=crop, random_crop=True)
        return replace(form, mirror=own.mirror, label_divisor=divisor)
