"""ImageLabelmapData, the reader of the edge detectors HED and RCF."""

from dataclasses import replace

import numpy as np

from minicaffe.data.pairs import PairFormat
from minicaffe.layers.base import require
from minicaffe.layers.data.pair_source import PairSource
from minicaffe.layers.registry import register_layer
from minicaffe.schema import pb


@register_layer("ImageLabelmapData")
class ImageLabelmapData(PairSource):
    """Pictures and maps of edges, both resized linearly.

    A grey level v above 127 gives the label 1. Any other gives 0, or in the dialect "rcf" v/255,
    so that the loss skips weak edges.
    """

    def read_format(self) -> PairFormat:
        settings = self.settings
        require(
            not settings.HasField("ignore_label")
            and (
                settings.label_type == pb.ImageDataParameter.PIXEL
                or not settings.HasField("label_type")
            ),
            "label_type and ignore_label are for ImageSegData; remove them",
        )
        levels = np.arange(256, dtype=np.float32) / 255
        weak = levels if self.layer_param.dialect == "rcf" else 0
        return replace(super().read_format(), edge_labels=np.where(levels > 0.5, 1, weak))
