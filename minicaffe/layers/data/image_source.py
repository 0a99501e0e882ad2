"""What Data, ImageData and WindowData share: a transform, and reading ahead."""

import logging
from collections.abc import Callable

import numpy as np

from minicaffe.data.batches import Batch, Share
from minicaffe.data.prefetch import Prefetcher
from minicaffe.data.transform import Transform
from minicaffe.layers.base import Blobs, require
from minicaffe.layers.data.source import Source
from minicaffe.ops import Shape

logger = logging.getLogger(__name__)

Producer = Callable[[int, Batch | None], Batch]


class ImageSource(Source):
    """Tops of images (N, C, H, W) and of labels. A batch takes its shape from its first image."""

    top_count = (1, 2)
    prefetch = 2
    """Batches read ahead, besides the one being read."""
    obsolete: tuple[str, ...] = ("scale", "mean_file", "crop_size", "mirror")
    _prefetcher: Prefetcher[Batch] | None = None

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        for name in filter(self.settings.HasField, self.obsolete):
            logger.warning(
                'Layer "%s": %s in %s is ignored, as in Caffe. It belongs in transform_param.',
                *(self.layer_param.name, name, self.param_blocks[0]),
            )
        self.transform = self.read_transform()
        self.check_transform(self.transform)
        self.draw_seed(self.transform.draws)
        super().setup(bottom, top)
        self.draw_seed()  # for Caffe's reading thread

    def check_transform(self, transform: Transform) -> None:
        """Refuse what this layer cannot do, whether or not its data are there."""
        require(len(transform.resizings) < 2, "only AnnotatedData takes more than one resize_param")

    def producer(self, share: Share) -> Producer:
        """What makes the batch at a position. It must not refer to the layer."""
        raise NotImplementedError

    def restart(self) -> None:
        if self._prefetcher:
            self._prefetcher.clear()
        produce = self.producer(Share(self.batch_size, self.rank, self.world))
        self._prefetcher = Prefetcher(produce, self.batch_size * self.world, self.prefetch)

    def batch(self) -> list[np.ndarray]:
        assert self._prefetcher is not None
        if self._prefetcher.inherited:
            self.restart()
        return self._prefetcher.get(self.position)

    def guess_shapes(self, channels: int = 0, size: Shape = (0, 0)) -> list[Shape]:
        """From the crop, the mean and what the subclass knows. Images are taken to be colour."""
        transform = self.transform
        stated = transform.has_mean_image or len(transform.mean) > 1
        channels = channels or (len(transform.mean) if stated else 1 + 2 * (transform.color != 0))
        if transform.has_mean_image:
            size = transform.mean.shape[1:]
        elif transform.resizings:
            size = transform.resizings[0].size
        size = tuple(crop or side for crop, side in zip(transform.crop_shape, size, strict=True))
        return [(channels, *size), ()] if all(size) else []
