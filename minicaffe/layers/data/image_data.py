"""ImageData: the images of a list, or of a folder for each class."""

import logging

from minicaffe.data.batches import ListBatches, ListedImages, Share
from minicaffe.data.dataset import Dataset
from minicaffe.data.image_sets import open_images
from minicaffe.data.lists import ImageList
from minicaffe.data.streams import Order
from minicaffe.data.transform import CAFFE_FIELDS, CROP_FIELDS
from minicaffe.layers.data.image_source import ImageSource, Producer
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Shape
from minicaffe.schema import pb

logger = logging.getLogger(__name__)


@register_layer("ImageData")
class ImageData(ImageSource):
    """Each line has a file name and its labels. The labels are (N,), or (N, K) for K a line."""

    param_blocks = ("image_data_param", "transform_param")
    transforms: tuple[str, ...] = (*CAFFE_FIELDS, *CROP_FIELDS, "resize_param")
    settings: pb.ImageDataParameter
    _images: ListedImages | None = None

    @property
    def record_count(self) -> int | None:
        return len(self._images.listing) if self._images else None

    def open(self, tops: int) -> list[Shape]:
        settings = self.settings
        offered = self.offered()
        if not (offered and isinstance(listing := offered.records, ImageList)):
            listing = open_images(self.source(), self.needs, settings.root_folder, self.folder)
        self.dataset = offered or Dataset(listing, self.needs.tops, "", listing.class_names)
        size = (settings.new_height, settings.new_width)
        self._images = ListedImages(listing, settings.is_color, size, settings.antialias)
        shuffle = self.draw_seed(settings.shuffle)
        skip = self.draw_seed(settings.rand_skip) % (settings.rand_skip or 1) % len(listing)
        self.seeds = (shuffle, skip, self.draw_seed(self.transform.is_random))
        first = self.order().take(0, 1)[0]
        image = self._images.read(first).transpose(2, 0, 1)
        width = listing.labels.shape[1]
        if not width and tops > 1:
            logger.warning('"%s" has no labels, so they are all 0.', listing.source)
        shape = self.transform.first_shape(image, lambda: listing.where(first))
        return [shape, (width,) if width > 1 else ()]

    def guess_shapes(self, channels: int = 0, size: Shape = (0, 0)) -> list[Shape]:
        settings = self.settings
        size = (settings.new_height, settings.new_width)
        shapes = super().guess_shapes(3 if settings.is_color else 1, size)
        if shapes and self._images and (width := self._images.listing.labels.shape[1]) > 1:
            shapes[1] = (width,)
        return shapes

    def order(self) -> Order:
        """Which line of the list is served at each position."""
        shuffle, skip, _ = self.seeds
        return Order(self.record_count or 0, shuffle if self.settings.shuffle else None, skip)

    def producer(self, share: Share) -> Producer:
        assert self._images is not None
        return ListBatches(self._images, self.order(), self.transform, share, self.seeds[2])

    def rewind(self) -> None:
        shuffle, skip, transform = self.seeds
        super().rewind()
        if skip:
            self.seeds = (shuffle, 0, transform)
            self.restart()
