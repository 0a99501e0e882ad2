"""MemoryData: arrays that a script hands over."""

import logging
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from minicaffe.errors import NetError, channels_last_hint, format_shape
from minicaffe.layers.base import TRAIN, Blobs, require
from minicaffe.layers.data.source import Source
from minicaffe.layers.registry import register_layer
from minicaffe.ops import Shape
from minicaffe.schema import pb

logger = logging.getLogger(__name__)


@register_layer("MemoryData")
class MemoryData(Source):
    """Serves the arrays of `net.set_input_arrays`, untransformed. Contiguous float32 ones are
    read where they lie, so later changes to them count. As in Caffe, the labels are (N,) at first
    and (N, 1, 1, 1) after a forward."""

    top_count = (2, 2)
    param_blocks = ("memory_data_param", "transform_param")
    settings: pb.MemoryDataParameter  # type: ignore[assignment]  # it has no source
    _arrays: tuple[np.ndarray, ...] = ()

    @property
    def record_count(self) -> int | None:
        return len(self._arrays[0]) if self._arrays else None

    def open(self, tops: int) -> list[Shape]:
        self._shape = (self.settings.channels, self.settings.height, self.settings.width)
        require(all(self._shape), "memory_data_param needs channels, height and width above 0")
        transform = self.layer_param.transform_param
        self.draw_seed(transform.mirror or (transform.crop_size and self.phase == TRAIN))
        if transform.ListFields():
            message = 'Layer "%s": transform_param does not apply to MemoryData, as in Caffe.'
            logger.warning(message, self.layer_param.name)
        return [self._shape, ()]

    def set_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Start serving (N, C, H, W) data and N labels. N must be a multiple of the batch size."""
        data, labels = np.asarray(data), np.asarray(labels)
        for name, array in (("data", data), ("labels", labels)):
            require(array.dtype.kind in "biuf", f"the {name} must be numbers, not {array.dtype}")
        require(
            data.shape[1:] == self._shape,
            f"the data must be NxCxHxW = Nx{format_shape(self._shape)}, found "
            f"{format_shape(data.shape)}{channels_last_hint(data.shape, self._shape)}",
        )
        require(
            labels.shape[:1] == data.shape[:1] and prod(labels.shape[1:]) == 1,
            f"expected {len(data)} labels, one for each record, found {format_shape(labels.shape)}",
        )
        require(
            len(data) and len(data) % self.batch_size == 0,
            f"the number of records ({len(data)}) must be a multiple of batch_size "
            f"({self.batch_size})",
        )
        if self._arrays:  # Otherwise the position is 0, or that of a run being resumed.
            self.rewind()
        labels = labels.reshape(-1, 1, 1, 1)
        self._arrays = tuple(np.ascontiguousarray(array, np.float32) for array in (data, labels))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        """The blobs get copies, since the script may change its arrays at any time."""
        super().forward(bottom, top)
        for blob in top:
            blob.data_storage.writable()

    def batch(self) -> list[np.ndarray]:
        if not self._arrays:
            raise NetError("it has no data yet; call net.set_input_arrays(data, labels) first")
        start, count = self.position % len(self._arrays[0]), self.batch_size
        if self.world == 1 and start % count == 0:
            return [array[start : start + count] for array in self._arrays]
        rows = start + self.rank + self.world * np.arange(count)
        return [array.take(rows, axis=0, mode="wrap") for array in self._arrays]
