"""What the layers that serve pictures with label maps share."""

from dataclasses import replace

from minicaffe.data.batches import Share
from minicaffe.data.pair_lists import Column, read_pair_list
from minicaffe.data.pairs import DRAWS, PairBatches, PairFormat, PairReader
from minicaffe.data.streams import Draws
from minicaffe.data.transform import CROP_FIELDS, PIXEL_FIELDS, crop_shape
from minicaffe.layers.base import TRAIN, require
from minicaffe.layers.data.image_data import ImageData
from minicaffe.layers.data.image_source import Producer
from minicaffe.ops import Shape


def both_or_neither(height: int, width: int, names: str) -> Shape:
    require(bool(height) == bool(width), f"give both {names}, or neither")
    return (height, width) if height else ()


class PairSource(ImageData):
    """ImageData whose lines name a picture and a label image. The labels are (N, 1, H, W)."""

    transforms: tuple[str, ...] = PIXEL_FIELDS
    own_transforms: tuple[str, ...] = ("mirror", "crop_size", *CROP_FIELDS)
    """The fields of `transform_param` that it applies to pictures and labels alike."""
    _reader: PairReader | None = None

    @property
    def record_count(self) -> int | None:
        return len(self._reader.listing) if self._reader else None

    def column(self, tops: int) -> Column | None:
        """What follows a picture's name in the list. None lets the list tell."""
        return Column.MAP if tops > 1 else Column.NOTHING

    def read_format(self) -> PairFormat:
        settings, transform = self.settings, self.layer_param.transform_param
        require(
            self.transform.color in (None, settings.is_color),
            "is_color decides the channels; remove force_color and force_gray",
        )
        size = both_or_neither(settings.new_height, settings.new_width, "new_height and new_width")
        form = PairFormat(settings.is_color, size, settings.antialias, mirror=transform.mirror)
        crop = both_or_neither(*crop_shape(transform), "the crop's height and its width")
        return replace(form, crop=crop, random_crop=self.phase == TRAIN)

    def open(self, tops: int) -> list[Shape]:
        settings, form = self.settings, self.read_format()
        listing = read_pair_list(
            self.source(), self.column(tops), settings.root_folder, self.folder
        )
        self._reader = PairReader(listing, form, self.transform)
        shuffle = self.draw_seed(settings.shuffle)
        skip = self.draw_seed(settings.rand_skip) % (settings.rand_skip or 1) % len(listing)
        is_random = form.mirror or form.scales or (form.crop and form.random_crop)
        self.seeds = (shuffle, skip, self.draw_seed(is_random))
        draw = int(Draws(self.seeds[2], DRAWS).take(0, 1)[0, 0])
        first = self._reader.read(self.order().take(0, 1)[0], draw)
        return form.shapes(first.picture.shape[1:])

    def guess_shapes(self, channels: int = 0, size: Shape = (0, 0)) -> list[Shape]:
        form, transform = self.read_format(), self.transform
        size = form.size or (transform.mean.shape[1:] if transform.has_mean_image else ())
        return form.shapes(size) if form.crop or size else []

    def producer(self, share: Share) -> Producer:
        assert self._reader is not None
        return PairBatches(self._reader, self.order(), share, self.seeds[2])
