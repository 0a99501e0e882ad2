"""Transformed batches of images, from a database or a list, for any position."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from minicaffe.data.database import Database
from minicaffe.data.lists import ImageList
from minicaffe.data.prefetch import Pool
from minicaffe.data.resize import resize, resize_like_pillow
from minicaffe.data.streams import Draws, Order
from minicaffe.data.transform import Transform, batch_array
from minicaffe.errors import NetError
from minicaffe.system import get_num_threads

Batch = list[np.ndarray]  # images, labels

_MOST_DECODERS = 16  # More would only queue for the GIL.


def decoders() -> Pool:
    return Pool(min(get_num_threads(), _MOST_DECODERS))


@dataclass(frozen=True)
class Share:
    """A worker's part of each round of `size * world` records."""

    size: int
    rank: int
    world: int

    def of(self, stream: Draws | Order, position: int) -> np.ndarray:
        return stream.take(position, self.size * self.world)[self.rank :: self.world]

    def place(self, position: int, n: int) -> int:
        """The position of this worker's record n."""
        return position + self.rank + n * self.world


class _Batches:
    def __init__(self, transform: Transform, share: Share, seed: int) -> None:
        self._transform, self._share, self._seed = transform, share, seed
        self._draws = Draws(seed, transform.draws)
        self._pool = decoders()

    def _one_by_one(
        self,
        load: Callable[[int], np.ndarray],
        where: Callable[[int], str],
        position: int,
        spare: Batch | None,
    ) -> np.ndarray:
        """Load (C, H, W) images and transform each while it is in cache. The first sets the
        batch's shape, and the rest are spread over the threads."""
        transform, draws = self._transform, self._share.of(self._draws, position)

        def resized(n: int) -> np.ndarray:
            place = self._share.place(position, n)
            return transform.resized(load(n), self._seed, place, lambda: where(n))

        first = resized(0)
        shape = transform.shape(first.shape, lambda: where(0))
        out = batch_array((len(draws), *shape), spare[0] if spare else None)

        def fill(n: int) -> None:
            transform.apply_one(resized(n) if n else first, draws[n], out[n], lambda: where(n))

        self._pool.map(fill, range(len(out)))
        return out


class DatumBatches(_Batches):
    def __init__(self, database: Database, transform: Transform, share: Share, seed: int) -> None:
        super().__init__(transform, share, seed)
        self._database = database

    def __call__(self, position: int, spare: Batch | None) -> Batch:
        share, transform = self._share, self._transform
        datums = self._database.take(position + share.rank, share.size, share.world)
        if not transform.resizings and (alike := datums.alike()):
            image, values, places = alike
            shape = transform.shape(image, lambda: datums.where(0))
            out = batch_array((share.size, *shape), spare[0] if spare else None)
            transform.apply(values, places, share.of(self._draws, position), out)
        else:
            color = transform.color
            out = self._one_by_one(lambda n: datums.image(n, color), datums.where, position, spare)
        return [out, datums.labels]


@dataclass(frozen=True)
class ListedImages:
    """A list, and how its images are read. A size of (0, 0) leaves them as they are."""

    listing: ImageList
    color: bool
    size: tuple[int, int]
    antialias: bool = False

    def __post_init__(self) -> None:
        if min(self.size) < 0 or all(self.size) != any(self.size):
            height, width = self.size
            raise NetError(
                f"cannot resize to height {height} and width {width}; give both, or neither"
            )

    def read(self, index: int) -> np.ndarray:
        """As (H, W, C)."""
        image = self.listing.read(index, self.color)
        resized = resize_like_pillow if self.antialias else resize
        return resized(image, *self.size) if self.size[0] else image


class ListBatches(_Batches):
    def __init__(
        self, images: ListedImages, order: Order, transform: Transform, share: Share, seed: int
    ) -> None:
        super().__init__(transform, share, seed)
        self._images, self._order = images, order

    def __call__(self, position: int, spare: Batch | None) -> Batch:
        images, indices = self._images, self._share.of(self._order, position)
        out = self._one_by_one(
            lambda n: images.read(indices[n]).transpose(2, 0, 1),
            lambda n: images.listing.where(indices[n]),
            position,
            spare,
        )
        labels = images.listing.labels[indices].astype(np.float32)
        return [out, labels if labels.shape[1] > 1 else labels.sum(axis=1)]
