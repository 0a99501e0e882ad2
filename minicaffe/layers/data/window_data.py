"""WindowData: R-CNN's sampled and warped windows."""

import logging

from minicaffe.data.batches import Share
from minicaffe.data.lists import Finder
from minicaffe.data.windows import WindowBatches, read_window_file
from minicaffe.layers.base import require
from minicaffe.layers.data.image_source import ImageSource, Producer
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Shape
from minicaffe.schema import pb

logger = logging.getLogger(__name__)


@register_layer("WindowData")
class WindowData(ImageSource):
    """Random windows, `fg_fraction` of them objects, each warped to `crop_size` with
    `context_pad` pixels of its surroundings. As in Caffe, the scale is this layer's own field."""

    top_count = (2, 2)
    param_blocks = ("window_data_param", "transform_param")
    settings: pb.WindowDataParameter
    obsolete = ("mean_file", "crop_size", "mirror")

    def open(self, tops: int) -> list[Shape]:
        settings, crop = self.settings, self.transform.crop
        require(
            crop > 2 * settings.context_pad,
            f"transform_param needs a crop_size above twice context_pad, found {crop}",
        )
        require(0 <= settings.fg_fraction <= 1, "fg_fraction must be from 0 to 1")
        require(
            settings.crop_mode in ("warp", "square"),
            f'crop_mode must be "warp" or "square", found "{settings.crop_mode}"',
        )
        if self.transform.scale != 1:
            logger.warning(
                'Layer "%s": scale in transform_param is ignored, as in Caffe. '
                "It belongs in window_data_param.",
                self.layer_param.name,
            )
        self._file = read_window_file(self.source())
        self.seeds = (self.draw_seed(),)
        self.draw_seed(self.transform.draws)
        return [(self._file.channels, crop, crop), ()]

    def producer(self, share: Share) -> Producer:
        find = Finder(self._file.source, self.settings.root_folder, self.folder)
        return WindowBatches(self._file, find, self.settings, self.transform, share, self.seeds[0])
