"""BlobProto to and from arrays. Values move as bytes, never one by one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minicaffe import files
from minicaffe.errors import format_shape
from minicaffe.schema import kinds, pb, wire
from minicaffe.schema.limits import MAX_AXES, MAX_COUNT

_DATA, _DIFF, _SHAPE, _DOUBLE_DATA, _DOUBLE_DIFF, _RAW_TYPE, _RAW_DATA = 5, 6, 7, 8, 9, 10, 12
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2", 3: "<i4", 4: "<u4"}


class StoredBlob(NamedTuple):
    """float32 arrays, which may be unaligned views of the file's bytes.

    `legacy` says that the shape was stored as num, channels, height and width, and so may be
    padded with 1s on the left.
    """

    data: np.ndarray
    legacy: bool = False
    diff: np.ndarray | None = None


def read_blob(path: files.PathLike) -> np.ndarray:
    """Read a .binaryproto file, such as a mean image."""
    data = wire.read_file(path, "blob file")
    if (found := kinds.identify(data)) not in (kinds.BLOB, kinds.OTHER):
        raise kinds.wrong_file(path, "a blob (a .binaryproto)", found)
    with wire.decoding(path):
        return decode_blob(data).data.copy()


def blob_to_array(proto: pb.BlobProto) -> np.ndarray:
    """The data of a BlobProto, as float32 in its stored shape."""
    with wire.decoding("BlobProto"):
        return decode_blob(memoryview(proto.SerializeToString())).data.copy()


def array_to_blob(array: np.ndarray, diff: np.ndarray | None = None) -> pb.BlobProto:
    return pb.BlobProto.FromString(b"".join(map(bytes, encode_blob(array, diff))))


def legacy_blob(array: np.ndarray) -> pb.BlobProto:
    """A BlobProto of 4 axes that gives its shape as num, channels, height and width."""
    blob = array_to_blob(array)
    blob.ClearField("shape")
    blob.num, blob.channels, blob.height, blob.width = array.shape
    return blob


def decode_blob(message: memoryview) -> StoredBlob:
    found = list(wire.fields(message))
    old_dims = [wire.last(found, number, int, None) for number in (1, 2, 3, 4)]
    if (width := wire.last(found, _DATA, int, None)) is not None:
        # C3D 1.0 puts a length after the channels, so its later fields are one number further on.
        check_shape(shape := [*(dim or 0 for dim in old_dims), width])
        return StoredBlob(shaped(_floats(found, _DIFF, "<f4"), shape), legacy=True)
    legacy = any(dim is not None for dim in old_dims)
    shape = [dim or 0 for dim in old_dims] if legacy else decode_shape(found, _SHAPE)
    check_shape(shape)
    data = _floats(found, _DOUBLE_DATA, "<f8", _DATA)
    if not data.size and (raw := wire.last(found, _RAW_DATA, memoryview, None)):
        raw_type = wire.last(found, _RAW_TYPE, int, 0)
        if raw_type not in _RAW_TYPES:
            raise wire.DamageError(f"a blob has the unknown raw_data_type {raw_type}")
        data = as_float32(from_bytes(raw, _RAW_TYPES[raw_type]))
    diff = _floats(found, _DOUBLE_DIFF, "<f8", _DIFF)
    return StoredBlob(shaped(data, shape), legacy, shaped(diff, shape) if diff.size else None)


def decode_shape(found: list[wire.Field], number: int) -> list[int]:
    """The dims of the BlobShape in one of a message's fields."""
    dims = []
    for message in wire.pick(found, number, memoryview):
        for own, _, value in wire.fields(message):
            if own == 1 and isinstance(value, int):
                dims.append(value)
            elif own == 1 and isinstance(value, memoryview):
                at = 0
                while at < len(value) and len(dims) <= MAX_AXES:
                    dim, at = wire.read_varint(value, at)
                    dims.append(dim)
    return dims


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > MAX_AXES:
        raise wire.DamageError(f"a blob has more than {MAX_AXES} axes")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > MAX_COUNT:
        raise wire.DamageError(
            f"a blob has shape {format_shape(shape)}, but must hold 0 to {MAX_COUNT:,} values"
        )


def shaped(values: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if values.size != math.prod(shape):
        raise wire.DamageError(f"a blob of shape {format_shape(shape)} has {values.size:,} values")
    return values.reshape(shape)


def from_bytes(data: bytes | memoryview, dtype: str) -> np.ndarray:
    if len(data) % np.dtype(dtype).itemsize:
        raise wire.DamageError("an array ends in the middle of a number")
    return np.frombuffer(data, dtype)


def as_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32, copy=False)


def _floats(found: list[wire.Field], number: int, dtype: str, otherwise: int = 0) -> np.ndarray:
    """Join a repeated field, packed or not. If it is empty, take the float field `otherwise`."""
    parts = [
        from_bytes(value, dtype) if isinstance(value, memoryview) else value
        for own, _, value in found
        if own == number and not isinstance(value, int)
    ]
    parts = [as_float32(part) for part in parts if part.size]
    if not parts:
        return _floats(found, otherwise, "<f4") if otherwise else np.empty(0, np.float32)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def encode_blob(data: np.ndarray, diff: np.ndarray | None = None) -> wire.Chunks:
    chunks = wire.nested(_DATA, [np.ascontiguousarray(data, "<f4")])
    if diff is not None:
        chunks += wire.nested(_DIFF, [np.ascontiguousarray(diff, "<f4")])
    return chunks + encode_shape(_SHAPE, np.shape(data))


def encode_shape(number: int, shape: Sequence[int]) -> wire.Chunks:
    return wire.nested(number, [pb.BlobShape(dim=shape).SerializeToString()])
