"""What every layer that serves records has in common."""

import zlib
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from minicaffe.blob import Blob
from minicaffe.data import handover
from minicaffe.data.dataset import Dataset
from minicaffe.data.needs import Needs
from minicaffe.data.transform import CAFFE_FIELDS, Transform
from minicaffe.errors import FileError, NetError, SolverError
from minicaffe.layers.base import TRAIN, Blobs, OpsLayer, Reads, Role, require
from minicaffe.ops import Shape
from minicaffe.schema import pb, read_blob

_FileSettings = (
    pb.DataParameter | pb.HDF5DataParameter | pb.ImageDataParameter | pb.WindowDataParameter
)


class Portion(NamedTuple):
    """Part of a batch: its first `records`, served `copies` times over."""

    records: int
    copies: int


class Source(OpsLayer):
    """A layer with no bottoms that serves full batches, wrapping round at the end of its data.

    A batch is a function of `seeds` and `position` alone. So those are the whole state, however
    far ahead a thread has read, and they are the same on every worker: in training, worker r
    takes records r, r + world, ... of the records that one worker would see.
    """

    role = Role.SOURCE
    bottom_count = (0, 0)
    top_count: tuple[int, int | None] = (1, None)
    traced = False
    backward_reads = Reads.NOTHING
    settings: _FileSettings

    transforms: tuple[str, ...] = CAFFE_FIELDS
    """The fields of `transform_param` that it applies through `read_transform`."""
    own_transforms: tuple[str, ...] = ()
    """Those that it handles itself, which the Transform never sees. Any others are refused."""
    shapes_are_guessed = False
    dataset: Dataset | None = None
    batch_size = 0
    position = 0
    """The records served so far, by all the workers together."""
    seeds: tuple[int, ...] = ()
    portion: Portion | None = None
    """What to serve in place of a full batch, to end a pass over the data exactly."""

    @property
    def record_count(self) -> int | None:
        """The records in one pass over the data. None if there is no such thing as a pass."""
        return None

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        _filled_by.update((blob.data_storage, self) for blob in top)
        self.batch_size = self.settings.batch_size
        require(self.batch_size > 0, f"{self.param_blocks[0]} needs a batch_size of at least 1")
        shared = self.phase == TRAIN
        self.rank, self.world = (self.context.rank, self.context.world) if shared else (0, 1)
        try:
            shapes = self.open(len(top))
        except FileError as error:
            if not self.context.dry:
                raise
            shapes, self.shapes_are_guessed = self.guess_shapes(), True
            if not shapes:
                raise NetError(
                    "the shape of its records is unknown without the data; supply that, or put "
                    f"an Input layer with the shape in its place. {error}"
                ) from error
        for blob, shape in zip(top, shapes, strict=False):
            blob.reshape(self.batch_size, *shape)
        if not self.context.dry:
            self.restart()

    def open(self, tops: int) -> list[Shape]:
        """Find the data, set `seeds`, and return the shape of one record for each top."""
        raise NotImplementedError

    def guess_shapes(self) -> list[Shape]:
        """Those shapes as far as the definition tells them, for a dry net without its data."""
        return []

    def restart(self) -> None:
        """Follow new `seeds`."""

    def batch(self) -> list[np.ndarray]:
        """This worker's batch at `position`, an array for each top."""
        raise NotImplementedError

    def cut(self, arrays: list[np.ndarray], portion: Portion) -> list[np.ndarray]:
        """That portion of a batch."""
        return [np.concatenate([array[: portion.records]] * portion.copies) for array in arrays]

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        arrays, records = self.batch(), self.batch_size
        if self.portion:
            arrays, records = self.cut(arrays, self.portion), self.portion.records
        for blob, array in zip(top, arrays, strict=False):
            blob.bind(array)
        self.position += records * self.world

    def record_at(self, row: int) -> int:
        """The place within a pass over the data of a row of the batch just served."""
        records = self.portion.records if self.portion else self.batch_size
        place = self.position + (row % records - records) * self.world + self.rank
        return place % self.record_count if self.record_count else place

    def rewind(self) -> None:
        """Go back to the start, so that the next `record_count` records are each record once."""
        self.position = 0

    def saved_state(self) -> dict[str, np.ndarray]:
        values = np.array([self.position, *self.seeds], "<i8")
        # Restoring replays the streams up to the position, so a damaged one could take for ever.
        return {"cursor": np.append(values, zlib.crc32(values.tobytes()))}

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        values = np.asarray(state.get("cursor", ()), "<i8").reshape(-1)
        if len(values) != len(self.seeds) + 2 or values[-1] != zlib.crc32(values[:-1].tobytes()):
            raise SolverError(
                "its saved position is damaged, or is that of another type of data layer; "
                "start from the weights with -weights"
            )
        self.position, *seeds = values[:-1].tolist()
        if tuple(seeds) != self.seeds:
            self.seeds = tuple(seeds)
            self.restart()

    def source(self) -> Path:
        require(self.settings.source, f"{self.param_blocks[0]} needs a source, or --data")
        return self.resolve_path(self.settings.source)

    @property
    def needs(self) -> Needs:
        return replace(self.context.needs, tops=tuple(self.layer_param.top))

    def offered(self) -> Dataset | None:
        """The records that `feed_from` opened for this layer."""
        require(self.settings.source, f"{self.param_blocks[0]} needs a source, or --data")
        return handover.take(self.settings.source, self.needs, leave=self.context.dry)

    @property
    def folder(self) -> Path | None:
        """Where the net's file lies."""
        return self.context.source.parent if self.context.source else None

    def read_transform(self) -> Transform:
        settings, mean = deepcopy(self.layer_param.transform_param), None
        for field, value in settings.ListFields():
            if field.name in self.own_transforms:
                settings.ClearField(field.name)  # type: ignore[arg-type]
            elif field.name not in self.transforms and value != field.default_value:
                known = ", ".join(dict.fromkeys(self.transforms + self.own_transforms))
                raise NetError(
                    f"{self.layer_param.type} does not apply transform_param's {field.name}; "
                    f"remove it. It takes {known}"
                )
        if settings.HasField("mean_file"):
            path = self.resolve_path(settings.mean_file)
            mean = read_blob(path) if path.exists() or not self.context.dry else None
        return Transform(settings, self.phase == TRAIN, mean)

    def draw_seed(self, needed: object = True) -> int:
        """A seed from the net's stream. Caffe's fillers come out the same only if we take as
        many as it does, those that it never uses included."""
        return self.context.random.integer() if needed else 0


_filled_by = WeakValueDictionary[object, Source]()  # by storage, which a Split's tops share


def source_of(blob: Blob) -> Source | None:
    """The data layer whose top this is, or shares its data with."""
    return _filled_by.get(blob.data_storage)
