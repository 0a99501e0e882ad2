"""Data: the records of an LMDB or LevelDB."""

from minicaffe.data.batches import DatumBatches, Share
from minicaffe.data.database import Database
from minicaffe.data.transform import CAFFE_FIELDS, CROP_FIELDS
from minicaffe.layers.data.image_source import ImageSource, Producer
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Shape
from minicaffe.schema import pb

_INLINE_BYTES = 2**20  # A raw batch this small is read faster than a thread can hand it over.


@register_layer("Data")
class Data(ImageSource):
    """Datums in key order: bytes, floats or encoded images, each with one whole-number label.

    The folder's contents decide the backend. `rand_skip` is ignored, as in Caffe. `shuffle`
    gives each epoch its own order. `cache`, `threads` and `parser_threads` change no result.
    """

    param_blocks: tuple[str, ...] = ("data_param", "transform_param")
    transforms = (*CAFFE_FIELDS, *CROP_FIELDS, "resize_param")
    settings: pb.DataParameter
    _database: Database | None = None
    encoded = False
    """Whether its records are image files, going by the first."""

    @property
    def record_count(self) -> int | None:
        return self._database.count if self._database else None

    def open(self, tops: int) -> list[Shape]:
        database = self.open_database(self.transform.is_random)
        first = database.take(0, 1)
        self.encoded = first.is_encoded(0)
        is_light = not (self.encoded or self.transform.resizings or self.settings.shuffle)
        if is_light and database.record_bytes * self.batch_size < _INLINE_BYTES:
            self.prefetch = 0
        image = first.image(0, self.transform.color)
        return [self.transform.first_shape(image, lambda: first.where(0)), ()]

    def open_database(self, is_random: bool) -> Database:
        """The seeds are the transform's, and then that of any shuffle."""
        self._database = Database(self.source())
        self.seeds = (self.draw_seed(is_random),)
        if self.settings.shuffle:
            self.seeds += (self.draw_seed(),)
        return self._database

    def ordered(self) -> Database:
        """The database, in the order that the seeds give."""
        assert self._database is not None
        self._database.reset(*self.seeds[1:])
        return self._database

    def producer(self, share: Share) -> Producer:
        return DatumBatches(self.ordered(), self.transform, share, self.seeds[0])
