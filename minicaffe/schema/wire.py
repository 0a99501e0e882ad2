"""Protobuf's binary encoding, read and written without copying the arrays in it.

Forks give one field number different meanings, so stored files are not parsed against a schema.
Their readers pick the few fields they need from a plain list of fields.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from minicaffe import files
from minicaffe.errors import FormatError, LimitError
from minicaffe.schema.limits import MAX_BINARY_BYTES, MAX_FIELDS

VARINT, FIXED64, BYTES, START_GROUP, END_GROUP, FIXED32 = range(6)
SIZE = 3000  # The first field of every file that we write: how many bytes follow it.

Chunks = list[bytes | np.ndarray]
V = TypeVar("V", int, memoryview)
T = TypeVar("T")


class Field(NamedTuple):
    """An int for VARINT, a memoryview for BYTES, and otherwise a run of floats as an array."""

    number: int
    kind: int
    value: int | memoryview | np.ndarray


class DamageError(Exception):
    """The bytes are not a well-formed message. `decoding` adds the file's name."""


@contextmanager
def decoding(path: files.PathLike) -> Iterator[None]:
    try:
        yield
    except DamageError as error:
        raise FormatError(f'"{path}" is cut short or damaged: {error}.') from None
    except MemoryError:
        raise LimitError(f'"{path}" does not fit in the memory available.') from None


def read_file(
    path: files.PathLike, what: str, limit: int = MAX_BINARY_BYTES, *, head: bool = False
) -> memoryview:
    """Read a file of at most `limit` bytes, or with `head` that much of a file of any size."""
    with files.reading(path, what), files.unchanged(path), decoding(path), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > limit and not head:
            raise LimitError(f'"{path}" is over the limit of {limit:,} bytes for the {what}.')
        if not size:  # A pipe does not know its size.
            return memoryview(file.read(limit if head else 0))
        # Mapping the file would be quicker, but a map kills the process if the file is cut short.
        data = np.empty(min(size, limit), np.uint8).data
        return data[: file.readinto(data)]


def read_varint(data: memoryview, at: int) -> tuple[int, int]:
    """Return a signed 64-bit number and the position after it."""
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return (value + 2**63) % 2**64 - 2**63, at + index + 1
    raise DamageError("a number is unfinished")


def fields(data: memoryview) -> Iterator[Field]:
    """Yield the fields of a message. No Caffe has groups, so they are skipped as unknown."""
    at = 0
    groups: list[int] = []  # those that are open
    for _ in range(MAX_FIELDS):
        if at == len(data):
            if groups:
                raise DamageError("a group of fields is unfinished")
            return
        start = at
        tag, at = read_varint(data, at)
        number, kind = tag >> 3, tag & 7
        value: int | memoryview | np.ndarray
        if number <= 0 or kind > FIXED32 or (kind == END_GROUP and groups[-1:] != [number]):
            raise DamageError("it holds bytes that are not a field")
        if kind in (START_GROUP, END_GROUP):
            groups.append(number) if kind == START_GROUP else groups.pop()
            continue
        if kind == VARINT:
            value, at = read_varint(data, at)
        elif kind == BYTES:
            size, at = read_varint(data, at)
            if not 0 <= size <= len(data) - at:
                raise DamageError(f"a part of {size:,} bytes has only {len(data) - at:,}")
            value, at = data[at : at + size], at + size
        else:
            value, at = _run(data, start, at, "<f4" if kind == FIXED32 else "<f8")
        if not groups:
            yield Field(number, kind, value)
    raise DamageError(f"a part of it has {MAX_FIELDS:,} fields or more, which is over the limit")


def _run(data: memoryview, start: int, at: int, dtype: str) -> tuple[np.ndarray, int]:
    """Read floats that each repeat the tag at data[start:at], as unpacked writers store them."""
    record = np.dtype([("tag", f"S{at - start}"), ("value", dtype)])
    records = np.frombuffer(data, record, (len(data) - start) // record.itemsize, start)
    if not len(records):
        raise DamageError("a number is unfinished")
    count = 1
    while count < len(records):  # Doubling keeps short runs in a long message cheap.
        same = records["tag"][count : 2 * count] == records["tag"][0]
        if not same.all():
            count += int(same.argmin())
            break
        count += len(same)
    return records["value"][:count], start + count * record.itemsize


def whole_fields(data: memoryview) -> list[Field]:
    """The fields of a file, which must be as long as its SIZE field says.

    A tool that edits and rewrites the file moves that field to the end, where it means nothing.
    """
    found = list(fields(data))
    if (size := last(found[:1], SIZE, int, None)) is not None:
        expected = len(integer(SIZE, size)) + size
        if len(data) < expected:
            raise DamageError(f"it was written with {expected:,} bytes and has {len(data):,}")
    return found


def pick(found: list[Field], number: int, kind: type[V]) -> list[V]:
    """The values of one field, in order: its VARINTs for `int`, or its BYTES for `memoryview`."""
    return [value for own, _, value in found if own == number and isinstance(value, kind)]


def last(found: list[Field], number: int, kind: type[V], default: T) -> V | T:
    """The value of a field that is not repeated."""
    values = pick(found, number, kind)
    return values[-1] if values else default


def varint(value: int) -> bytes:
    value %= 2**64
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


def integer(number: int, value: int) -> bytes:
    """Encode a VARINT field."""
    return varint(number << 3 | VARINT) + varint(int(value))


def nested(number: int, chunks: Chunks) -> Chunks:
    """Encode a BYTES field whose content is the chunks, one after another."""
    return [varint(number << 3 | BYTES) + varint(size_of(chunks)), *chunks]


def size_of(chunks: Chunks) -> int:
    return sum(len(chunk) if isinstance(chunk, bytes) else chunk.nbytes for chunk in chunks)


def write_file(path: files.PathLike, chunks: Chunks) -> None:
    """Write a message atomically, after its SIZE field. Arrays must be contiguous."""
    with files.atomic_path(path) as temporary, open(temporary, "wb") as file:
        file.write(integer(SIZE, size_of(chunks)))
        file.writelines(chunks)  # type: ignore[arg-type]
