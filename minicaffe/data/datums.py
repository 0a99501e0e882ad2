"""Datum records, a batch at a time."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from minicaffe.data.images import decode_image
from minicaffe.errors import FormatError, format_shape
from minicaffe.ops import Shape
from minicaffe.schema import pb

# Columns of the table that `unpack_datums` fills. Columns 1 to 3 are the shape.
_BYTES, _LABEL, _FLOATS, _ENCODED, _BYTES_START, _FLOATS_START = 4, 5, 6, 7, 8, 9


class Datums:
    """Parsed records. `where(n)` names record n in errors."""

    def __init__(self, records: Sequence[bytes], where: Callable[[int], str]) -> None:
        from minicaffe.data.kernels.datums import unpack_datums

        self.where = where
        self._bytes = np.frombuffer(b"".join(records), np.uint8)
        self._floats = np.empty(len(self._bytes) // 4 + 1, "<f4")  # untouched unless needed
        self._table = np.zeros((len(records), 10), np.int64)
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        whole = unpack_datums(self._bytes, sizes, self._table, self._floats.view(np.uint8))
        if whole < len(records):
            raise FormatError(f"{where(whole)}: the record is not a Datum, or is damaged")
        self.labels = self._table[:, _LABEL].astype(np.float32)

    def __len__(self) -> int:
        return len(self._table)

    def is_encoded(self, n: int) -> bool:
        return bool(self._table[n, _ENCODED])

    def image(self, n: int, color: bool | None = None) -> np.ndarray:
        """Record n as (C, H, W). `color` applies to encoded records, as in `decode_image`."""
        if self.is_encoded(n):
            start, length = self._table[n, [_BYTES_START, _BYTES]]
            data = self._bytes[start : start + length].data
            return decode_image(data, color, self.where(n)).transpose(2, 0, 1)
        shape, values, column = self._raw(n)
        return values[self._table[n, column] :][: prod(shape)].reshape(shape)

    def alike(self) -> tuple[Shape, np.ndarray, np.ndarray] | None:
        """If all are raw and of one shape and type: that shape, their values and their places."""
        layout = self._table[:, [1, 2, 3, _BYTES, _FLOATS, _ENCODED]]
        if self.is_encoded(0) or (layout != layout[0]).any():
            return None
        shape, values, column = self._raw(0)
        return shape, values, self._table.take([column, 2, 3], axis=1)

    def _raw(self, n: int) -> tuple[Shape, np.ndarray, int]:
        row = self._table[n].tolist()
        shape, length = tuple(row[1:4]), row[_BYTES] or row[_FLOATS]
        if min(shape) < 1 or length != prod(shape):
            raise FormatError(
                f"{self.where(n)}: the record has shape {format_shape(shape)} and {length:,} "
                "values. A Datum needs channels, height, width and as many values, or "
                "encoded: true and an image file's bytes. Records with boxes need AnnotatedData"
            )
        if row[_BYTES]:
            return shape, self._bytes, _BYTES_START
        return shape, self._floats, _FLOATS_START


def raw_datum(image: np.ndarray, label: int) -> bytes:
    """The record for an 8-bit image (H, W, C)."""
    height, width, channels = image.shape
    data = image.transpose(2, 0, 1).tobytes()
    datum = pb.Datum(
        channels=channels, height=height, width=width, data=data, label=label, encoded=False
    )
    return datum.SerializeToString()


def encoded_datum(data: bytes, label: int) -> bytes:
    """The record for the bytes of an image file."""
    return pb.Datum(data=data, label=label, encoded=True).SerializeToString()
