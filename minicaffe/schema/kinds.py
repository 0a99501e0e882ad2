"""Telling what a file really is, from its first bytes."""

import os
import re

from minicaffe import files
from minicaffe.errors import FormatError
from minicaffe.schema import wire

TEXT = "text, such as a prototxt"
HDF5 = "an HDF5 file"
WEIGHTS = "weights (a .caffemodel). Pass weights with -weights"
STATE = "solver state (a .solverstate). Resume from it with -snapshot, or use its .caffemodel"
BLOB = "a single blob (a .binaryproto), such as a mean image"
OTHER = "cut short, damaged, or binary data in another format"

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SIGNATURES = {
    rb"\Z": "empty (0 bytes). The download or the save probably failed",
    rb"version https://git-lfs": 'a Git LFS pointer. Fetch the real file with "git lfs pull"',
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)": (
        "an HTML page or XML document. Download the raw file, not the page that shows it"
    ),
    re.escape(_HDF5_SIGNATURE): HDF5,
    rb"PK\x03\x04": "a zip archive (which .npz and PyTorch files also are). Unpack or convert it",
    rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|7z\xbc\xaf|Rar!": "a compressed archive. Unpack it first",
    rb"\x93NUMPY": "a NumPy array (.npy)",
    rb"\x80[\x02-\x05][\x8a\x95c}\](]": "a Python pickle",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text. Save it as UTF-8",
    rb"\x08[\x03-\x20]\x12[\x01-\x20](pytorch|onnx|tf2onnx|minicaffe)(?![\w./-])": "an ONNX model",
}
# The first field that is particular to each kind of message.
_TELLING_FIELDS = {
    (100, wire.BYTES): WEIGHTS,
    (3001, wire.VARINT): STATE,
    (2, wire.VARINT): BLOB,
    (5, wire.BYTES): BLOB,
    (7, wire.BYTES): BLOB,
}


def is_hdf5(path: files.PathLike) -> bool:
    """A block of the writer's own, such as MATLAB's, may come first: 512 bytes, or 1024, ..."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb", 0) as file:
        for power in range(8, max(9, os.path.getsize(path).bit_length())):
            file.seek(2**power if power > 8 else 0)
            if file.read(8) == _HDF5_SIGNATURE:
                return True
    return False


def identify_file(path: files.PathLike, what: str) -> str:
    """As `identify`, and a file may have anything in front of its HDF5 part."""
    with files.reading(path, what):
        if is_hdf5(path):
            return HDF5
    return identify(wire.read_file(path, what, 2**16, head=True))


def identify(data: memoryview) -> str:
    """Describe a file, given its start. The answer follows the words "it is"."""
    head = bytes(data[:4096])
    for signature, description in _SIGNATURES.items():
        if re.match(signature, head):
            return description
    # Control bytes outside comments mean binary, as does the start of wire.SIZE's tag.
    if not re.search(
        rb"\A\xc0|[\x00-\x08\x0e-\x19]", re.sub(rb"(?m)^[ -~\t]*#[^\0\n]*", b"", head)
    ):
        return TEXT
    try:
        return _identify_message(data)
    except wire.DamageError:
        return OTHER


def _identify_message(data: memoryview) -> str:
    """Look only at tags and lengths, so that a file that is cut short is still recognised."""
    at, numbered, groups = 0, False, 0
    for _ in range(1000):
        tag, at = wire.read_varint(data, at)
        key = (0 if groups else tag >> 3, tag & 7)  # A group's own fields tell nothing.
        if key[1] in (wire.START_GROUP, wire.END_GROUP):
            groups += 1 if key[1] == wire.START_GROUP else -1
            continue
        if groups > 0 and key[1] in (wire.FIXED32, wire.FIXED64):
            at += 4 if key[1] == wire.FIXED32 else 8
            continue
        if key in _TELLING_FIELDS:
            return _TELLING_FIELDS[key]
        if key == (2, wire.BYTES) or (numbered and key == (3, wire.BYTES)):
            return STATE if numbered else WEIGHTS
        numbered |= key == (1, wire.VARINT)  # A state starts with a number, a net with a name.
        value, at = wire.read_varint(data, at)
        if key[1] == wire.BYTES and value >= 0:
            at += value
        elif key[1] != wire.VARINT:
            break
    return OTHER


def wrong_file(path: files.PathLike, wanted: str, found: str) -> FormatError:
    return FormatError(f'Expected {wanted} in "{path}", but it is {found}.')
