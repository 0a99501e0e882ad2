"""HDF5Data: rows of named arrays."""

import zlib
from math import prod

import numpy as np

from minicaffe.data.arrays import Table
from minicaffe.data.dataset import open_data
from minicaffe.data.rows import Rows
from minicaffe.data.streams import Draws
from minicaffe.data.transform import CAFFE_FIELDS, CROP_FIELDS, batch_array
from minicaffe.errors import NetError
from minicaffe.layers.base import require
from minicaffe.layers.data.source import Source
from minicaffe.layers.registry import register_layer
from minicaffe.machine import memory_limit
from minicaffe.ops import Shape
from minicaffe.schema import pb


@register_layer("HDF5Data")
class HDF5Data(Source):
    """Each top reads the array of its name from `source`: an HDF5 file, an .npz file, a list of
    those, or any table that `open_data` reads. A `transform_param`, which Caffe refuses here,
    applies to the first top."""

    param_blocks = ("hdf5_data_param", "transform_param")
    transforms = (*CAFFE_FIELDS, *CROP_FIELDS)
    settings: pb.HDF5DataParameter
    _rows: Rows | None = None

    @property
    def record_count(self) -> int | None:
        return self._table.count if hasattr(self, "_table") else None

    @property
    def array_files(self) -> list[str]:
        return [file.name for file in self._table.files]

    def open(self, tops: int) -> list[Shape]:
        self.dataset = self.offered() or open_data(self.settings.source, self.needs, self.folder)
        table, names = self.dataset.records, list(self.layer_param.top)
        if not isinstance(table, Table):
            raise NetError(f'"{self.source()}" holds images; read it with an ImageData layer')
        self._table = table if table.names == names else table.of(names)
        # Caffe takes no seed here, so ours is derived from the net's stream without moving it.
        name = "\0".join([self.layer_param.name, *self.layer_param.top]).encode()
        self.seeds = (zlib.crc32(name + self.context.random.state().tobytes()),)
        shapes = list(self._table.shapes)
        self._transform = None
        if self.layer_param.HasField("transform_param"):
            self._transform = self.read_transform()
            require(len(shapes[0]) <= 3, "transform_param needs records of at most 3 axes")
            self._image = (1, 1, 1, *shapes[0])[-3:]
            self._result = self._transform.shape(self._image, lambda: f'"{self.source()}"')
            self._out: np.ndarray | None = None
            shapes[0] = self._shape = self._result if len(shapes[0]) > 1 else shapes[0]
        return shapes

    def restart(self) -> None:
        self._rows = self._rows or Rows(self._table, self.batch_size, self.world, memory_limit())
        self._rows.shuffle(self.seeds[0] if self.settings.shuffle else None)
        self._draws = Draws(self.seeds[0], self._transform.draws if self._transform else 0)

    def batch(self) -> list[np.ndarray]:
        assert self._rows is not None
        count = self.batch_size
        arrays = self._rows.take(self.position + self.rank)
        if self._transform is None:
            return arrays
        places = np.tile([0, *self._image[1:]], (count, 1))
        places[:, 0] = np.arange(count) * prod(self._image)
        draws = self._draws.take(self.position, count * self.world)[self.rank :: self.world]
        self._out = batch_array((count, *self._result), self._out)
        self._transform.apply(arrays[0].reshape(-1), places, draws, self._out)
        return [self._out.reshape(count, *self._shape), *arrays[1:]]
