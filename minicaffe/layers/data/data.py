"""Data: the records of an LMDB or LevelDB."""

from minicaffe.data.batches import DatumBatches, Share
from minicaffe.data.database import Database
from minicaffe.layers.data.image_source import ImageSource, Producer
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Shape
from minicaffe.schema import pb

_INLINE_BYTES = 2**20  # A raw batch this small is read faster than a thread can hand it over.


@register_layer("Data")
class Data(ImageSource):
    """Datums in key order: bytes, floats or encoded images, each with one whole-number label.

    The folder's contents decide the backend. `rand_skip` is ignored, as in Caffe.
    """

    param_blocks = ("data_param", "transform_param")
    settings: pb.DataParameter
    _database: Database | None = None
    encoded = False
    """Whether its records are image files, going by the first."""

    @property
    def record_count(self) -> int | None:
        return self._database.count if self._database else None

    def open(self, tops: int) -> list[Shape]:
        self._database = Database(self.source())
        first = self._database.take(0, 1)
        self.encoded = first.is_encoded(0)
        if not self.encoded and self._database.record_bytes * self.batch_size < _INLINE_BYTES:
            self.prefetch = 0
        self.seeds = (self.draw_seed(self.transform.draws),)
        image = first.image(0, self.transform.color)
        return [self.transform.shape(image.shape, lambda: first.where(0)), ()]

    def producer(self, share: Share) -> Producer:
        assert self._database is not None
        return DatumBatches(self._database, self.transform, share, self.seeds[0])
