"""Where libpng, which OpenCV uses, reads a PNG otherwise than Pillow does."""

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"

Chunks = dict[bytes, memoryview]

_WEIGHTS = np.array([3737, 19234, 9797], np.int32)  # of blue, green and red, out of 2**15
_UNIT = 100_000  # a gamma of 1
_SRGB_GAMMA = 45455


def essentials(data: bytes | memoryview) -> tuple[bytes, Chunks]:
    """The file with only what Pillow needs for its pixels, and the other chunks that count.

    Pillow refuses a whole file for a fault in any chunk, and overlooks damaged pixel data.
    """
    view, at = memoryview(data), len(SIGNATURE)
    kept, others = [view[:at]], Chunks()
    seen: set[bytes] = set()
    while at + 12 <= len(view) and b"IEND" not in seen:
        size, kind = struct.unpack_from(">I4s", view, at)
        chunk = view[at : at + 12 + size]
        is_whole = len(chunk) == 12 + size and chunk[-4:] == _checksum(chunk[4:-4])
        if kind in (b"IHDR", b"PLTE", b"IDAT") and not is_whole:
            raise ValueError("it is cut short or damaged")
        if kind == b"sBIT":  # a byte for each channel, of which colour type 6 has four
            is_whole &= size == (4 if view[25:26] == b"\6" else 3)
        if is_whole and kind in (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"):
            kept.append(chunk)
        elif is_whole and (kind == b"eXIf" or not seen & {b"PLTE", b"IDAT"}):
            others.setdefault(kind, chunk[8:-4])
        seen.add(kind)
        at += len(chunk)
    return b"".join(kept), others


def _checksum(data: memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4, "big")


def grey(pixels: np.ndarray, chunks: Chunks) -> np.ndarray:
    """8-bit grey (H, W) from 8-bit or 16-bit BGR, mixed in linear light if the file has a gamma."""
    gamma = _UNIT
    if b"sRGB" in chunks:
        gamma = _SRGB_GAMMA
    elif len(chunks.get(b"gAMA", b"")) == 4:
        gamma = int.from_bytes(chunks[b"gAMA"], "big")
    deep = pixels.dtype == np.uint16
    if not 16 <= gamma <= 625_000_000 or (_is_linear(gamma) and _is_linear(_inverse(gamma))):
        return (pixels @ _WEIGHTS + 2**14 >> 23 if deep else pixels @ _WEIGHTS >> 15).astype("u1")
    # Tables for 16-bit samples go by the top 11 bits, or by as few as 8 that are significant.
    bits = min(max(8, max(chunks.get(b"sBIT", b"")[:3], default=16)), 11) if deep else 8
    shift, white = (16 - bits, 65535) if deep else (0, 255)
    linear = _table(_inverse(gamma), bits, white)[pixels >> shift] @ _WEIGHTS + 2**14 >> 15
    mixed = _table(_inverse(_inverse(gamma)), bits, white)[linear >> shift]
    plain = pixels[..., 0]  # for the pixels that are grey already
    if deep:
        bounds = ((np.arange(255) * 257 + 128) * (2**bits - 1) + 2**15) // white
        mixed, plain = mixed >> 8, np.searchsorted(bounds, plain >> shift)
    return np.where((pixels == pixels[..., :1]).all(axis=2), plain, mixed).astype(np.uint8)


def _inverse(gamma: int) -> int:
    return int(_UNIT**2 / gamma + 0.5)


def _is_linear(gamma: int) -> bool:
    return abs(gamma - _UNIT) <= _UNIT // 20


def _table(gamma: int, bits: int, white: int) -> np.ndarray:
    power = 1 if _is_linear(gamma) else gamma / _UNIT
    return (white * np.linspace(0, 1, 2**bits) ** power + 0.5).astype(np.int32)
